"""The training loop of the plain scripts. It prints the test score and its times as JSON."""

import argparse
import copy
import json
import time

import torch


def arguments(description: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--evaluations", type=int, default=2)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--mixed", action="store_true", help="bf16 autocast")
    parser.add_argument("--channels-last", action="store_true", help="on a CPU too")
    parser.add_argument("--small", action="store_true", help="the recipe of ptb_small")
    parser.add_argument("--width", type=int, help="of the GPT")
    parser.add_argument("--context", type=int)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True
    return options


class Loop:
    def __init__(self, options, model, optimizer, scheduler, clip=None) -> None:
        self.options, self.model, self.clip = options, model, clip
        self.optimizer, self.scheduler = optimizer, scheduler

    def precision(self) -> torch.autocast:
        return torch.autocast(self.options.device, torch.bfloat16, enabled=self.options.mixed)

    def run(self, losses, validate, test) -> None:
        """Scores the weights for which `validate` was least."""
        options, seconds, seconds_at, least, best = self.options, 0.0, [], float("inf"), None
        start = time.perf_counter()
        for step, loss in zip(range(1, options.steps + 1), losses, strict=False):
            loss.backward()
            if self.clip:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.clip)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.scheduler.step()
            if step % (options.steps // options.evaluations) == 0:
                torch.get_device_module(options.device).synchronize()
                seconds += time.perf_counter() - start
                seconds_at.append((step, seconds))
                if (score := validate()) < least:
                    least, best = score, copy.deepcopy(self.model.state_dict())
                start = time.perf_counter()
        self.model.load_state_dict(best)
        memory = torch.cuda.max_memory_allocated() if options.device == "cuda" else None
        print(json.dumps({"score": test(), "training_seconds_at": seconds_at, "peak_memory": memory}))

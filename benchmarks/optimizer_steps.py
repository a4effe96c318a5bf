"""The time and state memory of one step of every optimizer, on both models, as Markdown.

python benchmarks/optimizer_steps.py [--device cuda] [--small] [optimizer ...]
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn, optim

sys.path.insert(0, str(Path(__file__).parents[1]))


import optimizers
from bench.config.catalog import find_task
from bench.tasks.language import LanguageModel
from bench.tasks.resnet import ResNet18
from bench.training.clock import Clock
from bench.training.fast.graphs import Graphs, RecordedUpdate
from bench.training.plan import StepPlan
from benchmarks.timing import header, row, spread
from optimizers.baselines.sam import SAM
from optimizers.stepping import declares_graph

WEIGHT_DECAY = 5e-4
STEPS = 10  # a round holds one of SOAP's refreshes
NEAREST: dict[str, tuple[Callable[..., optim.Optimizer], dict[str, Any]]] = {
    "amsgrad": (optim.Adam, {"amsgrad": True}),
    "rmsprop": (optim.RMSprop, {}),
    "adagrad": (optim.Adagrad, {}),
    "adagrad_norm": (optim.Adagrad, {}),
    "adagrad_delayed": (optim.Adagrad, {}),
    "sgdm": (optim.SGD, {"momentum": 0.9}),
}


def build(kind: str, options: argparse.Namespace) -> nn.Module:
    torch.manual_seed(0)
    if kind == "LSTM":
        settings = find_task("ptb").settings | ({"embedding": 32, "hidden": 32} if options.small else {})
        model: nn.Module = LanguageModel(
            10_000, **{key: settings[key] for key in settings if key != "length"}
        )
    else:
        model = ResNet18(10, width=8 if options.small else 64).to(memory_format=torch.channels_last)
    return model.to(options.device)


def timed_step(optimizer: optim.Optimizer, gradients: dict[torch.Tensor, torch.Tensor]) -> float:
    for x, g in gradients.items():
        x.grad.copy_(g)  # some optimizers overwrite it
    synchronize = torch.get_device_module(next(iter(gradients)).device).synchronize
    synchronize()
    start = time.perf_counter()
    optimizer.step()
    synchronize()
    return time.perf_counter() - start


def measure(model: nn.Module, optimizer: optim.Optimizer, rounds: int) -> tuple[list[float], float]:
    """The milliseconds a step in each round, and the seconds of the first step."""
    gradients = {x: 0.01 * torch.randn_like(x) for x in model.parameters()}
    for x in gradients:
        x.grad = torch.empty_like(x)
    first = timed_step(optimizer, gradients)
    timed_step(optimizer, gradients)  # a graph is recorded at the second
    means = [statistics.mean(timed_step(optimizer, gradients) for _ in range(STEPS)) for _ in range(rounds)]
    return [1000 * mean for mean in means], first


def state_bytes(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.nbytes
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return sum(map(state_bytes, parts))


def every_optimizer(kind: str, options: argparse.Namespace) -> None:
    header(kind, "step, ms", "first step, s", "state, MB", "state / weights")
    for name in options.names:
        model = build(kind, options)
        try:
            optimizer = optimizers.create(name, model, weight_decay=WEIGHT_DECAY)
        except optimizers.OptimizerError as error:
            row(f"`{name}`", str(error), "", "", "")
            continue
        if declares_graph(optimizer) or isinstance(optimizer, SAM):
            row(f"`{name}`", "not timed: its step makes a pass through the model", "", "", "")
            continue
        times, first = measure(model, optimizer, options.rounds)
        size, weights = state_bytes(optimizer.state), state_bytes(list(model.parameters()))
        row(f"`{name}`", spread(times, 2), f"{first:.2f}", f"{size / 1e6:.1f}", f"{size / weights:.2f}")


def against_torch(kind: str, options: argparse.Namespace) -> None:
    header(f"{kind}, ms", "eager", "compiled", "its first step, s", "torch's", "`foreach`", "`fused`")
    for name in filter(NEAREST.__contains__, options.names):
        cls, hyper = NEAREST[name]
        cells = []
        for compiled in (False, True):
            model = build(kind, options)
            ours = optimizers.create(name, model, weight_decay=WEIGHT_DECAY, compiled=compiled)
            plan = StepPlan(graphs=["update"] if options.device == "cuda" else [])
            graphs = Graphs(plan, Clock(options.device))
            stepper = RecordedUpdate(ours, graphs) if options.device == "cuda" else ours  # as in a run
            times, first = measure(model, stepper, options.rounds)
            graphs.close()
            cells.append(spread(times, 2))
        cells += [f"{first:.1f}", cls.__name__]
        for switch in ("foreach", "fused"):
            model = build(kind, options)
            try:
                theirs = cls(model.parameters(), weight_decay=WEIGHT_DECAY, **hyper, **{switch: True})
                cells.append(spread(measure(model, theirs, options.rounds)[0], 2))
            except (TypeError, RuntimeError):  # torch has no fused form of it, or none for this device
                cells.append("none")
        row(f"`{name}`", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=optimizers.names(), metavar="optimizer")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--small", action="store_true", help="narrow models, to try the script")
    parser.add_argument("--paper-rules", action="store_true", help="only the comparison with torch")
    options = parser.parse_args()
    print(
        f"torch {torch.__version__}, {options.device}, {torch.get_num_threads()} threads, weight decay on."
        f" Median (least–most) of {options.rounds} rounds of {STEPS} steps."
    )
    for table in [against_torch] if options.paper_rules else [against_torch, every_optimizer]:
        for kind in ("ResNet-18", "LSTM"):
            table(kind, options)


if __name__ == "__main__":
    main()

"""The weights at which a run is scored."""

import math
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from bench.callbacks import weights
from bench.callbacks.gradient_norm import GradientNorm
from bench.measures.iterates import random_iterate
from bench.metrics import METRICS
from bench.tasks.evaluation import refresh_batch_norm
from bench.tasks.module import TaskModule
from datamodules.streams import stream


class OutputIterate(Callback):
    """Keeps the iterate that the run's `iterate` names. x_t is the point after t − 1 steps."""

    def __init__(self, module: TaskModule, objective: str, norms: GradientNorm | None) -> None:
        self.module, self.objective, self.norms = module, METRICS[objective], norms
        self.kind = module.config["iterate"]
        self.kept: dict[str, Any] = {}  # `step`, `weights`, and their validation `scores` if those are known
        if self.kind == "random":
            step_sizes = [module.lr_factor(taken) for taken in range(module.total)]
            self._drawn = int(random_iterate(step_sizes, stream(module.data.seed, "output iterate").random()))

    @torch.no_grad()
    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        taken = self.module.taken
        if self.kept.get("step") == taken:  # another part of the batch, or a skipped step
            return
        if self.kind == "random" and taken + 1 == self._drawn:
            self.kept = {"step": taken, "weights": weights.snapshot(pl_module)}
        elif self.kind == "average":
            sums = self.kept.get("sums", {})
            for name, x in pl_module.named_parameters():
                sums[name] = (
                    sums[name].to(x.device).add_(x) if name in sums else x.to(torch.float64, copy=True)
                )
            self.kept = {"step": taken, "sums": sums}

    def offer(self, scores: dict[str, float]) -> None:
        """Called at each evaluation, with the module at the weights that had these scores."""
        badness = self.objective.sign * scores[self.objective.name]
        is_best = self.kind == "best" and badness < self.kept.get("badness", math.inf)
        is_end = self.module.taken == self.module.total
        # A run of one step has no x_2..x_T to choose from.
        if is_best or (is_end and (self.kind == "last" or self.module.total == 1)):
            chosen = {"step": self.module.taken, "weights": weights.snapshot(self.module)}
            self.kept = chosen | {"scores": scores, "badness": badness}

    def load(self) -> int | None:
        """Puts the iterate into the module, and returns the number of steps behind it."""
        if "sums" in self.kept:
            weights.load(self.module, {name: x / self.module.total for name, x in self.kept["sums"].items()})
            refresh_batch_norm(self.module)
            return None
        if not self.kept and self.norms and self.norms.least:
            t, least = self.norms.least
            self.kept = {"step": t - 1, "weights": least}
        weights.load(self.module, self.kept["weights"])
        return self.kept["step"]

    def state_dict(self) -> dict[str, Any]:
        return self.kept

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.kept = state_dict

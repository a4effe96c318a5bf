"""The point at which each seed is scored. x_t is the point after t − 1 steps."""

import math

import numpy as np
import torch
from torch import Tensor

from bench.lab.experiment import Experiment
from bench.schedules import random_iterate
from datamodules.streams import stream


class ScoredPoints:
    """Keeps the `best`, `last`, `random`, `average` or `min_grad` iterate of each row."""

    def __init__(self, experiment: Experiment, seeds: range, x: Tensor) -> None:
        self.kind = experiment.iterate
        if self.kind == "random" and experiment.steps == 1:  # x_2 is the last
            self.kind = "last"
        self.kept = torch.zeros_like(x, dtype=torch.float64) if self.kind == "average" else x.clone()
        self.taken = x.new_zeros(len(x), dtype=torch.int64)  # the steps behind each kept point
        self.least = x.new_full((len(x),), math.inf)  # its f or its ‖∇f‖², where those choose
        if self.kind == "random":
            uniform = np.array([stream(seed, "output iterate").random() for seed in seeds])
            self.taken.copy_(torch.from_numpy(random_iterate(experiment.lr_factors, uniform) - 1))

    def visit(self, taken: Tensor, x: Tensor, sq_grad_norm: Tensor) -> None:
        """Called before each step, with a count of steps for each row."""
        if self.kind == "average":
            self.kept += x
        elif self.kind == "random":
            self._keep(self.taken == taken, taken, x, sq_grad_norm)
        elif self.kind == "min_grad":
            self._keep(sq_grad_norm < self.least, taken, x, sq_grad_norm)

    def offer(self, taken: Tensor, x: Tensor, value: Tensor) -> None:
        """Called at each evaluation, the last of which follows the last step."""
        if self.kind == "best":
            self._keep(value < self.least, taken, x, value)
        elif self.kind == "last":
            self._keep(torch.ones_like(value, dtype=torch.bool), taken, x, value)

    def _keep(self, rows: Tensor, taken: Tensor, x: Tensor, score: Tensor) -> None:
        self.kept.copy_(x.where(rows[:, None], self.kept))
        self.taken.copy_(taken.where(rows, self.taken))
        self.least.copy_(score.where(rows, self.least))

    def point(self, steps: int) -> Tensor:
        """The iterate of a run that has taken `steps`."""
        return (self.kept / steps).float() if self.kind == "average" else self.kept

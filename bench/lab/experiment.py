"""A problem, an optimizer and a recipe: all that decides a result, but for the seed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

import optimizers
from bench.config.catalog import find_other
from bench.config.run_config import Choice
from bench.config.specs import DEFAULT_SCHEDULE
from bench.lab.problem import Problem
from bench.lab.pruned_gradient import PrunedGradient
from bench.measures.gradient_norm import ExactNorm
from bench.measures.growth import Growth
from bench.measures.measurements import Kinds
from bench.measures.minibatch_norm import MinibatchNorm
from bench.schedules import lr_factor
from bench.training.plan import StepPlan
from optimizers.compiled import can_compile
from optimizers.seeds import BatchedRule


@dataclass(frozen=True)
class Experiment:
    problem: Problem  # on the device to run on
    optimizer: str  # as `optimizers.create` takes it
    hyper: dict[str, Any]
    steps: int
    schedule: Choice = field(default_factory=lambda: find_other("schedule", DEFAULT_SCHEDULE).choose({}))
    batch_size: int = 1
    clip: float | None = None
    iterate: str = "last"
    evaluations: int = 1
    measurement_kinds: Kinds = (Growth, ExactNorm, MinibatchNorm)
    stacked: bool = True  # whether a rule steps all seeds as one tensor
    compiled: bool = False
    needs_graph: bool = False  # whether the optimizer differentiates the gradient again

    @cached_property
    def batched_rule(self) -> BatchedRule | None:
        """The optimizer over all seeds at once, or None if they are stepped one by one."""
        return optimizers.batched(self.optimizer, **self.hyper) if self.stacked else None

    @cached_property
    def plan(self) -> StepPlan:
        stacked = self.batched_rule is not None
        compiled = stacked and self.compiled and can_compile(self.problem.start.device.type)
        return StepPlan(stacked=stacked, compiled=compiled, double_backward=self.needs_graph)

    @cached_property
    def gradient(self) -> Callable[[Tensor], Tensor]:
        """The problem's gradient as a step takes it."""
        is_from_f = not self.problem.defines("value", "gradient", "grad")
        prunes = is_from_f and self.stacked and not self.plan.compiled
        return PrunedGradient(self.problem) if prunes else self.problem.gradient

    def lr_factor(self, taken: int) -> float:
        return lr_factor(self.schedule, taken, self.steps, self.problem.dim)

    @cached_property
    def lr_factors(self) -> NDArray[np.float64]:
        return np.fromiter(map(self.lr_factor, range(self.steps)), float, self.steps)

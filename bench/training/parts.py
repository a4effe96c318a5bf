"""What a neural run is made of, all built and checked before its folder is touched."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch.optim import Optimizer

from bench.config.run_config import RunConfig
from bench.measures.measurements import Kinds
from bench.probes.generators import Generator, TaskVariables
from bench.schedules import lr_factor
from bench.tasks.task import Task
from bench.training.collectives import Ranks
from bench.training.optimizer_hooks import OptimizerHooks
from bench.training.plan import StepPlan
from datamodules.stepped import SteppedData


@dataclass(frozen=True)
class RunParts:
    config: RunConfig
    task: Task  # on `device`
    data: SteppedData[Any]
    optimizer: Optimizer
    hooks: OptimizerHooks
    measurement_kinds: Kinds
    plan: StepPlan
    steps: int  # T, the optimizer steps to take
    ranks: Ranks
    device: torch.device
    generators: list[Generator] = field(default_factory=list)  # that the task and its data hold

    @property
    def datasets(self) -> Any:
        """The task's own data sets, which may hold state of its own."""
        return getattr(self.data, "datasets", None)

    @cached_property
    def _variables(self) -> TaskVariables:
        return TaskVariables(self.generators, self.task, self.datasets)

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Keeps the block's passes from the optimizer's hooks and from the task's random generators."""
        with self.hooks.suspended(), self._variables.guarded():
            yield

    @contextlib.contextmanager
    def probing(self) -> Iterator[None]:
        """Keeps the block's passes from the optimizer's hooks and from all of the task's variables."""
        with (
            self.hooks.suspended(),
            self._variables.guarded(undoes_all=True),
        ):
            yield

    @cached_property
    def dimension(self) -> int:
        return sum(x.numel() for x in self.task.parameters() if x.requires_grad)

    def lr_factor(self, taken: int) -> float:
        return lr_factor(self.config.schedule, taken, self.steps, self.dimension)

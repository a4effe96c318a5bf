"""What a neural run is made of, all built and checked before its folder is touched."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.optim import Optimizer

from bench.config.run_config import RunConfig
from bench.measures.measurements import Kinds
from bench.probes.generators import Generator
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
    generators: Sequence[Generator] = ()  # that the task and its data hold

    @cached_property
    def dimension(self) -> int:
        return sum(x.numel() for x in self.task.parameters() if x.requires_grad)

    def lr_factor(self, taken: int) -> float:
        return lr_factor(self.config.schedule, taken, self.steps, self.dimension)

"""The roles of a run's weights: found when something asks for them, and given their own step sizes."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from bench.config.identity import Run
from bench.errors import InputError
from bench.probes.draws import untouched
from bench.probes.generators import Generator, TaskVariables, seed_all
from bench.tasks.task import Task
from bench.training.optimizer_hooks import OptimizerHooks
from datamodules.stepped import SteppedData
from datamodules.streams import stream
from optimizers import OptimizerError
from optimizers.eager import RuleOptimizer
from optimizers.model_roles import WEIGHT_ROLES, Assignment, declared_roles, find_with, traced, weight_roles
from optimizers.role_scales import acting_scales, scale_groups, try_scales
from optimizers.stepping import declares_graph

FEW_ROWS = (1, 2)  # tried before a whole part of a batch. BatchNorm may refuse one


class RoleFinder:
    """Answers for a task's roles, from one pass that is the same for every seed and rank."""

    def __init__(
        self, task: Task, data: SteppedData[Any], own: Sequence[Generator], hooks: OptimizerHooks, parts: int
    ) -> None:
        """Training splits a batch into `parts`. Wrong patterns are refused even if nothing ever asks."""
        self._task, self._data, self._own, self._hooks = task, data, own, hooks
        self._rows_in_training = data.batch_size // parts
        self._found: Assignment | None = None
        self.names: dict[str, list[str]] = {}  # for the summary; it stays empty until something asks
        declared_roles(task)
        find_with(task, self._find)

    def _find(self, _task: nn.Module) -> Assignment:
        if self._found is None:
            found = self._found = self._traced_cheaply()
            trained = {name: x for name, x in self._task.named_parameters() if x.requires_grad}
            for role in WEIGHT_ROLES:
                self.names[role] = [name for name, x in trained.items() if found.roles[x] == role]
            self.names["guessed"] = [name for name, x in trained.items() if x in found.guessed]
        return self._found

    def _traced_cheaply(self) -> Assignment:
        for rows in (each for each in FEW_ROWS if each < self._rows_in_training):
            with contextlib.suppress(Exception):  # a loss need not take so small a batch
                return self._traced(rows)
        return self._traced(self._rows_in_training)

    def _traced(self, rows: int) -> Assignment:
        task, data, seeded = self._task, self._data, list(self._own)

        def loss() -> torch.Tensor:
            seed_all(rng := stream(0, "weight roles"), data.device, seeded)
            masks = torch.Generator(data.device).manual_seed(0)
            return task.training_loss(data.draw(rng, slice(0, rows)), (), masks).objective

        with (
            self._hooks.suspended(),
            TaskVariables(seeded, task, getattr(data, "datasets", None)).guarded(undoes_all=True),
            untouched(task, self._own),
        ):
            return traced(task, loss)


def apply_scales(run: Run, task: Task, optimizer: Optimizer) -> list[str]:
    """Applies `lr_scale` and `decay_scale`, and returns a warning if the optimizer may not follow them."""
    configuration, config = run.configuration, run.config
    if not (wanted := config.changed_scales()):
        return []
    roles, name = weight_roles(task), config.optimizer.name
    settings = " and ".join(f"{kind}.{role}" for kind in wanted for role in wanted[kind])
    needs_graph = configuration.needs_graph or declares_graph(optimizer)
    try:
        scales = acting_scales(optimizer, roles, wanted, decays=bool(configuration.weight_decay.get("value")))
        is_sure = (
            not scales
            or type(optimizer) is RuleOptimizer
            or try_scales(configuration.sources["optimizer"], config.optimizer.passed(), scales, needs_graph)
        )
    except OptimizerError as error:
        raise InputError(f"{name} {error}. Leave {settings} at 1.") from None
    scale_groups(optimizer, roles, scales)
    return (
        [] if is_sure else [f"{name} cannot step a toy model, so nothing shows that it follows {settings}."]
    )

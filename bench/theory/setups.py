"""The problem and the optimizer that a claim is tried on."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bench.config.catalog import find_other, find_task
from bench.config.run_config import Choice
from bench.config.settings import Training, build
from bench.config.specs import DEFAULT_SCHEDULE, TaskSpec
from bench.errors import InputError
from bench.lab.building import create_problem
from bench.lab.chunk import Chunk, chunk_size
from bench.lab.experiment import Experiment
from bench.lab.problem import Problem
from bench.plugins.sources import is_library
from bench.theory.estimates import Array
from bench.theory.givens import Givens, declared_givens
from bench.theory.paths import Paths, run_paths
from optimizers import registry


@dataclass(frozen=True, eq=False)
class Setup:
    """The problem and the optimizer are each a class, or a name as the command line takes it."""

    task: str | type
    settings: dict[str, Any]  # of the task, where they are not its defaults
    optimizer: str | Callable[..., Any]
    hyper: dict[str, Any]  # of the optimizer, where they are not its constructor's defaults
    clip: float | None = None
    iterate: str = "last"
    schedule: dict[str, Any] = field(default_factory=dict)  # its `name`, and its settings
    _paths: dict[str, Paths] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if not all(isinstance(each, dict) for each in (self.settings, self.hyper, self.schedule)):
            raise TypeError("write Setup(problem, {settings}, optimizer, {hyperparameters})")
        recipe = build(Training, {"clip": self.clip, "iterate": self.iterate})
        object.__setattr__(self, "clip", recipe.clip)

    def on(self, **settings: Any) -> Self:
        return replace(self, settings=self.settings | settings)

    @property
    def optimizer_source(self) -> str:
        return _source(self.optimizer)

    @cached_property
    def _task(self) -> TaskSpec:
        if not (task := find_task(_source(self.task))).has_known_answers:
            raise InputError(f"{task.name} is no Problem. Make runs of it, and give verify runs=FOLDER.")
        return task

    @cached_property
    def _optimizer(self) -> dict[str, Any]:
        return registry.describe(self.optimizer_source)

    def problem(self, steps: int = 1) -> Problem:
        return create_problem(self._task.source, self._task.choose(self.settings).settings, steps)

    def givens(self, steps: int = 1) -> Givens:
        """Returns the constants that are known before a step size is chosen."""
        k = declared_givens(self.problem(steps), self._optimizer["settings"] | self.hyper)
        return k.at(clip=self.clip) if self.clip else k

    @property
    def schedule_choice(self) -> Choice:
        settings = dict(self.schedule)
        return find_other("schedule", settings.pop("name", DEFAULT_SCHEDULE)).choose(settings)

    def experiment(self, steps: int, **changes: Any) -> Experiment:
        own: dict[str, Any] = {"hyper": self.hyper, "schedule": self.schedule_choice, "clip": self.clip}
        own |= {"steps": steps, "iterate": self.iterate, "needs_graph": self._optimizer["needs_graph"]}
        return Experiment(self.problem(steps), self.optimizer_source, **own | changes)

    def paths(self, experiment: Experiment, seeds: int) -> Paths:
        """Runs one of its experiments, once for all the claims that share this setup."""
        key = repr(
            [seeds, experiment.steps, experiment.hyper, experiment.schedule, experiment.measurement_kinds]
        )
        if key not in self._paths:
            self._paths[key] = run_paths(experiment, seeds)
        return self._paths[key]

    def to_json(self) -> dict[str, Any]:
        task = {"name": self._task.name} | self._task.settings | self.settings
        optimizer = {"name": Path(self.optimizer_source).name} | self.hyper
        recipe = {"clip": self.clip, "schedule": self.schedule, "iterate": self.iterate.replace("last", "")}
        return {"task": task, "optimizer": optimizer} | {key: value for key, value in recipe.items() if value}


def _source(given: Any) -> str:
    """Returns the name under which the command line would take a class."""
    if isinstance(given, str):
        return given
    file = Path(inspect.getfile(given))
    return f"{given.__module__ if is_library(file) else file}:{given.__name__}"


def trace(
    experiment: Experiment,
    seeds: range,
    steps: Sequence[int],
    read: Callable[[Chunk], Tensor],
    watch: Callable[[Chunk], None] = lambda chunk: None,
) -> Array:
    """What `read` finds after each of `steps`, as [steps, ..., seeds]. `watch` sees every step."""
    size, parts = chunk_size(experiment, len(seeds)), []
    for first in range(0, len(seeds), size):
        chunk, rows = Chunk(experiment, seeds[first : first + size]), []
        for step in steps:
            while chunk.t < step:
                chunk.step()
                watch(chunk)
            rows.append(read(chunk).double().where(chunk.alive, math.nan))
        parts.append(torch.stack(rows))
    return torch.cat(parts, dim=-1).numpy()


def log_spaced(steps: int, per_decade: int = 6) -> list[int]:
    """From 1 to `steps`, counted down from the end so that steps/10 and steps/100 are among them."""
    falls = np.arange(math.floor(per_decade * math.log10(steps)) + 1) / per_decade
    return sorted({1, *np.rint(steps / 10**falls).astype(int).tolist()})

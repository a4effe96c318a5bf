"""The problem and the optimizer that a claim is tried on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bench.config.catalog import find_task
from bench.lab.building import create_problem
from bench.lab.chunk import Chunk, chunk_size
from bench.lab.experiment import Experiment
from bench.lab.problem import Problem
from bench.theory.estimates import Array
from bench.theory.findings import Conditions


@dataclass(frozen=True, eq=False)
class Setup:
    task: str
    settings: dict[str, Any]  # of the task, where they are not its defaults
    optimizer: str
    hyper: dict[str, Any]

    def on(self, **settings: Any) -> Self:
        return replace(self, settings=self.settings | settings)

    def problem(self, steps: int = 1) -> Problem:
        task = find_task(self.task)
        return create_problem(task.source, task.choose(self.settings).settings, steps)

    def experiment(self, steps: int, **recipe: Any) -> Experiment:
        return Experiment(self.problem(steps), self.optimizer, self.hyper, steps, **recipe)

    def meets(self, *assumptions: str) -> Conditions:
        declared = self.problem().facts.assumptions
        return {name: declared[name] for name in assumptions}

    def to_json(self) -> dict[str, Any]:
        task = find_task(self.task).settings | self.settings
        return {"task": {"name": self.task} | task, "optimizer": {"name": self.optimizer} | self.hyper}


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

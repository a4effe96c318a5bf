"""The seeds of one experiment, as a bound sees them."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.errors import InputError, unknown
from bench.lab.batch import Batch
from bench.lab.experiment import Experiment
from bench.metrics import AVERAGE_NORM
from bench.theory.estimates import Array

ROUNDING = 1e-6  # of float32 gradients


class Metrics:
    """What a left-hand side reads: `run[name]` is a metric's value for each seed."""

    def __init__(self, names: list[str] | None, column: Callable[[str], Array]) -> None:
        """With no `names`, any metric may be read."""
        self._names, self._column = names, column
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Array:
        self.read.add(name)
        if self._names is not None and name not in self._names:
            raise LookupError(str(unknown("metric", name, self._names)))
        return self._column(name).copy()


@dataclass(frozen=True)
class Paths:
    experiment: Experiment
    columns: dict[str, Array]  # each metric, NaN for a seed that diverged
    finished: NDArray[np.bool_]

    @property
    def steps(self) -> int:
        return self.experiment.steps

    @property
    def dim(self) -> int:
        return self.experiment.problem.dim

    @property
    def averages(self) -> Array:
        """Each seed's (1/(T−1)) Σ_{t=2..T} ‖∇f(x_t)‖²."""
        return self.columns[AVERAGE_NORM]

    @property
    def meets_g_inf(self) -> bool:
        """Whether every gradient entry on every path is within the G∞ that the problem declares."""
        largest = float(np.nan_to_num(self.columns["g_inf"]).max())
        return largest <= self.experiment.problem.facts.g_inf * (1 + ROUNDING)

    @property
    def least_s(self) -> float:
        """The least s of these paths, with the G∞ that the problem declares. Without one it is ½."""
        g_inf = self.experiment.problem.facts.g_inf
        return least_growth_rate(self.columns["s"], g_inf, self.steps) if 0 < g_inf < math.inf else 0.5

    def metrics(self) -> Metrics:
        return Metrics(list(self.columns), self.columns.__getitem__)


def least_growth_rate(s: Array, g_inf: float, steps: int) -> float:
    """Returns the least s with ‖g_{1:T,i}‖₂ ≤ G∞·T^s on every path, given each path's s for G∞ = 1."""
    return max(0.0, float(np.nan_to_num(s - math.log(g_inf) / math.log(steps), nan=0.5).max()))


def run_paths(experiment: Experiment, seeds: int) -> Paths:
    """Runs the seeds. An optimizer that raises on all of them has a fault, which is no result."""
    batch = Batch(experiment, range(seeds))
    for _ in batch.steps():
        pass
    if len(batch.causes) == seeds:
        raise InputError(f"On every seed, {batch.causes[0]}")
    columns = batch.columns()
    return Paths(experiment, columns, columns.pop("finished"))

"""What a set of tuning trials says about how hard an optimizer is to tune. Larger is worse."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bench.stats.quantiles import median, nan_as_worst


@dataclass(frozen=True)
class StepSizeRange:
    """The least and the greatest step size that did nearly as well as the best.

    `open_ended` says that one of them is the most extreme tried, so the true range may be wider.
    """

    low: float
    high: float
    open_ended: bool

    @property
    def decades(self) -> float:
        return math.log10(self.high / self.low)


def trial_score(values: ArrayLike) -> float:
    """Returns what a setting is chosen by: its median over seeds, or inf with no seed at all."""
    return median(values) if np.size(values) else math.inf


def step_size_range(step_sizes: ArrayLike, values: ArrayLike, tolerance: float = 0.1) -> StepSizeRange | None:
    """The step sizes within `tolerance`, relative, of the best value; None if every trial diverged."""
    tried, results = np.asarray(step_sizes, dtype=np.float64), nan_as_worst(values)
    best = results.min()
    if not np.isfinite(best):
        return None
    good = tried[results <= best + tolerance * abs(best)]
    low, high = float(good.min()), float(good.max())
    return StepSizeRange(low, high, open_ended=bool(low == tried.min() or high == tried.max()))


def expected_best(values: ArrayLike, trials: int) -> float:
    """The mean of the best value over every subset of `trials` of the values.

    For independent trials this is unbiased. It is inf if a subset holds only diverged trials.
    """
    ordered = np.sort(nan_as_worst(values))
    n = len(ordered)
    if not 1 <= trials <= n:
        raise ValueError(f"trials must lie between 1 and the {n} that were run, not {trials}")
    candidates = ordered[: n - trials + 1]
    if candidates[-1] == np.inf:
        return math.inf
    # The i-th best (from 0) is the best of a subset with probability C(n-1-i, trials-1) / C(n, trials).
    i = np.arange(len(candidates) - 1)
    chances = trials / n * np.cumprod(np.concatenate([[1.0], (n - trials - i) / (n - 1 - i)]))
    return float(chances @ candidates)

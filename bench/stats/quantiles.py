"""Quantiles over seeds, with distribution-free confidence bounds. Larger is worse."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr


@dataclass(frozen=True)
class Quantile:
    """The (1 - delta)-quantile of a sample.

    `bound` is None with fewer than `seeds_needed` values; `value` is NaN with none at all.
    """

    value: float
    bound: float | None
    seeds_needed: int


def quantile(values: ArrayLike, delta: float, confidence: float = 0.95) -> Quantile:
    """The empirical (1 - delta)-quantile, and an upper confidence bound on the true one.

    Both are order statistics. NaN counts as the worst possible value, and comes back as inf.
    """
    needed = seeds_for_quantile(delta, confidence)
    ordered = np.sort(nan_as_worst(values))
    n = len(ordered)
    if n == 0:
        return Quantile(math.nan, None, needed)
    value = float(ordered[_value_rank(n, delta) - 1])
    bound = float(ordered[_bound_rank(n, delta, confidence) - 1]) if n >= needed else None
    return Quantile(value, bound, needed)


def median(values: ArrayLike) -> float:
    """Returns the usual median: of an even number of values, the mean of the middle two.

    NaN counts as the worst value, so it is inf if half of the values or more are. It is NaN with no values.
    """
    ordered = np.sort(nan_as_worst(values))
    if not len(ordered):
        return math.nan
    low, high = float(ordered[(len(ordered) - 1) // 2]), float(ordered[len(ordered) // 2])
    return high if high in (low, math.inf) else low / 2 + high / 2


def quantile_interval(
    values: ArrayLike, delta: float = 0.5, confidence: float = 0.95
) -> tuple[float, float] | None:
    """A two-sided interval for the (1 - delta)-quantile; None with too few seeds for either end."""
    one_sided = (1 + confidence) / 2
    sample = nan_as_worst(values)
    high = quantile(sample, delta, one_sided).bound
    negated_low = quantile(-sample, 1 - delta, one_sided).bound
    return None if high is None or negated_low is None else (-negated_low, high)


def seeds_for_quantile(delta: float, confidence: float = 0.95) -> int:
    """The fewest seeds whose worst value bounds the (1 - delta)-quantile."""
    for name, level in (("delta", delta), ("confidence", confidence)):
        if not 0 < level < 1:
            raise ValueError(f"{name} must lie strictly between 0 and 1, not {level}")
    return max(1, math.ceil(math.log1p(-confidence) / math.log1p(-delta) - 1e-9))


def nan_as_worst(values: ArrayLike) -> NDArray[np.float64]:
    """One value a seed, with inf for NaN."""
    sample = np.asarray(values, dtype=np.float64)
    if sample.ndim != 1:
        raise ValueError(f"expected one value a seed, not an array of shape {sample.shape}")
    return np.where(np.isnan(sample), np.inf, sample)


@lru_cache(maxsize=4096)
def _value_rank(n: int, delta: float) -> int:
    # In floating point 10 * (1 - 0.7) exceeds 3, and its ceiling would be 4.
    return max(1, math.ceil(n * (1 - Fraction(delta).limit_denominator(10**9))))


@lru_cache(maxsize=4096)
def _bound_rank(n: int, delta: float, confidence: float) -> int:
    """The least k with P(Binomial(n, 1 - delta) <= k - 1) >= confidence."""
    below = bdtr(np.arange(n), n, 1 - delta)
    return min(n, int(np.searchsorted(below, confidence - 1e-12)) + 1)

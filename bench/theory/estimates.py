"""Measured sides with their intervals. A diverged seed is NaN, and counts as infinitely bad."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtrit

from bench.stats import quantile, quantile_interval
from bench.stats.quantiles import nan_as_worst
from bench.theory.findings import Estimate

Array = NDArray[np.float64]
CONFIDENCE = 0.95
RESAMPLES = 400


def mean(values: Array, confidence: float = CONFIDENCE) -> Estimate:
    """With Student's interval."""
    if not np.isfinite(values).all():
        return exact(math.inf)
    centre, count = float(values.mean()), len(values)
    margin = float(stdtrit(count - 1, (1 + confidence) / 2) * values.std(ddof=1)) / math.sqrt(count)
    return Estimate(centre, centre - margin, centre + margin)


def upper_quantile(values: Array, delta: float) -> Estimate:
    """The (1 − δ)-quantile with its distribution-free interval, which is unbounded with too few seeds."""
    low, high = quantile_interval(values, delta, CONFIDENCE) or (-math.inf, math.inf)
    return Estimate(quantile(values, delta).value, low, high)


def lower_bound(values: Array, delta: float | None, confidence: float) -> float:
    """Returns a one-sided bound from below on the (1 − δ)-quantile or, with no δ, on the mean."""
    if delta is None:
        return mean(values, 2 * confidence - 1).low
    negated = quantile(-nan_as_worst(values), 1 - delta, confidence).bound
    return -math.inf if negated is None else -negated


def exact(value: float) -> Estimate:
    return Estimate(value, value, value)


def log_slope(sizes: ArrayLike, values: ArrayLike) -> float:
    """The p of values ∝ sizes^p, by least squares. What ends at zero has fallen faster than any power."""
    found = np.asarray(values, dtype=float)
    if not np.isfinite(found).all():
        return math.inf
    if not found.all():
        return math.inf if found[-1] else -math.inf
    centred = np.log(sizes) - np.log(sizes).mean()
    return float(centred @ np.log(found) / (centred @ centred))


def exponent(sizes: ArrayLike, values: Array, reduce: Callable[[Array], ArrayLike]) -> Estimate:
    """The `log_slope` of `reduce(values)`, with a bootstrap interval. `values` has a column a seed."""
    rng, seeds = np.random.default_rng(0), values.shape[-1]
    resampled = [
        log_slope(sizes, reduce(values[..., rng.integers(seeds, size=seeds)])) for _ in range(RESAMPLES)
    ]
    low, high = np.quantile(resampled, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], method="inverted_cdf")
    return Estimate(log_slope(sizes, reduce(values)), float(low), float(high))


def row_means(values: Array) -> Array:
    return values.mean(axis=-1)


def logarithm_allowance(sizes: Sequence[int]) -> float:
    """What one factor of log(size) adds to an exponent that is fitted over these sizes."""
    return log_slope(sizes, np.log(sizes))

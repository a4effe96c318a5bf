"""The tail of a weighted sample: its curve, and its index α, where P(X > x) falls as x^−α."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bench.stats.intervals import Bracket

Array = NDArray[np.float64]
SHAPES = np.geomspace(0.004, 4, 140)  # 1/α. The first stands for every lighter tail
RATES = np.geomspace(1e-3, 1e2, 200)  # the shape over the scale, in units of the median excess
DROP = 3.84 / 2  # of the log-likelihood at the ends of a 95% interval
TAIL_SHARE, MOST_EXCESSES = 0.2, 200
FEWEST_SAMPLES, FEWEST_EXCESSES = 50, 8
NEIGHBOURS, FEWEST_NEIGHBOURS = 48, 4  # on each side, which set a sample's scale
MOST_MISFIT = 1.5  # Kolmogorov's statistic, which a true fit hardly ever reaches
TIE = 1e-4  # relative to a value, within which others differ from it only by rounding


def survival(values: Array, weights: Array, points: int) -> list[list[float]]:
    """Returns rising values, each with the share at or above it. Thinning them spares the largest."""
    distinct, places = np.unique(values, return_inverse=True)
    shares = np.bincount(places, weights)[::-1].cumsum()
    ranks = np.arange(len(distinct))
    if len(ranks) > points:
        ranks = np.unique(np.geomspace(1, len(ranks), points).round().astype(int)) - 1
    return [[float(distinct[-1 - rank]), float(shares[rank] / shares[-1])] for rank in ranks[::-1]]


def tail_index(values: Array, weights: Array) -> Bracket:
    """Returns α with its interval, or only a lower end if the tail may be as light as an exponential one.

    The values are in the order of time. A generalized Pareto law is fitted to the largest, and the interval
    is that of the profile likelihood. Hill's estimator would give a Gaussian a finite index.
    """
    if len(values) < FEWEST_SAMPLES:
        return Bracket(doubt=f"it needs {FEWEST_SAMPLES} samples of the noise, and has {len(values)}")
    excesses, shares = _excesses(*_levelled(values, weights))
    if not len(shares):  # the largest norm is a common one, as where there is no noise
        return Bracket(low=0.0)
    count = 1 / (shares**2).sum()
    if count < FEWEST_EXCESSES:
        return Bracket(doubt="too few of the noise's norms stand above the others")
    logs = np.log1p(RATES[:, None] * excesses) @ shares
    likelihoods = count * (np.log(RATES / SHAPES[:, None]) - (1 + 1 / SHAPES[:, None]) * logs)
    shape, rate = np.unravel_index(likelihoods.argmax(), likelihoods.shape)
    plausible = SHAPES[likelihoods.max(axis=1) >= likelihoods.max() - DROP]
    low = 0.0 if plausible[-1] == SHAPES[-1] else float(1 / plausible[-1])
    if plausible[0] == SHAPES[0]:
        return Bracket(low=low)
    fitted = 1 - (1 + RATES[rate] * excesses) ** (-1 / SHAPES[shape])
    misfit = np.abs(shares.cumsum() - shares / 2 - fitted).max() * np.sqrt(count)
    if misfit > MOST_MISFIT or SHAPES[shape] >= 1:  # with α ≤ 1 the noise would have no mean
        return Bracket(doubt="the noise's largest norms follow no power law")
    return Bracket(float(1 / SHAPES[shape]), low, float(1 / plausible[0]))


def _levelled(values: Array, weights: Array) -> tuple[Array, Array]:
    """Divides each value by the scale of its neighbours: a scale that drifts would pass for a heavy tail.

    That is the larger of the medians before and after it. The first and last few have none, and are dropped.
    """
    width = min(NEIGHBOURS, len(values) // 8)
    windows = np.sort(sliding_window_view(np.pad(values, width, constant_values=np.inf), width))
    medians = windows[np.arange(len(windows)), np.isfinite(windows).sum(axis=1) // 2]
    inner = slice(FEWEST_NEIGHBOURS, -FEWEST_NEIGHBOURS)
    scales = np.maximum(medians[: len(values)], medians[width + 1 :])[inner]
    if not scales.all():  # mostly there is no noise
        return values, weights
    return values[inner] / scales, weights[inner]


def _excesses(values: Array, weights: Array) -> tuple[Array, Array]:
    """Returns by how much the largest values exceed the next, rising and with a median of 1, and shares."""
    order = np.argsort(values)
    values, weights = values[order], weights[order]
    share = min(TAIL_SHARE, MOST_EXCESSES / len(values))
    threshold = values[np.searchsorted(weights.cumsum(), (1 - share) * weights.sum())]
    is_above = values > threshold * (1 + TIE)
    excesses, weights = values[is_above] - threshold, weights[is_above]
    return (excesses / np.median(excesses), weights / weights.sum()) if len(excesses) else (excesses, weights)

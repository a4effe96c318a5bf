"""Comparisons of two optimizers, paired by seed. Larger is worse, and NaN is worst.

The test is the exact sign test. It needs no symmetry and no finite variance, and a diverged run is
simply a loss.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr, bdtrc, ndtr, ndtri, stdtr

from bench.stats.quantiles import median, nan_as_worst, quantile, quantile_interval

MOST_SEEDS = 1_000_000
ROUNDING = 1e-6  # relative; two ways to compute one rule differ by a few of float32's last bits

Pair = tuple[NDArray[np.float64], NDArray[np.float64]]


@dataclass(frozen=True)
class Comparison:
    """How `a` fares against `b`. `wins` counts the seeds on which `a` is the better.

    `difference` is the effect size: the median of b - a, which is positive where `a` is better.
    """

    wins: int
    losses: int
    ties: int
    difference: float
    difference_interval: tuple[float, float] | None

    @property
    def pairs(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def probability_of_improvement(self) -> float:
        """The share of seeds on which `a` is better; a tie counts half."""
        return (self.wins + self.ties / 2) / self.pairs

    @property
    def p_value(self) -> float:
        """Two-sided, for the hypothesis that a win and a loss are equally likely."""
        decided = self.wins + self.losses
        return min(1.0, 2 * float(bdtr(min(self.wins, self.losses), decided, 0.5)))


def paired_differences(a: ArrayLike, b: ArrayLike) -> NDArray[np.float64]:
    """Returns b - a for each seed, and zero where the two are equal to rounding or both diverged."""
    first, second = _paired(a, b)
    return np.subtract(second, first, out=np.zeros_like(first), where=~are_equal(first, second))


def are_equal(a: ArrayLike, b: ArrayLike) -> NDArray[np.bool_]:
    """Returns whether results are equal but for rounding."""
    return np.isclose(a, b, rtol=ROUNDING, atol=0)


def compare(a: ArrayLike, b: ArrayLike, confidence: float = 0.95) -> Comparison:
    """Compare two samples whose i-th values share a seed."""
    differences = paired_differences(a, b)
    wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
    return Comparison(
        wins=wins,
        losses=losses,
        ties=len(differences) - wins - losses,
        difference=_symmetric_median(differences),
        difference_interval=quantile_interval(differences, 0.5, confidence),
    )


def compare_tails(a: ArrayLike, b: ArrayLike, delta: float) -> Comparison:
    """Compare how often each sample lies beyond the (1 - delta)-quantile of the two together.

    This is McNemar's exact test: a seed is a win if only `b` lies beyond. A diverged run always does.
    """
    return compare(*in_the_tail(a, b, delta))


def in_the_tail(a: ArrayLike, b: ArrayLike, delta: float) -> Pair:
    """Returns for each sample 1 where it lies beyond the (1 - delta)-quantile of both, and 0 elsewhere."""
    first, second = _paired(a, b)
    threshold = quantile(np.concatenate([first, second]), delta).value
    return lies_beyond(first, threshold), lies_beyond(second, threshold)


def lies_beyond(values: NDArray[np.float64], threshold: float | NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns 1 for each value that diverged or exceeds the threshold by more than rounding, and else 0."""
    return (((values > threshold) & ~are_equal(values, threshold)) | (values == np.inf)).astype(np.float64)


def holm(p_values: ArrayLike, family: int | None = None) -> NDArray[np.float64]:
    """Holm's adjusted p-values. `family` counts the hypotheses, if some were left untested."""
    raw = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(raw)
    remaining = max(family or 0, len(raw)) - np.arange(len(raw))
    adjusted = np.empty_like(raw)
    adjusted[order] = np.minimum(1.0, np.maximum.accumulate(raw[order] * remaining))
    return adjusted


def seeds_for_difference(
    difference: float, spread: float, alpha: float = 0.05, power: float = 0.8
) -> int | None:
    """The seeds that `compare` needs if the paired differences are Normal(difference, spread²)."""
    win_rate = float(ndtr(difference / spread)) if spread else 1.0
    return seeds_for_win_rate(win_rate, alpha, power) if difference else None


def predicted_win_rate(differences: ArrayLike) -> float:
    """Returns the chance that the next untied difference is positive, from the gap and the spread so far.

    The gap is the median of the finite differences, and their spread comes from the quartiles, so one wild
    seed changes neither. Student's t allows for estimating both. Where there is no spread to go by, as for
    the pairs in which one run diverged, wins are counted instead, with half a win and half a loss added.
    """
    untied = np.asarray(differences, dtype=np.float64)
    untied = untied[untied != 0]
    finite = untied[np.isfinite(untied)]
    n = len(finite)
    spread = float(np.ptp(np.quantile(finite, [0.25, 0.75]))) / (2 * ndtri(0.75)) if n > 1 else 0.0
    counted = untied[np.isinf(untied)] if spread else untied
    by_count = ((counted > 0).sum() + 0.5) / (len(counted) + 1)
    if not spread:
        return float(by_count)
    by_spread = stdtr(n - 1, median(finite) / (spread * math.sqrt(1 + 1 / n)))
    return float((n * by_spread + len(counted) * by_count) / len(untied))


def seeds_for_win_rate(win_rate: float, alpha: float = 0.05, power: float = 0.8) -> int | None:
    """The fewest untied pairs with which the sign test has this power; None past a million."""
    rate = max(win_rate, 1 - win_rate)
    if rate == 0.5:
        return None
    reach = -ndtri(alpha / 2) / 2 + ndtri(power) * math.sqrt(rate * (1 - rate))
    estimate = (reach / (rate - 0.5)) ** 2
    if estimate > MOST_SEEDS:
        return None
    seeds = max(1, int(estimate - 4 * math.sqrt(estimate)))
    while _sign_test_power(seeds, rate, alpha) < power:
        seeds += 1
    return seeds


def _sign_test_power(pairs: int, win_rate: float, alpha: float) -> float:
    tolerated = min(pairs, max(-1, int((pairs + ndtri(alpha / 2) * math.sqrt(pairs)) / 2) + 3))
    while tolerated >= 0 and 2 * bdtr(tolerated, pairs, 0.5) > alpha:
        tolerated -= 1
    return 0.0 if tolerated < 0 else float(bdtrc(pairs - tolerated - 1, pairs, win_rate))


def _symmetric_median(differences: NDArray[np.float64]) -> float:
    """Midway between the middle two, so that swapping the samples changes only its sign."""
    low, high = quantile(differences, 0.5).value, -quantile(-differences, 0.5).value
    return 0.0 if low == -high else (low + high) / 2


def _paired(a: ArrayLike, b: ArrayLike) -> Pair:
    first, second = nan_as_worst(a), nan_as_worst(b)
    if len(first) != len(second) or len(first) == 0:
        raise ValueError(f"expected two samples of one value a seed, not {len(first)} and {len(second)}")
    return first, second

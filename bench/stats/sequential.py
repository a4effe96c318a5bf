"""A paired test that stays valid however often one looks and whenever one stops. Larger is worse.

It is the sign test as a likelihood ratio. If a row wins an untied pair with a chance of at most ½, then

    E = ∫ (2p)^wins · (2(1 − p))^losses dπ(p),    π being Jeffreys' prior Beta(½, ½) on ½ < p < 1,

is a supermartingale that starts at 1. By Ville's inequality, it ever reaches 1/α with a chance of at most α.
Any row may come to lead, so α is shared among all k(k − 1) ordered pairs of k rows.
"""

import itertools
import math
from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainc, betaln

from bench.stats.comparisons import Pair, lies_beyond
from bench.stats.quantiles import nan_as_worst, quantile


def sequential_p_value(wins: int, losses: int, rows: int = 2) -> float:
    """Returns the p-value for "the winner is the better", corrected for every pair of `rows` rows."""
    if wins <= losses:
        return 1.0
    a, b = wins + 0.5, losses + 0.5
    above_half = betainc(b, a, 0.5)  # of the posterior; of the prior it is ½
    log_e = (wins + losses) * math.log(2) + betaln(a, b) - betaln(0.5, 0.5) + math.log(2 * above_half)
    return min(1.0, rows * (rows - 1) * math.exp(-log_e))


def sequential_interval(
    differences: ArrayLike, rows: int = 2, alpha: float = 0.05
) -> tuple[float, float] | None:
    """Returns a confidence sequence's present interval for the median of paired differences.

    It holds the gaps that the test does not reject, and is None while that is all of them. With a chance of
    1 − α, the intervals cover at every number of seeds and for every pair of rows at once.
    """
    ordered = np.sort(nan_as_worst(differences))
    n = len(ordered)
    wins = bisect_left(range(n + 1), True, key=lambda wins: sequential_p_value(wins, n - wins, rows) <= alpha)
    return (float(ordered[n - wins]), float(ordered[wins - 1])) if wins <= n else None


def seeds_to_decide(rows: int, alpha: float = 0.05) -> int:
    """Returns the fewest seeds with which a row that wins every pair is shown to be the better."""
    return next(wins for wins in itertools.count(1) if sequential_p_value(wins, 0, max(2, rows)) <= alpha)


def in_the_running_tail(a: ArrayLike, b: ArrayLike, delta: float) -> Pair:
    """Returns for each sample 1 where it lies beyond the joint (1 − delta)-quantile of earlier pairs, else 0.

    A threshold that knew the pair itself, or later ones, would not leave the test valid at every look. It is
    found anew whenever the number of pairs has doubled.
    """
    first, second = nan_as_worst(a), nan_as_worst(b)
    thresholds = np.full(len(first), np.inf)
    for known in (2**power for power in range(len(first).bit_length())):
        earlier = np.concatenate([first[:known], second[:known]])
        thresholds[known : 2 * known] = quantile(earlier, delta).value
    return lies_beyond(first, thresholds), lies_beyond(second, thresholds)

"""The 95% intervals of estimates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

WIDEST_ARM = 0.5  # of the interval of a ratio near 1


class Bracket(NamedTuple):
    """An estimate and the ends of its interval, any of which may be missing."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    doubt: str = ""  # why there is no value, if a larger sample would give one


def interval(value: Any, error: Any, freedom: float) -> tuple[Any, Any]:
    """Returns the ends for a true value that cannot be negative, given the standard error. It takes arrays.

    A sum of squared norms is skewed: a sample that reads low also reads a small error. So the upper arm
    is the longer one, by up to twice where the value cannot be told from zero.
    """
    arm, centre = stdtrit(freedom, 0.975) * error, np.maximum(value, 0)
    relative = arm / np.maximum(np.maximum(centre, arm), np.finfo(float).tiny)
    return np.maximum(value - arm, 0), centre + arm * (1 + relative)


def mean_with_ends(values: Sequence[float]) -> tuple[float, float, float]:
    """Returns the mean of independent values, and the ends of Student's interval."""
    mean, count = float(np.mean(values)), len(values)
    arm = float(stdtrit(count - 1, 0.975) * np.std(values, ddof=1) / np.sqrt(count))
    return mean, mean - arm, mean + arm


def ratio_of_sums(tops: NDArray[np.float64], bottoms: NDArray[np.float64]) -> Bracket:
    """Returns Σ tops / Σ bottoms of independent pairs, with the jackknife's interval.

    It has no value unless the lower sum stands clear of the differences between the two.
    """
    total = bottoms.sum()
    if len(tops) < 3 or not total > max(bottoms.max(), 2 * np.linalg.norm(tops - bottoms)):
        return Bracket(doubt="the true gradient is lost in the noise of this sample")
    ratio = tops.sum() / total
    squares = ((tops - ratio * bottoms) / (total - bottoms)) ** 2
    shares = squares / squares.sum() if squares.any() else np.ones(1)
    freedom = min(len(tops) - 1, 2 / (shares**2).sum())  # a few pairs may hold all of the variance
    arm = stdtrit(freedom, 0.975) * np.sqrt(squares.sum())
    ends = float(ratio - arm), float(ratio + arm)
    if arm > WIDEST_ARM:  # a lower sum that is this noisy biases the ratio
        return Bracket(None, *ends, "the true gradient is small beside the noise of this sample")
    return Bracket(float(ratio), *ends)

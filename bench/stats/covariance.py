"""The largest eigenvalue of a covariance, from weighted samples of mean zero."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from bench.stats.intervals import Bracket, interval

Array = NDArray[np.float64]
FOLDS = 5
MOST_OVERFIT = 2  # times its score on fresh draws, beyond which a sample's top eigenvalue is mostly its own
FEWEST_SAMPLES = 10


def top_variance(samples: Array, weights: Array, distortion: float = 0.0) -> Bracket:
    """Returns the variance of each fold of the rows along the top direction of the other folds.

    That is at most the eigenvalue on average, and the whole sample's own is at least it, so the interval
    spans both. `distortion` is the share of the total variance that sketching may have added.
    """
    if len(samples) < FEWEST_SAMPLES:
        return Bracket(doubt=f"it needs {FEWEST_SAMPLES} samples of the noise, and has {len(samples)}")
    shares = weights / weights.sum()
    rows = samples * np.sqrt(shares)[:, None]
    if rows.shape[1] > len(rows):
        rows = np.asarray(np.linalg.qr(rows.T, mode="r")).T  # the same inner products, in fewer dimensions
    whole, folds, terms = rows.T @ rows, np.arange(len(rows)) % FOLDS, np.zeros(len(rows))
    for fold in range(FOLDS):
        held = rows[folds == fold]
        terms[folds == fold] = (held @ _top_direction(whole - held.T @ held)) ** 2
    value, low, high = _sum_with_ends(terms, shares)
    own, _, own_high = _sum_with_ends((rows @ _top_direction(whole)) ** 2, shares)
    low, high = max(0.0, low - distortion * float(np.trace(whole))), max(high, own_high)
    if own > MOST_OVERFIT * value:
        return Bracket(None, low, high, "the samples disagree on the noise's top direction")
    return Bracket(value, low, high)


def _top_direction(matrix: Array) -> Array:
    return eigh(matrix, subset_by_index=[len(matrix) - 1] * 2)[1][:, 0]


def _sum_with_ends(terms: Array, shares: Array) -> tuple[float, float, float]:
    """Returns a weighted mean and its interval, given each value times its share."""
    total = terms.sum()
    error = np.linalg.norm((terms - shares * total) / (1 - shares))
    low, high = interval(total, error, max(1, 1 / (shares**2).sum() - 1))
    return float(total), float(low), float(high)

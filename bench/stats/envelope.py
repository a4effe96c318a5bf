"""The lowest line that lies above some points."""

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
HALVINGS, ROUNDING = 80, 1e-15


@np.errstate(invalid="ignore", divide="ignore")
def lowest_line(x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    """Returns a, b ≥ 0 with a + b·x ≥ y and the least weighted sum of gaps, for x, y ≥ 0.

    Points lie along the last axis, and those that are not finite are left out. With none, both are NaN.
    The sum falls as b grows, for as long as a > 0 and the line touches a point beyond the mean x.
    """
    counts = np.isfinite(x) & np.isfinite(y)
    x, y, weights = np.where(counts, x, 0), np.where(counts, y, -np.inf), np.where(counts, weights, 0)
    centre = (weights * x).sum(axis=-1) / weights.sum(axis=-1)
    is_beyond = x > centre[..., None] * (1 + 1e-9)
    low, high = np.zeros_like(centre), np.where(is_beyond, y / x, 0).max(axis=-1)
    for _ in range(HALVINGS):
        slope = (low + high) / 2
        intercepts = y - slope[..., None] * x
        falls = np.where(is_beyond, intercepts, 0).max(axis=-1) > np.where(is_beyond, 0, intercepts).max(-1)
        low, high = np.where(falls, slope, low), np.where(falls, high, slope)
    slope = np.where(np.isnan(centre), np.nan, np.where(low > 0, high, 0))
    intercept = (y - slope[..., None] * x).max(axis=-1)
    return np.where(intercept <= ROUNDING * y.max(axis=-1), 0, intercept), slope

"""What it means that a finished seed has no value of a metric."""

import numpy as np
from numpy.typing import NDArray

from bench.metrics import TAIL_INDEX, Metric
from bench.results.estimates import Column


def values_of(name: str, column: Column) -> NDArray[np.float64]:
    """Returns a metric's column. Noise in which no heavy tail was found has an infinite index."""
    values = column(name)
    if name not in (TAIL_INDEX, f"{TAIL_INDEX}_high"):
        return values
    return np.where(np.isnan(values) & ~np.isnan(column(f"{TAIL_INDEX}_low")), np.inf, values)


def is_counted(metric: Metric, column: Column, finished: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Returns which seeds count in a statistic: all but those that finished without an optional value."""
    return ~(metric.optional & finished & np.isnan(values_of(metric.name, column)))

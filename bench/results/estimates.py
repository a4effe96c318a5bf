"""The intervals of stored estimates of the gradient norm, whichever estimator made them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.metrics import AVERAGE_NORM, LEAST_NORM
from bench.results.folder import DONE
from bench.stats.estimates import Array, Estimates
from bench.stats.intervals import interval

FIRST_ESTIMATORS_FREEDOM = 8  # its standard error rests on a few pairs of probes

Column = Callable[[str], Array]  # returns a number for each seed, NaN where the seed has none


def estimator_of(summary: dict[str, Any]) -> int | None:
    """Returns the estimator of an ended run's gradient norm, or None if it made no probes."""
    has_probes = summary["config"].get("probes", {}).get("strata") != 0 and summary["status"] in DONE
    is_exact = "output_sq_grad_norm" in summary["metrics"]  # a problem with known answers
    return summary.get("estimator", 1) if has_probes and not is_exact else None


def estimates_of(name: str, column: Column) -> Estimates | None:
    """Returns the seeds' estimates of a metric over their whole runs, or None if no seed's is uncertain."""
    if name not in (AVERAGE_NORM, LEAST_NORM):
        return None
    values, errors = column(name), np.nan_to_num(column(f"{name}_se"))
    low, high = column(f"{name}_low"), column(f"{name}_high")
    low, high = np.where(np.isnan(high), interval(values, errors, np.inf), (low, high))
    if (is_old := column("estimator") == 1).any():
        old_errors, old_low, old_high = _of_first_estimator(name, column)
        errors = np.where(is_old, old_errors, errors)
        low, high = np.where(is_old, old_low, low), np.where(is_old, old_high, high)
    if name == AVERAGE_NORM and (is_part := column("probed_from") > 2).any():
        # In the steps that were not covered, ‖∇f‖² lies between zero and about ‖g‖².
        share = np.nan_to_num((column("steps") - column("probed_from") + 1) / (column("steps") - 1))
        low = np.where(is_part, share * low, low)
        high = np.where(is_part, high + column("avg_sq_minibatch_grad_norm"), high)
    low, high = (np.where(np.isnan(values), np.nan, end) for end in (low, high))
    return Estimates(values, errors, low, high) if (low < high).any() else None


def _of_first_estimator(name: str, column: Column) -> tuple[Array, Array, Array]:
    """Returns a standard error and an interval for the runs that stored none, and may have missed a spike.

    A missed spike shows as a gap between the mean ‖g‖² of all steps and that of the probes.
    """
    average = column(AVERAGE_NORM)
    gap = column("avg_sq_minibatch_grad_norm") - average - column("noise_variance")
    errors = np.hypot(column(f"{AVERAGE_NORM}_se"), np.nan_to_num(gap) / 2)
    low, high = interval(average, errors, FIRST_ESTIMATORS_FREEDOM)
    if name == LEAST_NORM:  # all that is known is that the least is no more than the mean
        return np.zeros_like(low), np.zeros_like(low), high
    return errors, low, high

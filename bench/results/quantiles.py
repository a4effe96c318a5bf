"""High-probability quantiles over the seeds of each configuration."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.metrics import AVERAGE_NORM, USUAL_SCORES, Metric, Metrics, is_interval_end
from bench.results.estimates import Column, estimates_of
from bench.results.folder import DONE
from bench.results.optional import is_counted, values_of
from bench.stats import median, quantile
from bench.stats.estimates import Estimates, true_quantile

DELTAS = (0.5, 0.1, 0.05, 0.01)


def metric_quantiles(
    metric: Metric, values: Iterable[float], confidence: float = 0.95, estimates: Estimates | None = None
) -> list[dict[str, Any]]:
    """Returns a row for each δ, in the metric's bad direction. NaN is a diverged seed.

    `bound` is None with too few seeds; `value` and `bound` are infinite where they fall on a diverged seed.
    Both are order statistics. `median` is the usual one, by which rows are ranked.
    Given the values as `estimates`, they are those of the true value, and `at_most` is as in `TrueQuantile`.
    """
    oriented = metric.sign * np.fromiter(values, float)
    rows, middle = [], metric.sign * median(np.maximum(oriented, 0) if estimates else oriented)
    for delta in DELTAS:
        found = (
            true_quantile(estimates, delta, confidence)
            if estimates
            else quantile(oriented, delta, confidence)
        )
        rows.append(
            {
                "metric": metric.name,
                "delta": delta,
                "confidence": confidence,
                "value": metric.sign * found.value,
                "bound": None if found.bound is None else metric.sign * found.bound,
                "at_most": getattr(found, "at_most", None),
                "more_seeds_needed": max(0, found.seeds_needed - len(oriented)),
                "median": middle,
            }
        )
    return rows


def columns_of(seeds: pd.DataFrame) -> Column:
    return lambda name: seeds[name].to_numpy(float) if name in seeds else np.full(len(seeds), np.nan)


def seed_quantiles(
    metric: Metric, seeds: pd.DataFrame, finished: NDArray[np.bool_], confidence: float = 0.95
) -> list[dict[str, Any]]:
    """Returns `metric_quantiles` of the ended seeds that count, with their number as `seeds`."""
    if metric.optional:
        seeds = seeds[is_counted(metric, columns_of(seeds), finished)]
    column = columns_of(seeds)
    values, estimates = values_of(metric.name, column), estimates_of(metric.name, column)
    return [row | {"seeds": len(seeds)} for row in metric_quantiles(metric, values, confidence, estimates)]


def probe_noise(column: Column) -> dict[str, float | None]:
    """Returns the probes' share of the gradient norm's variance over seeds, and the error to ask for."""
    if found := estimates_of(AVERAGE_NORM, column):
        return {"probe_noise_share": found.noise_share, "tighter_probe_error": found.tighter_error}
    return {"probe_noise_share": None, "tighter_probe_error": None}


def quantile_rows(table: pd.DataFrame, declared: dict[str, Metrics]) -> list[dict[str, Any]]:
    """Returns a row for each configuration of a table, each metric that it has declared, and each δ.

    A diverged seed counts as the worst value. One that has not ended is counted as missing, and not scored.
    """
    rows = []
    for (task, optimizer, group), seeds in table.groupby(["task", "optimizer", "group"], sort=False):
        done = seeds[seeds["status"].isin(DONE)]
        if done.empty:
            continue
        finished = done["status"] == "finished"
        heading = {
            "task": task,
            "optimizer": optimizer,
            "group": group,
            "seeds": len(done),
            "diverged": int((~finished).sum()),
            "missing": len(seeds) - len(done),
            **probe_noise(columns_of(done[finished])),
        }
        # Where every seed diverged, the task's other runs tell which metrics it has.
        witnesses = done[finished] if finished.any() else table[table["task"] == task]
        metrics = USUAL_SCORES | declared.get(group, {})
        names = [name for name in metrics if not np.isnan(values_of(name, columns_of(witnesses))).all()]
        scored = done.reindex(columns=[*names, "steps", "estimator", "probed_from"]).astype(float)
        scored.loc[~finished] = np.nan
        for name in [name for name in names if not is_interval_end(name)] or ["test_loss"]:
            rows += [heading | row for row in seed_quantiles(metrics[name], scored, finished.to_numpy())]
    return rows

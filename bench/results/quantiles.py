"""High-probability quantiles over the seeds of each configuration."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from bench.metrics import USUAL_SCORES, Metric, Metrics
from bench.results.folder import DONE
from bench.stats import median, quantile

DELTAS = (0.5, 0.1, 0.05, 0.01)


def metric_quantiles(
    metric: Metric, values: Iterable[float], confidence: float = 0.95
) -> list[dict[str, Any]]:
    """Returns a row for each δ, in the metric's bad direction. NaN is a diverged seed.

    `bound` is None with too few seeds; `value` and `bound` are infinite where they fall on a diverged seed.
    Both are order statistics. `median` is the usual one, by which rows are ranked.
    """
    oriented = metric.sign * np.fromiter(values, float)
    rows, middle = [], metric.sign * median(oriented)
    for delta in DELTAS:
        found = quantile(oriented, delta=delta, confidence=confidence)
        rows.append(
            {
                "metric": metric.name,
                "delta": delta,
                "confidence": confidence,
                "value": metric.sign * found.value,
                "bound": None if found.bound is None else metric.sign * found.bound,
                "more_seeds_needed": max(0, found.seeds_needed - len(oriented)),
                "median": middle,
            }
        )
    return rows


def probe_noise_share(seeds: pd.DataFrame) -> float | None:
    """Returns how much of the variance of `avg_sq_grad_norm` between seeds is the probes' own noise."""
    measured = seeds.reindex(columns=["avg_sq_grad_norm", "avg_sq_grad_norm_se"]).astype(float).dropna()
    variance = measured["avg_sq_grad_norm"].var()
    if not variance > 0:
        return None
    return min(1.0, float((measured["avg_sq_grad_norm_se"] ** 2).mean() / variance))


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
            "probe_noise_share": probe_noise_share(done[finished]),
        }
        # Where every seed diverged, the task's other runs tell which metrics it has.
        witnesses = done[finished] if finished.any() else table[table["task"] == task]
        metrics = USUAL_SCORES | declared.get(group, {})
        names = [name for name in metrics if name in table and witnesses[name].notna().any()]
        for name in names or ["test_loss"]:
            values = done.reindex(columns=[name])[name].astype(float).where(finished)
            rows += [heading | row for row in metric_quantiles(metrics[name], values)]
    return rows

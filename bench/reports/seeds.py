"""A configuration's seeds, as columns of numbers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.metrics import Metric
from bench.results.estimates import estimates_of
from bench.results.folder import DONE, RAISED
from bench.results.optional import is_counted, values_of
from bench.results.table import TEXTS
from bench.stats import median, quantile, quantile_interval
from bench.stats.estimates import Estimates, TrueQuantile, true_quantile
from bench.stats.quantiles import nan_as_worst

RUN_COLUMNS = ("id", "batch_seeds")


def source_column(metric: str, name: str) -> str:
    """Returns the column that has one of `RUN_COLUMNS` for the run from which a seed has this metric."""
    return f"{name} of {metric}"


@dataclass(frozen=True)
class Seeds:
    """Some seeds of one configuration, in order: a view of the columns of the whole folder."""

    columns: dict[str, NDArray[Any]]
    rows: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.columns[name][self.rows] if name in self.columns else np.full(len(self), np.nan)

    def where(self, mask: NDArray[np.bool_]) -> Seeds:
        return Seeds(self.columns, self.rows[mask])

    def of_run_with(self, metric: str, name: str) -> NDArray[Any]:
        """Returns one of `RUN_COLUMNS` for each seed's run that measured the metric."""
        return self[column] if (column := source_column(metric, name)) in self.columns else self[name]

    def asked_for(self, metric: str) -> Seeds:
        """Leaves out the seeds that were never run with the measurement of this metric."""
        column = source_column(metric, "batch_seeds")
        return self.where(~np.isnan(self[column]) | ~self["done"]) if column in self.columns else self

    def having(self, metric: Metric) -> Seeds:
        """Leaves out the seeds that lack the metric for another reason than that they diverged."""
        asked = self.asked_for(metric.name)
        return asked.where(is_counted(metric, asked.__getitem__, asked["finished"]))

    def values(self, name: str) -> NDArray[np.float64]:
        return values_of(name, self.__getitem__)

    @cached_property
    def done(self) -> Seeds:
        return self.where(self["done"])

    @cached_property
    def finished(self) -> Seeds:
        return self.where(self["finished"])

    @property
    def diverged(self) -> int:
        return len(self.done) - len(self.finished)

    @property
    def hardware(self) -> set[str]:
        """What the finished ones were timed on. A seed costs less in a larger batch of seeds."""
        kinds = set(zip(self.finished["hardware"], self.finished["batch_seeds"], strict=True))
        return {
            name + f", {size:.0f} seeds at once" * bool(size > 1)
            for name, size in kinds
            if isinstance(name, str)
        }

    @property
    def plans(self) -> set[str]:
        """The fast paths on which the finished ones were timed."""
        return {plan for plan in set(self.finished["plan"]) if isinstance(plan, str)}

    @property
    def causes(self) -> list[str]:
        """Why seeds did not finish, for each that says so."""
        return [cause for cause in self.where(~self["finished"])["cause"] if isinstance(cause, str)]

    @property
    def exceptions(self) -> list[str]:
        """The cause of each seed on which the optimizer raised."""
        return [cause for cause in self.causes if cause.startswith(RAISED)]

    def measured(self, name: str) -> bool:
        return not np.isnan(self.finished.values(name)).all()

    def oriented(self, metric: Metric) -> NDArray[np.float64]:
        """A value for each seed that has ended. Larger is worse, and a diverged seed is inf."""
        values = nan_as_worst(metric.sign * self._of_ended(metric.name))
        return np.maximum(values, 0) if self.estimates(metric) else values

    def _of_ended(self, name: str) -> NDArray[np.float64]:
        return np.where(self.done["finished"], self.done.values(name), np.nan)

    def estimates(self, metric: Metric) -> Estimates | None:
        """The ended seeds' values with their intervals, if probes estimated them."""
        return estimates_of(metric.name, self._of_ended)

    def ends(self, metric: Metric) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The best and the worst that each of `oriented` may truly be."""
        if found := self.estimates(metric):
            return nan_as_worst(found.low), nan_as_worst(found.high)
        return (values := self.oriented(metric)), values

    def quantile(self, metric: Metric, delta: float) -> TrueQuantile:
        """The usual median or a tail's order statistic, of the true values. Larger is worse."""
        values = self.oriented(metric)
        if estimates := self.estimates(metric):
            found = true_quantile(estimates, delta)
        else:
            found = TrueQuantile(**vars(quantile(values, delta)), at_most=None)
        return replace(found, value=median(values)) if delta == 0.5 else found

    def median_interval(self, metric: Metric) -> list[float] | None:
        """The 95% interval of the true median, in the metric's own sign."""
        best, worst = map(quantile_interval, self.ends(metric))
        return sorted([metric.sign * best[0], metric.sign * worst[1]]) if best and worst else None

    def median(self, metric: Metric) -> float:
        """The usual median, in the metric's own sign; NaN if no seed has ended."""
        return metric.sign * median(self.oriented(metric))


def as_columns(seeds: pd.DataFrame) -> dict[str, NDArray[Any]]:
    columns = {name: seeds[name].to_numpy(object if name in TEXTS else float) for name in seeds}
    return columns | {
        "seed": seeds["seed"].to_numpy(np.int64),
        "done": seeds["status"].isin(DONE).to_numpy(),
        "finished": (seeds["status"] == "finished").to_numpy(),
    }

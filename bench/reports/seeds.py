"""A configuration's seeds, as columns of numbers."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.metrics import Metric
from bench.results.folder import DONE, RAISED
from bench.results.table import TEXTS
from bench.stats import median
from bench.stats.quantiles import nan_as_worst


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
        return not np.isnan(self.finished[name]).all()

    def oriented(self, metric: Metric) -> NDArray[np.float64]:
        """A value for each seed that has ended. Larger is worse, and a diverged seed is inf."""
        return nan_as_worst(np.where(self.done["finished"], metric.sign * self.done[metric.name], np.nan))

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

"""What a metric is called, which way is better, and how it is shown.

Whoever reports a metric declares it, and the run's folder stores the declaration. Tables, quantiles, figures
and W&B follow what is stored.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from functools import lru_cache
from typing import Any


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    format: str = ".4g"
    larger_is_worse: bool = True
    headline: bool = False  # shown in the terminal's short tables

    @property
    def sign(self) -> int:
        """The factor that makes larger worse."""
        return 1 if self.larger_is_worse else -1

    def show(self, value: float | None) -> str:
        return "–" if value is None or math.isnan(value) else format(value, self.format)


Metrics = dict[str, Metric]  # by name, in the order in which tables show them


def by_name(metrics: Iterable[Metric]) -> Metrics:
    return {metric.name: metric for metric in metrics}


def to_stored(metrics: Metrics) -> dict[str, list[Any]]:
    """Returns the declarations as a run's metrics.json holds them."""
    return {name: [*astuple(metric)[1:]] for name, metric in metrics.items()}


@lru_cache(maxsize=256)
def from_stored(content: bytes) -> Metrics:
    """Parses a metrics.json. Equal files share one result, which must not be changed."""
    return {name: Metric(name, *fields) for name, fields in json.loads(content).items()}


def on_both_splits(score: Metric) -> list[Metric]:
    """Returns a task's score as two metrics: on validation data, and on test data."""
    return [
        replace(score, name=f"val_{score.name}", label=f"validation {score.label}", headline=False),
        replace(score, name=f"test_{score.name}", label=f"test {score.label}"),
    ]


USUAL_SCORES = by_name(  # which any task may report without declaring them
    [
        Metric("train_loss", "training loss"),
        *on_both_splits(Metric("loss", "loss")),
        *on_both_splits(Metric("perplexity", "perplexity", ".5g", headline=True)),
        *on_both_splits(Metric("accuracy", "accuracy", ".2%", larger_is_worse=False, headline=True)),
    ]
)


def score_name(reported: set[str], objective: str) -> str:
    """Returns the test score that ranks the runs of a task."""
    twin = objective.replace("val_", "test_", 1)
    if twin not in USUAL_SCORES:
        return twin
    return next(
        (name for name in ("test_perplexity", "test_accuracy") if name in {*reported, twin}), "test_loss"
    )

"""What a metric is called, which way is better, and how it is shown.

Whoever reports a metric declares it, and the run's folder stores the declaration. Tables, quantiles, figures
and W&B follow what is stored.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import astuple, dataclass, replace
from decimal import ROUND_CEILING, Context
from functools import lru_cache
from typing import Any

AVERAGE_NORM, LEAST_NORM = "avg_sq_grad_norm", "min_sq_grad_norm"
TAIL_INDEX = "noise_tail_index"
MORE_PROBES = "probes.strata and probes.draws raised, to 16 or more each"  # for a sample that is too small
ESTIMATOR = 2  # of the gradient norm, as a summary records it. It is no part of a run's id
INTERVAL_PARTS = {"_se": "standard error", "_low": "lower end", "_high": "upper end"}


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    format: str = ".4g"
    larger_is_worse: bool = True
    headline: bool = False  # shown in the terminal's short tables
    optional: bool = False  # whether a finished seed may have no value. It is then left out, not the worst

    @property
    def sign(self) -> int:
        """The factor that makes larger worse."""
        return 1 if self.larger_is_worse else -1

    def show(self, value: float | None) -> str:
        return "–" if value is None or math.isnan(value) else format(value, self.format)

    def show_below(self, upper_end: float) -> str:
        """Shows a value of which only an upper end is known, rounded up to two digits."""
        if math.isfinite(upper_end):
            upper_end = float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(f"{upper_end:.12g}"))
        return f"< {upper_end:g}"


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


def with_interval(estimated: Metric) -> list[Metric]:
    """Returns an estimated metric, followed by its standard error and the ends of its 95% interval."""
    parts = (
        Metric(
            estimated.name + end, f"{estimated.label}, {label}", ".2g" if end == "_se" else estimated.format
        )
        for end, label in INTERVAL_PARTS.items()
    )
    return [estimated, *parts]


def with_ends(estimated: Metric) -> list[Metric]:
    """Returns a metric that a small sample may not tell, followed by the ends of its 95% interval."""
    estimated = replace(estimated, optional=True)
    ends = {end: label for end, label in INTERVAL_PARTS.items() if end != "_se"}
    named = ((estimated.name + end, f"{estimated.label}, {label}") for end, label in ends.items())
    return [estimated, *(replace(estimated, name=name, label=label) for name, label in named)]


def is_interval_end(name: str) -> bool:
    return name.removesuffix("_low").removesuffix("_high") in {AVERAGE_NORM, LEAST_NORM} - {name}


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

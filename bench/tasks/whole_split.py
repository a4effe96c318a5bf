"""Scores that are no mean over batches, such as F1: the `torchmetrics` objects that a task holds.

Nothing here imports `torchmetrics`. A task that has such an object has done so.
"""

import math
import sys
from collections.abc import Container
from typing import Any

from torch import Tensor, nn

from bench.errors import InputError

MARK = "adabench_metric"  # an attribute of the value that calling a metric on a batch returns


def is_metric(value: Any) -> bool:
    library = sys.modules.get("torchmetrics")
    return library is not None and isinstance(value, library.Metric | library.MetricCollection)


def metric_behind(score: Any) -> nn.Module | None:
    """Returns the metric that a value of `Task.scores` is, or whose value on one batch it is."""
    return score if is_metric(score) else getattr(score, MARK, None)


def holds_metrics(task: nn.Module) -> bool:
    return any(map(is_metric, task.modules()))


class WholeSplit:
    """Empties a task's metrics for one split, and computes them at its end.

    It changes them, so make it within `untouched`. They do not talk to other ranks.
    """

    def __init__(self, task: nn.Module, declared: Container[str]) -> None:
        """`declared` are the names of the scores that the task may report."""
        self._task, self._declared = type(task).__name__, declared
        self._held: dict[str, Any] = {path: each for path, each in task.named_modules() if is_metric(each)}
        self._returned: dict[str, nn.Module] = {}
        self.warnings: list[str] = []
        for metric in self._held.values():
            metric.reset()
            metric.distributed_available_fn = lambda: False
        self._hooks = [metric.register_forward_hook(_mark) for metric in self._held.values()]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def without_metrics(self, sums: dict[str, Any]) -> dict[str, Tensor]:
        """Returns the plain sums of a batch, and notes which of its scores are metrics."""
        for name, metric in ((name, value) for name, value in sums.items() if is_metric(value)):
            if not any(metric is each for each in self._held.values()):
                raise InputError(
                    f"{self._task}.scores returns '{name}' as a torchmetrics object that the task does not "
                    "hold. Make it once in __init__, as an attribute or in an nn.ModuleDict."
                )
            self._returned[name] = metric
        return {name: value for name, value in sums.items() if name not in self._returned}

    def scores(self, means: dict[str, float]) -> dict[str, float]:
        """Returns the metrics' values on the split, given the means of the task's other scores."""
        found: dict[str, float] = {}
        for name, metric in self._returned.items():
            if not _was_updated(metric):
                raise InputError(f"{self._task}.scores returns '{name}' empty. Call its update(...) first.")
            found |= self._numbers(_values(name, metric))
        for path, metric in self._not_returned().items():
            values = _values(path.rpartition(".")[2], metric)
            named = {name: values[name] for name in values if name in self._declared and name not in found}
            for name, value in self._numbers(named).items():
                if name not in means:
                    found[name] = value
                elif abs(means[name] - value) > 1e-5 * abs(value) and math.isfinite(value):
                    raise InputError(
                        f"{self._task}.scores returns '{name}' as a plain number, whose mean over batches is "
                        f"{means[name]:.4g}, while self.{path} is {value:.4g} on the whole split. Return the "
                        "torchmetrics object itself."
                    )
            if not named and means.keys() - {"loss", "accuracy"}:
                self.warnings.append(
                    f"{self._task}.scores updates self.{path} and does not return it. A score made from it "
                    "is a mean over batches, and not its value on the whole split. Return the object."
                )
        return found

    def _not_returned(self) -> dict[str, Any]:
        """Returns the updated metrics of which no part is a score, but for those inside another."""
        returned = {id(part) for each in self._returned.values() for part in each.modules()}
        return {
            path: metric
            for path, metric in self._held.items()
            if not any(path.startswith(f"{outer}.") for outer in self._held)
            and _was_updated(metric)
            and returned.isdisjoint(map(id, metric.modules()))
        }

    def _numbers(self, values: dict[str, Any]) -> dict[str, float]:
        for name, value in values.items():
            if not (isinstance(value, int | float) or (isinstance(value, Tensor) and value.numel() == 1)):
                raise InputError(
                    f"{self._task}'s score '{name}' is not one number. Have its metric average over the "
                    'classes, as with average="macro".'
                )
        return {name: float(value) for name, value in values.items()}


def _mark(metric: nn.Module, _arguments: Any, output: Any) -> None:
    """Marks a metric's value on a batch. One that gives several values stands behind each of them."""
    for value in output.values() if isinstance(output, dict) else [output]:
        if isinstance(value, Tensor) and not (isinstance(output, dict) and hasattr(value, MARK)):
            setattr(value, MARK, metric)


def _was_updated(metric: nn.Module) -> bool:
    return any(getattr(part, "update_called", False) for part in metric.modules())


def _values(name: str, metric: Any) -> dict[str, Any]:
    """Returns what a metric computes, under its own names if it has several values."""
    computed = metric.compute()
    return computed if isinstance(computed, dict) else {name: computed}

"""Scores that are no mean over batches, such as F1: the `torchmetrics` objects that a task holds.

Nothing here imports `torchmetrics`. A task that has such an object has done so.
"""

import copy
import functools
import math
import sys
from collections import Counter
from collections.abc import Callable, Container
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

    A task may also make a number from a metric's value, as `100 * self.f1(p, y)` does. That needs a second
    pass over the split, in which each metric that was read gives its value on the whole of it.

    It changes the metrics, so make it within `untouched`. They do not talk to other ranks.
    """

    def __init__(self, task: nn.Module, declared: Container[str]) -> None:
        """`declared` are the names of the scores that the task may report."""
        self._task, self._declared = type(task).__name__, declared
        self._held: dict[str, Any] = {path: each for path, each in task.named_modules() if is_metric(each)}
        self._returned: dict[str, nn.Module] = {}
        self._simple = {path: each for path, each in self._held.items() if _is_simple(each)}
        self._computes = {path: metric.compute for path, metric in self._simple.items()}
        self._read: dict[str, Any] = {}  # each metric's value, if the present batch asked for it
        self._reads = Counter[str]()  # the batches that did
        self._whole: dict[str, Any] = {}  # what they give in the second pass
        self.warnings: list[str] = []
        for metric in self._held.values():
            metric.reset()
            metric.distributed_available_fn = lambda: False
        for path, metric in self._simple.items():  # calling a metric goes through its `compute` too
            metric.compute = functools.partial(self._compute, path)
        self._hooks = [metric.register_forward_hook(_mark) for metric in self._held.values()]

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()
        for path, metric in self._simple.items():
            metric.compute = self._computes[path]

    def _compute(self, path: str) -> Any:
        if path in self._whole:
            return copy.deepcopy(self._whole[path])
        value = self._computes[path]()
        if repr(self._read.setdefault(path, value)) != repr(value):
            raise InputError(
                f"{self._task}.scores takes two values from self.{path} on one batch, which the whole split "
                "would pool. Hold an object for each score, or call its update(...) and return it."
            )
        return value

    def without_metrics(self, sums: dict[str, Any]) -> dict[str, Tensor]:
        """Returns the plain sums of a batch, and notes which of its scores are metrics."""
        self._reads.update(self._read.keys())
        self._read.clear()
        for name, metric in ((name, value) for name, value in sums.items() if is_metric(value)):
            if not _simple_parts(metric) <= set(map(id, self._simple.values())):
                raise InputError(
                    f"{self._task}.scores returns '{name}' as a torchmetrics object that the task does not "
                    "hold. Make it once in __init__, as an attribute or in an nn.ModuleDict."
                )
            self._returned[name] = metric
        return {name: value for name, value in sums.items() if name not in self._returned}

    def scores(self, means_of_a_pass: Callable[[], dict[str, float]]) -> dict[str, float]:
        """Returns all scores of the split, given a function that goes through it for the plain ones."""
        means = means_of_a_pass()
        found = self._of_metrics(means)
        for path in (path for path, reads in self._reads.items() if self._simple[path].update_count < reads):
            raise InputError(
                f"{self._task}.scores reads self.{path} without keeping the earlier batches in it. Update it "
                "on each batch, and leave out reset(): the run does that."
            )
        if self._reads and (plain := means.keys() - {"loss"}):
            self._whole = {path: self._computes[path]() for path in self._reads}
            again = means_of_a_pass()
            means |= {name: again[name] for name in plain}
        return means | found

    def _of_metrics(self, means: dict[str, float]) -> dict[str, float]:
        """Returns the metrics' values on the split, given the means of the task's other scores."""
        found: dict[str, float] = {}
        read = {id(self._simple[path]) for path in self._reads}
        for name, metric in self._returned.items():
            if not _was_updated(metric):
                raise InputError(f"{self._task}.scores returns '{name}' empty. Call its update(...) first.")
            found |= self._numbers(_values(name, metric))
        for path, metric in self._not_returned().items():
            values = _values(path.rpartition(".")[2], metric)
            named = {name: values[name] for name in values if name in self._declared and name not in found}
            was_read = not read.isdisjoint(_simple_parts(metric))
            for name, value in self._numbers(named).items():
                if name not in means:
                    found[name] = value
                elif not was_read and abs(means[name] - value) > 1e-5 * abs(value) and math.isfinite(value):
                    raise InputError(
                        f"{self._task}.scores returns '{name}' as a plain number, whose mean over batches is "
                        f"{means[name]:.4g}, while self.{path} is {value:.4g} on the whole split. Return the "
                        "torchmetrics object itself."
                    )
            if not (named or was_read) and means.keys() - {"loss", "accuracy"}:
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


def _is_simple(part: nn.Module) -> bool:
    """Returns whether it is a metric that keeps a state itself, and no collection, wrapper or formula."""
    return is_metric(part) and sum(map(is_metric, part.modules())) == 1


def _simple_parts(metric: nn.Module) -> set[int]:
    return {id(part) for part in metric.modules() if _is_simple(part)}


def _was_updated(metric: nn.Module) -> bool:
    return any(getattr(part, "update_called", False) for part in metric.modules())


def _values(name: str, metric: Any) -> dict[str, Any]:
    """Returns what a metric computes, under its own names if it has several values."""
    computed = metric.compute()
    return computed if isinstance(computed, dict) else {name: computed}

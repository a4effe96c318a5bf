"""The diagnostics of a neural run's task and optimizer, over all ranks."""

import statistics
from collections.abc import Callable, Container
from typing import Any

from bench.results.diagnostics import PREFIX
from bench.seeding import seed_globals
from bench.training.diagnostics import Checker, leaving_no_trace, read
from bench.training.parts import RunParts
from datamodules.streams import stream
from optimizers.diagnostics import diagnosing, diagnostics_of, has_diagnostics, optimizer_diagnostics


class NeuralDiagnostics:
    """Reads them for the history. It is false if neither the task nor the optimizer has any."""

    def __init__(self, parts: RunParts, declared: Container[str]) -> None:
        self._parts, self._declared, self.checker = parts, declared, Checker(warns=parts.ranks.leads)
        self._sources: dict[str, Callable[[], dict[Any, Any]]] = {}
        if has_diagnostics(parts.task):
            self._sources["task"] = lambda: diagnostics_of(parts.task)
        if diagnosing(parts.optimizer):
            self._sources["optimizer"] = lambda: optimizer_diagnostics(diagnosing(parts.optimizer))

    def __bool__(self) -> bool:
        return bool(self._sources)

    def history(self, t: int) -> dict[str, float]:
        """Returns their keys of the history after step t, as means over the ranks. All ranks call this."""
        parts = self._parts
        roots = {owner: getattr(parts, owner) for owner in self._sources}
        with parts.hooks.suspended(), leaving_no_trace(roots, parts.task.parameters(), parts.device):
            seed_globals(stream(parts.data.seed, "diagnostics", t, parts.ranks.rank), parts.device)
            readings = parts.ranks.gather(read(self._sources, self._declared))
        by_name: dict[str, list[float]] = {}
        for reading in readings:
            self.checker.check(t, reading)
            for name, value in reading.values.items():
                by_name.setdefault(name, []).append(value)
        return {PREFIX + name: statistics.mean(values) for name, values in by_name.items()}

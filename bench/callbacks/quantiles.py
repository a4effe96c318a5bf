"""High-probability quantiles over seeds, for anyone's `Trainer`."""

import math
import re
from typing import Any

from lightning import Callback, LightningModule, Trainer

from bench.callbacks.adapter import MeasurementCallback
from bench.measures.measurements import declared_metrics
from bench.metrics import Metric, Metrics, is_interval_end

ACCURACY = re.compile(r"accuracy|(?<![a-z])acc(?![a-z])", re.IGNORECASE)


class SeedQuantiles(Callback):
    """Give one instance to the `Trainer` of every seed; `metrics` then has the quantiles over them.

    At the end of each fit it takes the logged metrics in `names`, and those of the measurements' callbacks.
    Larger is worse, except for accuracies and the names in `larger_is_better`. A fit whose training loss was
    not finite at its end has diverged, and counts as the worst value of every metric. One that stopped
    before a measurement was complete is left out of that measurement.
    """

    def __init__(self, *names: str, larger_is_better: tuple[str, ...] = (), confidence: float = 0.95) -> None:
        self.names = (*names, *larger_is_better)
        self.larger_is_better = larger_is_better
        self.confidence = confidence
        self.seeds: list[dict[str, float]] = []
        self._diverged: list[bool] = []
        self._declared: Metrics = {}
        self._last_loss: Any = None

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Any) -> None:
        self._last_loss = loss.detach()

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        absent = [name for name in self.names if name not in trainer.callback_metrics]
        if absent:
            raise ValueError(
                f"SeedQuantiles needs '{absent[0]}', which was not logged. Log it with self.log."
            )
        values = {name: float(trainer.callback_metrics[name]) for name in self.names}
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, MeasurementCallback):
                self._declared |= declared_metrics(callback.kinds, {})
                values |= {name: value for name, value in callback.metrics.items() if name in self._declared}
        diverged = self._last_loss is not None and not self._last_loss.isfinite()
        self.seeds.append(dict.fromkeys(values, math.nan) if diverged else values)
        self._diverged.append(diverged)

    @property
    def metrics(self) -> dict[str, dict[float, dict[str, Any]]]:
        """By metric and δ: `value`, `bound` (None with too few seeds), `at_most` and `more_seeds_needed`."""
        import numpy as np
        import pandas as pd

        from bench.results.quantiles import seed_quantiles

        found, seeds, diverged = {}, pd.DataFrame(self.seeds), np.array(self._diverged, dtype=bool)
        for name in dict.fromkeys(name for seed in self.seeds for name in seed):
            is_better = name in self.larger_is_better or ACCURACY.search(name)
            metric = self._declared.get(name) or Metric(name, name, larger_is_worse=not is_better)
            counted = np.array([metric.optional or name in seed for seed in self.seeds]) | diverged
            if not is_interval_end(name):
                rows = seed_quantiles(metric, seeds[counted], ~diverged[counted], self.confidence)
                found[name] = {row["delta"]: row for row in rows}
        return found

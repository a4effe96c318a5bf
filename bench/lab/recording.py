"""A chunk's curves on its way, and its metrics at the end."""

import math
from typing import Any

import torch
from torch import Tensor

from bench.lab.chunk import Chunk, squared_norms
from bench.lab.diagnostics import SeedDiagnostics
from bench.measures.growth import is_recorded
from bench.results.diagnostics import diagnostic_names
from bench.schedules import is_spaced

CURVE_POINTS = 25  # evenly spaced, besides the log-spaced ones
EVALUATIONS = "gradient_evaluations"  # a curve for the summary, and not for the history

Curves = dict[str, dict[int, Tensor]]  # for each key of the history and each step, a value a seed


class Recording:
    def __init__(self, chunk: Chunk) -> None:
        self.chunk, self.experiment = chunk, chunk.experiment
        self.curves: Curves = {}
        self.lrs: dict[int, float] = {}
        self._has_survivors = True
        self._diagnostics = SeedDiagnostics(chunk)

    @property
    def is_over(self) -> bool:
        return self.chunk.t == self.experiment.steps or not self._has_survivors

    def step(self) -> bool:
        """Takes a step, and says whether the seeds were evaluated after it."""
        self.chunk.step()
        t, steps = self.chunk.t, self.experiment.steps
        for key, values in self.chunk.measurements.probed.pop(t, {}).items():
            self._note(key, values)
        if is_recorded(t) or is_spaced(t, steps, CURVE_POINTS):
            self._record()
        if evaluates := is_spaced(t, steps, self.experiment.evaluations):
            point = self.chunk.stepper.scored()
            value = self.chunk.value(point)
            self.chunk.iterate.offer(self.chunk.taken, point, value)
            self._note("val_loss", value)
            self._note(EVALUATIONS, (self.chunk.taken + self.chunk.stepper.repeats).double())
        return evaluates

    def _record(self) -> None:
        chunk = self.chunk
        self._note("train_loss", chunk.value(chunk.x))
        is_last = chunk.t == self.experiment.steps
        for key, values in chunk.measurements.history(chunk.t, is_curve_point=True, is_last=is_last).items():
            self._note(key, values)
        for key, values in self._diagnostics.history().items() if self._diagnostics else ():
            self._note(key, values)
        if chunk.stepper.lr is not None:
            self.lrs[chunk.t] = chunk.stepper.lr
        self._has_survivors = bool(chunk.alive.any())

    def _note(self, key: str, values: Tensor | float) -> None:
        alive = self.chunk.alive
        tensor = values if isinstance(values, Tensor) else alive.new_tensor(values, dtype=torch.float64)
        self.curves.setdefault(key, {})[self.chunk.t] = tensor.where(alive, math.nan).cpu()

    def columns(self) -> dict[str, Tensor]:
        """Returns for each seed whether it `finished`, its `steps`, and its metrics or else NaN."""
        chunk, steps = self.chunk, self.experiment.steps
        point = chunk.iterate.point(steps)
        metrics = dict.fromkeys(("train_loss", "val_loss", "test_loss"), chunk.value(point))
        metrics["output_sq_grad_norm"] = squared_norms(chunk.problem.gradient(point))
        chunk.measurements.finish()
        chunk.measurements.at_scored_iterate(point)
        for name, values in chunk.measurements.results(steps).items():
            metrics[name] = torch.as_tensor(values, dtype=torch.float64)
        alive = chunk.alive.cpu()
        found = {name: values.cpu().double().where(alive, math.nan) for name, values in metrics.items()}
        return found | {
            "finished": alive,
            "steps": chunk.taken.cpu(),
            "iterate_step": chunk.iterate.taken.cpu(),
        }

    def state_dict(self) -> dict[str, Any]:
        return {"chunk": self.chunk.state_dict(), "curves": self.curves, "lrs": self.lrs}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.chunk.load_state_dict(state["chunk"])
        self.curves, self.lrs = state["curves"], state["lrs"]
        self._diagnostics.checker.names = diagnostic_names([self.curves]) or None

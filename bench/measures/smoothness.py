"""Smoothness along the path, ‖∇f(x_{t+1}) − ∇f(x_t)‖ / ‖x_{t+1} − x_t‖, and the gap f(x₁) − inf f."""

import math
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.errors import RunWarning
from bench.measures.growth import is_recorded
from bench.measures.measurement import Measurement, Move, Subject, Values
from bench.metrics import Metric, with_ends
from bench.probes.estimate import Key, Reading
from bench.probes.prober import Probe
from bench.probes.readings import Draws
from bench.probes.vectors import RESOLVED, flat, norm
from bench.schedules import is_spaced
from bench.snapshots import load_snapshot, restoring, snapshot
from bench.stats.envelope import lowest_line
from bench.stats.intervals import interval, mean_with_ends

EVEN_PROBES = 100  # on a problem with known answers, besides the log-spaced ones
SCORING_DRAWS, FIRST_LOSS_DRAWS = 6, 16  # at the least
MOST_OVERREAD = 1.5  # times its fresh score, beyond which the largest reading is mostly noise

UNMOVED = "There is no smoothness: no probed step moved the weights by more than rounding. Take longer steps."


class Smoothness(Measurement):
    """Compares the gradients at x_t and x_{t+1}, on the same minibatches and masks, at each probed step."""

    metrics = (
        *with_ends(Metric("smoothness", "largest smoothness on the path")),
        Metric("smoothness_l0", "smoothness, L₀", optional=True),
        Metric("smoothness_l1", "smoothness, L₁", optional=True),
        *with_ends(Metric("initial_gap", "initial gap")),
    )
    traceable = True
    transient = ("_at_point", "_changes")

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        subject.require_landscape(self)
        self.points: list[tuple[Any, Any, float]] = []  # ‖∇f‖, the smoothness, and the steps it stands for
        self.largest: dict[str, Any] = {}  # the largest noisy `reading`, and its points or its `score`
        self.exact_largest = -math.inf
        self.gap: Values = {}
        self.last = 0  # the latest step of `points`, on a problem with known answers
        self._at_point, self._changes = Draws(), Draws()

    def before_step(self, t: int) -> None:
        if t == 1 and self.subject.lower_bound is not None and not self.gap:
            ends = (value - self.subject.lower_bound for value in self._first_value())
            self.gap = dict(zip(("initial_gap", "initial_gap_low", "initial_gap_high"), ends, strict=True))

    def _first_value(self) -> tuple[Any, Any, Any]:
        """Returns f(x₁), and the ends of its interval."""
        if problem := self.subject.problem:
            return (problem.value(self.subject.weights["x"]).double(),) * 3
        prober = self.subject.probes
        with prober.probing():
            if prober.landscape.has_all_examples and prober.has_exact_gradient():
                return (prober.landscape.value(None),) * 3
            return mean_with_ends(
                [prober.landscape.value([key]) for key in self._keys("first loss", FIRST_LOSS_DRAWS)]
            )

    def _keys(self, purpose: str, fewest: int) -> list[Key]:
        draws = max(fewest, self.subject.probes.survey.budget.minibatches // 8)
        return [(purpose, index) for index in range(draws)]

    def on_move(self, t: int, move: Move) -> Values | None:
        if not (is_recorded(t) or is_spaced(t, self.subject.steps, EVEN_PROBES)):
            return None
        later = move.problem.gradient(move.end)
        vectors = later - move.true_gradient, move.end - move.start, move.true_gradient, move.start
        lengths = [vector.double().norm(dim=1) for vector in vectors]
        value = (lengths[0] / lengths[1]).where(_is_resolved(lengths, move.start.dtype), math.nan)
        self.points.append((lengths[2].cpu(), value.cpu(), t - self.last))
        self.last = t
        return _row(value, lengths[2]) if value.isfinite().any() else None

    def on_draw(self, t: int, key: Key, gradient: list[Tensor]) -> None:
        landscape = self.subject.probes.landscape
        here = flat(gradient) if landscape.draws_in_full_precision else landscape.gradient([key])
        with landscape.returning():
            landscape.move_to(self.subject.probes.next_point())
            change = landscape.gradient([key]).sub_(here)
        if math.isfinite(norm(change)):
            self._at_point.add([here])
            self._changes.add([change])

    def on_probe(self, t: int, probes: list[Probe]) -> Values | None:
        prober, landscape = self.subject.probes, self.subject.probes.landscape
        gradient, change = self._readings(t)
        if not (gradient and change):
            return None
        start, end = landscape.point(), prober.next_point()
        lengths = _root(change.sq_norm), norm(end - start), _root(gradient.sq_norm), norm(start)
        lengths = prober.model.trainer.strategy.broadcast(lengths)
        if not _is_resolved(lengths, start.dtype):
            return None
        value = lengths[0] / lengths[1]
        self.points.append((lengths[2], value, 1 / probes[0].chance))
        if not change.draws:
            self.exact_largest = max(self.exact_largest, value)
        elif value > self.largest.get("reading", -math.inf):
            self.largest = {"reading": value, "length": lengths[1], "start": snapshot(prober.model)}
            with landscape.returning():
                landscape.move_to(end)
                self.largest["end"] = snapshot(prober.model)
        return _row(value, lengths[2])

    def _readings(self, t: int) -> tuple[Reading | None, Reading | None]:
        """Returns the squared norms of ∇f(x_t) and of its change over the step."""
        prober, landscape = self.subject.probes, self.subject.probes.landscape
        drawn = self._at_point.reading(), self._changes.reading()
        self._at_point, self._changes = Draws(), Draws()
        if prober.visit_gradient is None:
            return drawn
        # The prober's own exact gradient may have used TF32.
        here = flat(prober.visit_gradient) if prober.latest.is_cpu else landscape.true_gradient(t)
        with landscape.returning():
            landscape.move_to(prober.next_point())
            later = landscape.true_gradient(t)
        if here is None or later is None:
            return None, None
        return Reading(norm(here) ** 2, 0.0, None, 0), Reading(norm(later - here) ** 2, 0.0, None, 0)

    def finish(self) -> None:
        """Scores the step that read highest on fresh draws, since the largest of noisy values reads high."""
        if "start" not in self.largest:
            return
        model, landscape, changes = self.subject.probes.model, self.subject.probes.landscape, Draws()
        with restoring(model):
            start, end = self.largest.pop("start"), self.largest.pop("end")
            for key in self._keys("smoothness", SCORING_DRAWS):
                load_snapshot(model, start)
                here = landscape.gradient([key])
                load_snapshot(model, end)
                if math.isfinite(norm(change := landscape.gradient([key]).sub_(here))):
                    changes.add([change])
        if (found := changes.reading()) and found.variance is not None:
            error = math.sqrt(max(found.variance, found.least_variance))
            squares = found.sq_norm, *interval(found.sq_norm, error, found.draws - 1)
            self.largest["score"] = tuple(_root(square) / self.largest["length"] for square in squares)

    def results(self, t: int) -> Values:
        return self._conclusions()[0]

    def details(self, t: int) -> dict[str, Any]:
        return {"warnings": self._conclusions()[1]}

    def _conclusions(self) -> tuple[Values, list[str]]:
        """Returns the metrics, and why any is missing."""
        if self.subject.seeds:
            norms, values, weights = (np.stack(column, axis=-1) for column in zip(*self.points, strict=True))
            largest = np.fmax.reduce(values, axis=-1)
            if (np.isnan(largest) & np.isfinite(norms[:, -1])).any():  # a batch's summary has no details
                warnings.warn(UNMOVED, RunWarning, stacklevel=1)
            return self.gap | _largest([largest] * 3) | _line(norms, values, weights), []
        found, lines = dict(self.gap), []
        if found and not found["initial_gap_high"] >= 0:
            found, lines = {}, ["There is no initial_gap: the first loss is not above lower_bound. Lower it."]
        if not self.points:
            return found, [*lines, UNMOVED]
        if self.largest and "score" not in self.largest:
            return found, [*lines, "There is no smoothness: its step has no score from finite draws."]
        scores = [max(self.exact_largest, each) for each in self.largest.get("score", [-math.inf] * 3)]
        found |= _largest(scores)
        if scores[1] == 0 < scores[2]:
            del found["smoothness"]
            lines.append("smoothness has only an interval: it cannot be told from zero. Raise probes.strata.")
        if self.largest.get("reading", 0) > MOST_OVERREAD * found.get("smoothness", 0):
            reason = "noise sets the largest of the probes' values. Raise probes.draws"
            return found, [*lines, f"There is no smoothness_l0 or smoothness_l1: {reason}."]
        return found | _line(*map(np.array, zip(*self.points, strict=True))), lines


def _is_resolved(lengths: Sequence[Any], dtype: torch.dtype) -> Any:
    """Returns whether a step and the gradient's change over it stand clear of rounding, given the norms."""
    (change, step, gradient, point), limits = lengths, torch.finfo(dtype)
    is_long = step > RESOLVED * (limits.eps * point + limits.tiny)
    return is_long & (step < math.inf) & ((change > RESOLVED * limits.eps * gradient) | (change == 0))


def _root(square: float) -> float:
    return math.sqrt(max(0.0, square))


def _row(value: Any, gradient_norm: Any) -> Values:
    return {"smoothness": value, "smoothness_grad_norm": gradient_norm}


def _largest(values: Iterable[Any]) -> Values:
    return dict(zip(("smoothness", "smoothness_low", "smoothness_high"), values, strict=True))


def _line(norms: np.ndarray, values: np.ndarray, weights: np.ndarray) -> Values:
    return dict(zip(("smoothness_l0", "smoothness_l1"), lowest_line(norms, values, weights), strict=True))

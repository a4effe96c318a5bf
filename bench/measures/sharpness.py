"""Sharpness: the largest eigenvalue of the Hessian of f."""

import contextlib
import math
import statistics
import warnings
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.errors import RunWarning
from bench.measures.measurement import KnownProblem, Measurement, Subject, Values
from bench.metrics import Metric, with_ends
from bench.probes.backends import has_own_backward
from bench.probes.eigenvalues import NoEigenvalue, largest_eigenpair
from bench.probes.estimate import Key
from bench.probes.vectors import Product, difference_step, dot, norm
from bench.schedules import is_spaced
from bench.stats.intervals import mean_with_ends
from datamodules.streams import stream

# Evenly spaced steps, the last of which is left to the scored iterate.
SAMPLED_POINTS, PROBLEM_POINTS, EXACT_POINTS = 3, 5, 10
SAMPLED_TOLERANCE, EXACT_TOLERANCE = 0.1, 1e-3  # of the residual; the eigenvalue's error is about its square
MOST_RESIDUAL = 0.05
BUDGET_PER_BATCH = 20  # of the probes' minibatches, for each one that chooses a direction
SECOND_TRY = 4  # times as many
MOST_GAP = 0.5  # between a sample's own eigenvalue and its score, relative to the score
FEWEST_DRAWS = 4  # that score a direction
MOST_DENSE = 128  # dimensions, in which the Hessians of a batch of seeds are written out


class Sharpness(Measurement):
    """Finds the Hessian's top eigenvector at a few steps and at the scored iterate.

    Without an exact gradient, the direction comes from some minibatches and its curvature from others.
    """

    metrics = (
        *with_ends(Metric("sharpness", "sharpness at the scored iterate")),
        Metric("sharpness_peak", "largest sharpness on the path", optional=True),
    )
    traceable = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        subject.require_landscape(self)
        self.points = 0  # of a neural run's history, once it is known whether they are exact
        self.curve: dict[int, Values] = {}  # by step
        self.scored: Values = {}
        self.failures: dict[int, str] = {}  # why a step has no value. Step 0 stands for the scored iterate

    def before_step(self, t: int) -> Values | None:
        if problem := self.subject.problem:
            if not self._is_due(t, PROBLEM_POINTS):
                return None
            found = _of_rows(problem, self.subject.weights["x"])
            self.curve[t] = _with_ends(*[found.cpu()] * 3)
            return {"sharpness": found}
        prober = self.subject.probes
        if not self.points:
            with prober.probing():
                self.points = EXACT_POINTS if prober.has_exact_gradient() else SAMPLED_POINTS
        if t not in self.curve and self._is_due(t, self.points):  # a step that fp16 skipped comes again
            with prober.probing():
                self.curve[t] = self._measure(t)
        return self.curve.get(t)

    def _is_due(self, t: int, points: int) -> bool:
        return t < self.subject.steps and is_spaced(t, self.subject.steps, points)

    def at_scored_iterate(self, point: Tensor | None) -> None:
        if self.subject.problem and point is not None:
            self.scored = _with_ends(*[_of_rows(self.subject.problem, point)] * 3)
        else:
            self.scored = self._measure(0)

    def _measure(self, t: int) -> Values:
        prober = self.subject.probes
        origin = prober.landscape.point()
        self.failures.pop(t, None)
        try:
            return self._exact(t, origin) if prober.has_exact_gradient() else self._sampled(t, origin)
        except NoEigenvalue as error:
            self.failures[t] = str(error)
            return {}

    def _exact(self, t: int, origin: Tensor) -> Values:
        product = self.subject.probes.landscape.hessian(None, origin)
        value, direction = self._top(product, t, None, origin, EXACT_TOLERANCE)
        # The solver's own residual takes the products to be linear, which differences over a kink are not.
        if norm(product(direction).sub_(direction, alpha=value)) > MOST_RESIDUAL * abs(value) + 1e-6:
            raise NoEigenvalue("the eigensolver did not converge, as when the gradient has jumps")
        return _with_ends(value, value, value)

    def _sampled(self, t: int, origin: Tensor) -> Values:
        """Gives a value only where the bracket is narrow. The scored iterate gets a second, larger try."""
        batches = max(1, self.subject.probes.survey.budget.minibatches // BUDGET_PER_BATCH)
        for count in (batches,) if t else (batches, SECOND_TRY * batches):
            own, (value, low, high) = self._bracket(t, origin, count)
            if own - value <= MOST_GAP * abs(value):
                return _with_ends(value, low, high)
        self.failures[t] = "minibatches disagree on the sharpest direction. Raise probes.strata"
        return {"sharpness_low": low, "sharpness_high": high}

    def _bracket(self, t: int, origin: Tensor, batches: int) -> tuple[float, tuple[float, float, float]]:
        """Returns the top eigenvalue of some minibatches, and its direction's curvature on fresh ones.

        The first reads high on average and the second low, so the curvature's interval spans both.
        """
        choosing = [("direction", t, index) for index in range(batches)]
        scoring = [("curvature", t, batches, index) for index in range(max(FEWEST_DRAWS, batches // 2))]
        for tolerance in (SAMPLED_TOLERANCE, EXACT_TOLERANCE):
            own, scores = self._scores(t, origin, choosing, scoring, tolerance)
            (value, low, high), spread = mean_with_ends(scores), statistics.stdev(scores)
            if abs(own - value) + spread > SAMPLED_TOLERANCE**2 * abs(value):
                break  # the minibatches are a larger source of error than the solver
        return own, (value, low, max(high, own + tolerance * abs(own) + 2 * spread / math.sqrt(batches)))

    def _scores(
        self, t: int, origin: Tensor, choosing: list[Key], scoring: list[Key], tolerance: float
    ) -> tuple[float, list[float]]:
        """Returns the top eigenvalue of some minibatches, and each other one's curvature in its direction."""
        hessian = self.subject.probes.landscape.hessian
        own, direction = self._top(
            hessian(choosing, origin, is_central=False), t, choosing, origin, tolerance
        )
        scores = [dot(direction, hessian([key], origin)(direction)) for key in scoring]
        if not all(map(math.isfinite, scores)):
            raise NoEigenvalue("a product with the Hessian was not finite")
        return own, scores

    def _top(
        self, product: Product, t: int, keys: list[Key] | None, origin: Tensor, tolerance: float
    ) -> tuple[float, Tensor]:
        """Solves from a random vector plus the gradient, which tends to lie in the sharp directions."""
        prober = self.subject.probes

        def start() -> Tensor:
            gradient = prober.landscape.gradient(keys)
            vector = _random_direction(prober.survey.seed, t, origin)
            return (
                vector.add_(gradient, alpha=2 / size) if 1e-30 < (size := norm(gradient)) < 1e30 else vector
            )

        return largest_eigenpair(product, start, origin, tolerance, prober.model.trainer.world_size)

    def results(self, t: int) -> Values:
        """The peak is the largest lower end, since the largest of noisy values reads high."""
        lows = [one["sharpness_low"] for one in (*self.curve.values(), self.scored) if one]
        on_host = [low.cpu().numpy() if isinstance(low, Tensor) else low for low in lows]
        return self.scored | ({"sharpness_peak": np.fmax.reduce(on_host)} if lows else {})

    def details(self, t: int) -> dict[str, Any]:
        places: dict[str, list[str]] = {}
        for step, reason in self.failures.items():
            places.setdefault(reason, []).append(f"step {step}" if step else "the scored iterate")
        return {
            "warnings": [f"There is no sharpness at {', '.join(at)}: {why}." for why, at in places.items()]
        }


def _with_ends(value: Any, low: Any, high: Any) -> Values:
    return {"sharpness": value, "sharpness_low": low, "sharpness_high": high}


def _random_direction(seed: int, t: int, like: Tensor) -> Tensor:
    vector = torch.from_numpy(stream(seed, "eigenvector", t).standard_normal(len(like), "f")).to(like)
    return vector.div_(norm(vector))


def _of_rows(problem: KnownProblem, points: Tensor) -> Tensor:
    """Returns the sharpness at each row, or NaN where there is none."""
    size = points.shape[1]
    if size > MOST_DENSE:
        return torch.tensor([_of_row(problem, point) for point in points], device=points.device).double()
    product = _hessian(problem, points)
    matrices = torch.stack([product(axis.expand_as(points)) for axis in torch.eye(size).to(points)], dim=1)
    is_finite = matrices.isfinite().flatten(1).all(dim=1)
    matrices[~is_finite] = 0
    return torch.linalg.eigvalsh(matrices.double())[:, -1].where(is_finite, math.nan)


def _of_row(problem: KnownProblem, point: Tensor) -> float:
    product, start = _hessian(problem, point[None]), partial(_random_direction, 0, 0, point)
    try:
        return largest_eigenpair(lambda vector: product(vector[None])[0], start, point, EXACT_TOLERANCE)[0]
    except NoEigenvalue as error:
        if point.isfinite().all():
            warnings.warn(f"A seed has no sharpness: {error}.", RunWarning, stacklevel=1)
        return math.nan


def _hessian(problem: KnownProblem, points: Tensor) -> Product:
    """Returns products with each row's Hessian, from a double backward pass through f or from ∇f."""
    x = points.detach().clone().requires_grad_()
    with contextlib.suppress(RuntimeError), torch.enable_grad():
        if not has_own_backward(value := problem.value(x).sum()):
            (gradient,) = torch.autograd.grad(value, x, create_graph=True)

            def product(vectors: Tensor) -> Tensor:
                return torch.autograd.grad(gradient, x, vectors, retain_graph=True)[0]

            product(torch.zeros_like(x))  # raises if a second derivative is missing
            return product
    lengths = difference_step(points.norm(dim=1, keepdim=True), points.dtype)
    return lambda vectors: (
        problem.gradient(points + lengths * vectors) - problem.gradient(points - lengths * vectors)
    ).div_(2 * lengths)

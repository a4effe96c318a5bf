"""The true average squared gradient norm, (1/(T−1)) Σ_{t=2..T} ‖∇f(x_t)‖², which the theorems bound."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.measures.measurement import Measurement, Step, Subject, Values
from bench.metrics import Metric
from bench.norms import add_gradients, squared_norm
from bench.probes.prober import Probe, Prober
from bench.probes.schedule import stratified_mean
from bench.snapshots import load_snapshot, restoring, snapshot

EARLY_STEPS = 256  # in which spikes are corrected for
SCORING_DRAWS_PER_STRATUM = 0.5
NORM_METRICS = (
    Metric("avg_sq_grad_norm", "average squared gradient norm", headline=True),
    Metric("avg_sq_grad_norm_se", "its standard error", ".2g"),
    Metric("min_sq_grad_norm", "least squared gradient norm"),
    Metric("noise_variance", "minibatch noise variance"),
)


class ExactNorm(Measurement):
    """Sums the closed-form gradient's norm at every step, on a problem with known answers."""

    metrics = NORM_METRICS
    traceable = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.total, self.noise = subject.zeros(), subject.zeros()  # Σ ‖∇f‖² from t = 2, and Σ ‖g − ∇f‖²
        self.latest = subject.zeros().float()
        self.least = self.latest + math.inf

    def observe(self, step: Step) -> None:
        assert step.sq_true_norm is not None and step.sq_noise is not None
        self.latest.copy_(step.sq_true_norm)
        self.least.clamp_max_(step.sq_true_norm)
        self.total.add_(step.sq_true_norm)
        self.noise.add_(step.sq_noise)

    def after_step(self, t: int) -> None:
        if t == 1:
            self.total.zero_()

    def history(self, t: int, is_curve_point: bool, is_last: bool) -> Values:
        return {"sq_grad_norm": self.latest} if is_curve_point else {}

    def results(self, t: int) -> Values:
        average = {"avg_sq_grad_norm": self.total / (t - 1), "avg_sq_grad_norm_se": self.subject.zeros()}
        return (average if t > 1 else {}) | {"min_sq_grad_norm": self.least, "noise_variance": self.noise / t}


class ProbedNorm(Measurement):
    """Estimates the average without bias, from probes at a few random steps."""

    metrics = NORM_METRICS
    traceable = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.probed: dict[int, list[tuple[float, float]]] = {}  # U and σ² of each probe of a step
        self.least: dict[str, Any] = {}  # the probed `step` with the least `estimate`, and its `weights`
        self.latest, self.early = subject.zeros(), subject.zeros(EARLY_STEPS)  # ‖g_t‖²

    @property
    def _prober(self) -> Prober:
        assert self.subject.prober
        return self.subject.prober

    def on_probe(self, t: int, probes: list[Probe]) -> None:
        self.probed[t] = [norm_and_noise(probe) for probe in probes]
        estimate = self._at(t)["sq_grad_norm"]
        if estimate < self.least.get("estimate", math.inf):
            self.least = {"step": t, "estimate": estimate, "weights": snapshot(self._prober.model)}

    def observe(self, step: Step) -> None:
        self.latest.copy_(step.sq_norm)

    def after_step(self, t: int) -> None:
        if t <= EARLY_STEPS:
            self.early[t - 1].copy_(self.latest)

    def history(self, t: int, is_curve_point: bool, is_last: bool) -> Values:
        return self._at(t) if t in self.probed else {}

    def _at(self, t: int) -> dict[str, float]:
        estimate, noise = (sum(values) / len(values) for values in zip(*self.probed[t], strict=True))
        return {"sq_grad_norm": estimate, "noise_variance": noise}

    def finish(self) -> None:
        """Scores the least probed point on draws of its own: the least of noisy values is biased low."""
        if self.least:
            model, schedule = self._prober.model, self._prober.schedule
            draws = max(schedule.draws, round(SCORING_DRAWS_PER_STRATUM * len(schedule.chosen)))
            with restoring(model):
                load_snapshot(model, self.least["weights"])
                self.least["score"] = norm_and_noise(self._prober.probe(draws, 0, 0))[0]

    def results(self, t: int) -> Values:
        if not (completed := self._prober.schedule.completed(t)):
            return {}
        early, estimates, noises = self.early[:t].cpu().numpy(), [], []
        for span, (first, second) in completed.items():
            pair = [(first, *self.probed[first][0]), (second, *self.probed[second][-1])]
            estimates.append([u + spike_correction(early, span, step) for step, u, _ in pair])
            noises.append([noise for *_, noise in pair])
        lengths, until = [len(span) for span in completed], list(completed)[-1][-1]
        mean, error = stratified_mean(lengths, estimates)
        noise, _ = stratified_mean(lengths, noises)
        found = {"avg_sq_grad_norm": mean, "avg_sq_grad_norm_se": error, "noise_variance": noise}
        if "score" in self.least:
            found["min_sq_grad_norm"] = self.least["score"]
        return found | ({} if until == t else {"probed_until": until})


def norm_and_noise(probe: Probe) -> tuple[float, float]:
    """Returns U, which is unbiased for ‖∇f‖² and may be negative, and the minibatch noise σ²."""
    total: list[Tensor] = []
    squares = []
    for gradient in probe:
        squares.append(squared_norm(gradient))
        total = add_gradients(total, gradient)
    draws, summed = len(squares), torch.stack(squares).sum()
    estimate = (squared_norm(total) - summed) / (draws * (draws - 1))
    return float(estimate), float(summed / draws - estimate)


def spike_correction(early_norms: np.ndarray, stratum: range, step: int) -> float:
    """Returns what to add to the U of a probed step, for the early spikes that the probes hit or miss.

    A few of the first steps often hold half of the whole sum, and two probes a stratum mostly miss them.
    But ‖g_t‖² is known at every step (`early_norms`, from t = 1), and its excess over twice its median
    follows those spikes. This swaps the probed step's excess for the stratum's mean excess. Over the choice
    of the step it averages to zero, so the estimate stays unbiased. Later spikes are mostly noise.
    """
    excess = np.maximum(0, early_norms - 2 * np.median(early_norms))
    of_stratum = excess[stratum.start - 1 : stratum.stop - 1].sum() / len(stratum)
    return float(of_stratum - excess[step - 1 : step].sum())

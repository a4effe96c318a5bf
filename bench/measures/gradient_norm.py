"""The true average squared gradient norm, (1/(T−1)) Σ_{t=2..T} ‖∇f(x_t)‖², which the theorems bound."""

import math
import warnings
from typing import Any

import numpy as np

from bench.errors import RunWarning
from bench.measures.measurement import Measurement, Step, Subject, Values
from bench.metrics import AVERAGE_NORM, LEAST_NORM, Metric, with_interval
from bench.norms import squared_norm
from bench.probes.estimate import Estimate, Reading, Visit
from bench.probes.prober import Probe, Prober
from bench.probes.readings import read
from bench.probes.target import FEWEST_DRAWS
from bench.snapshots import load_snapshot, restoring, snapshot
from bench.wording import plural

SCORING_SHARE = 1 / 16  # of the planned minibatches, which score the least probed point
NOISE_DRAWS = 16  # beside exact gradients, at the least
MISSED = 1.2  # times the error that was wanted
NORM_METRICS = (
    *with_interval(Metric(AVERAGE_NORM, "average squared gradient norm", headline=True)),
    *with_interval(Metric(LEAST_NORM, "least squared gradient norm")),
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
        average = self._exactly(AVERAGE_NORM, self.total / (t - 1)) if t > 1 else {}
        return average | self._exactly(LEAST_NORM, self.least) | {"noise_variance": self.noise / t}

    def _exactly(self, name: str, value: Any) -> Values:
        return {name: value, f"{name}_se": self.subject.zeros(), f"{name}_low": value, f"{name}_high": value}


class ProbedNorm(Measurement):
    """Reads ‖∇f‖² at the steps that the prober's survey chooses, and reports the survey's estimate."""

    metrics = (*NORM_METRICS, Metric("probe_passes", "gradients taken for probes", ",.0f"))
    traceable = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.least: dict[str, Any] = {}  # the least `reading`, and its `weights` or its `score`
        self.has_warned = False

    @property
    def _prober(self) -> Prober:
        return self.subject.probes

    def on_probe(self, t: int, probes: list[Probe]) -> Values:
        prober = self._prober
        found = prober.model.trainer.strategy.broadcast(self._exact_reading(t) or read(probes[0]))
        prober.survey.record(prober.visit, found or _unknown(prober.visit))
        self._warn_of_shortfall(t)
        if not found:
            return {}
        if found.sq_norm < self.least.get("reading", math.inf):
            own = {"weights": snapshot(prober.model)} if found.draws else {"score": (found.sq_norm, 0.0, 1)}
            self.least = {"reading": found.sq_norm} | own
        noise = {} if found.noise is None else {"noise_variance": found.noise}
        return {"sq_grad_norm": found.sq_norm, "probe_chance": probes[0].chance} | noise

    def _exact_reading(self, t: int) -> Reading | None:
        """Reads ∇f itself, if it is to be had. A few such probes also draw a minibatch, for the noise."""
        prober, survey = self._prober, self._prober.survey
        if (gradient := prober.true_gradient()) is None:
            return None
        noise, draws = None, max(NOISE_DRAWS, survey.budget.pairs)
        every = max(1, min(survey.exact_probes, survey.budget.steps) // draws)
        if survey.is_spike(prober.visit.sq_minibatch_norm):
            every = 1
        if (len(survey.sample) + survey.seed) % every == 0:
            for drawn in prober.probe(1, t, 0):
                noise = float(squared_norm([a - b for a, b in zip(drawn, gradient, strict=True)]))
        return Reading(float(squared_norm(gradient)), 0.0, noise, 0, noise_weight=every)

    def _warn_of_shortfall(self, t: int) -> None:
        survey = self._prober.survey
        if survey.shortfall and not self.has_warned:
            self.has_warned = True
            if self._prober.model.trainer.is_global_zero:
                cost = f"would cost about {survey.shortfall:.0f} times"
                cause = cost if survey.shortfall < 1000 else "of a norm so near zero is far beyond"
                warnings.warn(f"At step {t}, {self._out_of_reach(cause)}", RunWarning, stacklevel=1)

    def _out_of_reach(self, cause: str) -> str:
        budget = self._prober.survey.budget
        return (
            f"probes.error={budget.error:g} {cause} the cap of {budget.cap:,} minibatches. Ask for a larger "
            f"error, or raise the cap with probes.strata above {budget.cap // (2 * budget.draws):,}."
        )

    def finish(self) -> None:
        """Scores the least probed point on draws of its own: the least of noisy values is biased low."""
        if "weights" in self.least and "score" not in self.least:
            prober = self._prober
            draws = max(FEWEST_DRAWS, round(SCORING_SHARE * prober.survey.budget.minibatches))
            with restoring(prober.model):
                load_snapshot(prober.model, self.least["weights"])
                found = read(prober.probe(draws, 0, 0))
            if found and found.variance is not None:
                self.least["score"] = found.sq_norm, math.sqrt(found.variance), found.draws - 1

    def results(self, t: int) -> Values:
        survey = self._prober.survey
        if not (self.least and (estimate := survey.estimate())):
            return {}
        found = estimate.as_metrics(AVERAGE_NORM)
        if "score" in self.least:
            found |= Estimate(*self.least["score"]).as_metrics(LEAST_NORM)
            if estimate.error or survey.first > 2 or "weights" in self.least:
                found[f"{LEAST_NORM}_low"] = 0.0  # another step may be lower by any amount
        if noisy := [
            (one.noise, one.noise_weight / visit.chance)
            for visit, one in survey.sample
            if one.noise is not None
        ]:
            noises, weights = zip(*noisy, strict=True)
            found["noise_variance"] = float(np.average(noises, weights=weights))
        found["probe_passes"] = self._prober.passes
        found |= {"probed_from": survey.first} if survey.first > 2 else {}
        return found | ({} if survey.last == survey.budget.steps == t else {"probed_until": survey.last})

    def details(self, t: int) -> dict[str, Any]:
        survey, failures, lines = self._prober.survey, self._prober.failures, []
        error, estimate = survey.budget.error, survey.estimate()
        if error and estimate and estimate.error > MISSED * error * estimate.value:
            reached = estimate.error / estimate.value if estimate.value > estimate.error else None
            cause = f"came to {reached:.2g}" if reached else "met a norm that cannot be told from zero"
            lines.append(self._out_of_reach(f"{cause} under"))
        if failures:
            lines.append(
                f"The probes left out {plural(failures, 'minibatch gradient')} that were not finite, so the "
                "gradient norm is that of the other minibatches. Look for examples whose loss is not finite."
            )
        if survey.first > 2:
            lines.append(
                f"An earlier version began this run, so its gradient norm covers the steps from "
                f"{survey.first} on. Give probes.error=0.05 to measure all of it again."
            )
        return {"warnings": lines} if lines else {}


def _unknown(visit: Visit) -> Reading:
    """Stands in for a probe with no finite draws: ‖∇f‖² is taken to be anywhere from 0 to ‖g_t‖²."""
    return Reading(visit.sq_minibatch_norm / 2, (visit.sq_minibatch_norm / 2) ** 2, None, visit.draws)

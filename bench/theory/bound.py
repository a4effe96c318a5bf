"""A claim of the usual form: under these conditions, the mean or a quantile of this is at most that."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.errors import InputError
from bench.lab.experiment import Experiment
from bench.lab.problem_checks import check_problem
from bench.measures.measurement import Measurement
from bench.metrics import AVERAGE_NORM
from bench.schedules import constant_factor
from bench.stats import seeds_for_quantile
from bench.theory import estimates
from bench.theory.bound_panels import mean_panel, quantile_panels
from bench.theory.claim import Claim, met_in_all, met_in_any
from bench.theory.estimates import Array
from bench.theory.findings import BoundCheck, Conditions, Estimate, Finding, deciding, unmet
from bench.theory.givens import Givens
from bench.theory.paths import Metrics, Paths, run_paths
from bench.wording import plural

Terms = dict[str, float]

SURE = 0.9999  # that a violation is no accident of the seeds. A tight bound lies inside the interval
ULP = 2.0**-22  # a few units in float32's last place
TRIVIAL = "The bound is above what any optimizer would score, so no optimizer could break it."
LOST = "The left-hand side rounds to 0 in float32, and the bound is too small to tell. Use a smaller T."
UNSURE = "Above the bound, but by no more than chance or float32's rounding could explain."


@dataclass(frozen=True)
class Horizon:
    """The runs of one T, and how they compare with the bound."""

    run: Paths
    k: Givens
    comparisons: list[BoundCheck]  # of the mean, or of each quantile
    is_telling: bool  # whether the bound is below the trivial one
    is_unsure: bool  # whether a comparison is above its bound, but not surely
    is_lost: bool = False  # whether one is below it only by rounding to 0. It is then not telling


class Bound(Claim):
    """Subclass this, set `setup`, and define `conditions`, `left` and `bound`.

    A bound that reads s must hold at the paths' least s, and is refuted only at s = ½, which any path meets.
    """

    horizons: tuple[int, ...] = (100, 1000)  # the values of T
    deltas: tuple[float, ...] = ()  # it holds with probability 1 − δ for each; with none, in the mean
    label: str = "left-hand side"
    measurements: tuple[type[Measurement], ...] = ()  # further ones, whose metrics `left` reads
    open_constant: str = ""  # one that the theorem leaves open, and `bound` sets to 0

    def __post_init__(self) -> None:
        name = type(self).__name__
        if not (self.horizons and _all_are(self.horizons, numbers.Integral, 1, math.inf)):
            raise InputError(f"{name} has horizons = {self.horizons}. Give whole numbers from 2, as (100,).")
        if not _all_are(self.deltas, numbers.Real, 0, 1):
            raise InputError(f"{name} has deltas = {self.deltas}. Give numbers between 0 and 1, as (0.01,).")

    def hyperparameters(self, k: Givens) -> dict[str, Any]:
        """Returns those that the theorem chooses from T and the constants, such as {"lr": 1 / √T}."""
        return {}

    def left(self, run: Metrics, k: Givens) -> Array:
        """Returns the left-hand side for each seed. By default it is the average ‖∇f‖² of Zhou's theorems."""
        return run[AVERAGE_NORM]

    def bound(self, k: Givens) -> float | Terms:
        """Returns the right-hand side: a number, or named terms that add up to it."""
        raise InputError(f"{type(self).__name__} has no bound. Define bound(self, k).")

    def trivial(self, k: Givens) -> float:
        """Returns what the left-hand side is at most with any optimizer. A larger bound tests nothing."""
        return math.inf

    def path_conditions(self, runs: list[Paths]) -> Conditions:
        """Returns the conditions that only the runs can show."""
        is_declared = runs[0].experiment.problem.facts.g_inf < math.inf
        return {"‖g_t‖∞ ≤ G∞ on every path": all(run.meets_g_inf for run in runs)} if is_declared else {}

    def experiment(self, steps: int) -> Experiment:
        chosen = self.hyperparameters(self.setup.givens(steps).at(steps=steps))
        planned = self.setup.experiment(steps, hyper=self.setup.hyper | chosen)
        return replace(planned, measurement_kinds=(*planned.measurement_kinds, *self.measurements))

    def givens(self, planned: Experiment) -> Givens:
        k = self.setup.givens(planned.steps).at(steps=planned.steps)
        k = replace(k, hyper=k.hyper | planned.hyper)
        factor = constant_factor(planned.schedule, planned.steps, planned.problem.dim)
        return k.at(alpha=k.hyper["lr"] * factor) if factor and "lr" in k.hyper else k

    def terms(self, k: Givens) -> Terms:
        """Returns `bound` as named numbers."""
        found = self.bound(k)
        try:
            terms = {str(name): float(term) for name, term in _named(found).items()}
        except (TypeError, ValueError):
            terms = {}
        if not terms or math.isnan(sum(terms.values())):
            raise InputError(
                f"{type(self).__name__}.bound gave {found!r}. Return a number, or a dict of them."
            )
        return terms

    def known_terms(self, k: Givens) -> dict[float | None, Terms]:
        """Returns the terms for each δ, or none if the bound reads a constant that is not known."""
        try:
            terms = {delta: self.terms(own) for delta, own in self.each_delta(k).items()}
        except (ArithmeticError, ValueError):
            if not k.lacked:
                raise
        return {} if k.lacked else terms

    def sides(self, run: Metrics, k: Givens, finished: NDArray[np.bool_]) -> Array:
        """Returns `left`, with NaN for each seed that diverged, whatever `left` makes of it."""
        with np.errstate(all="ignore"):
            found = np.asarray(self.left(run, k), dtype=float)
        if found.shape != finished.shape:
            raise InputError(f"{type(self).__name__}.left must return a number for each seed. Take no mean.")
        return np.where(finished, found, np.nan)

    def what(self, delta: float | None, steps: int) -> str:
        kind = "mean" if delta is None else f"{1 - delta:g}-quantile of"
        return f"{kind} {self.label}, T = {steps:,}"

    def each_delta(self, k: Givens) -> dict[float | None, Givens]:
        """Returns the constants for each δ or, for a bound in the mean, under None."""
        return {delta: k.at(delta=delta) for delta in self.deltas} or {None: k}

    def conditions_at(self, k: Givens) -> Conditions:
        return met_in_all(*map(self.checked_conditions, self.each_delta(k).values()))

    def check_setup(self) -> None:
        for steps in self.horizons:
            check_problem(self.setup.problem(steps))

    def conditions_before_running(self) -> Conditions:
        return met_in_all(*map(self._conditions_before, self.horizons))

    def _conditions_before(self, steps: int) -> Conditions:
        """Checks all that needs no run. A constant that the claim reads must be known."""
        self.hyperparameters(k := self.setup.givens(steps).at(steps=steps))
        if k.lacked:
            return k.lacking()
        k = self.givens(self.experiment(steps))
        conditions = met_in_any(*(self.conditions_at(k.at(s=s)) for s in (0.0, 0.5)))
        if all(conditions.values()) and not k.lacked:
            self.known_terms(k.at(s=0.5))
        return conditions | k.lacking()

    def judge(self, seeds: int, conditions: Conditions) -> Finding:
        experiments = [self.experiment(steps) for steps in self.horizons]
        rehearsal = run_paths(replace(experiments[0], steps=2), 2)  # a fault in the file shows at once
        self.sides(rehearsal.metrics(), k := self.givens(experiments[0]).at(s=0.5), rehearsal.finished)
        if finding := unmet(conditions | k.lacking()):
            return finding
        runs = [self.setup.paths(each, seeds) for each in experiments]
        givens = [self.givens(run.experiment).at(s=run.least_s) for run in runs]
        conditions = met_in_all(*map(self.conditions_at, givens)) | self.path_conditions(runs)
        return unmet(conditions) or self.conclude(
            [self._compare(run, k, rehearsal) for run, k in zip(runs, givens, strict=True)], conditions
        )

    def _compare(self, run: Paths, k: Givens, rehearsal: Paths) -> Horizon:
        values = self.sides(run.metrics(), k, run.finished)
        if (is_undefined := run.finished & ~(values > -math.inf)).any():
            seed = int(is_undefined.argmax())
            raise InputError(
                f"{type(self).__name__}.left is {values[seed]} on seed {seed}. Make it a number."
            )
        comparisons, is_telling, is_unsure, is_lost = [], False, False, False
        for delta, own in self.each_delta(k).items():
            bound, widest = (sum(self.terms(each).values()) for each in (own, own.at(s=0.5)))
            measured = _estimate(values, delta)
            limit = math.inf if self.open_constant else widest
            check = BoundCheck(self.what(delta, run.steps), measured, bound, limit)
            if check.outcome == "violated":
                least = np.minimum(*self._exact_sides(run, k, rehearsal, values))
                if estimates.lower_bound(least, delta, SURE) <= max(bound, widest):
                    check, is_unsure = replace(check, refuted_above=math.inf), True
            elif check.outcome == "holds" and measured.value <= 0:
                most = np.maximum(*self._exact_sides(run, k, rehearsal, values))
                is_lost |= _estimate(most, delta).value > bound
            comparisons.append(check)
            # At the paths' own s, the bound would rise with a bad rule's gradients.
            is_telling |= widest < self.trivial(own)
        is_lost &= all(each.outcome == "holds" for each in comparisons)
        return Horizon(run, k, comparisons, is_telling and not is_lost, is_unsure, is_lost)

    def _exact_sides(self, run: Paths, k: Givens, rehearsal: Paths, values: Array) -> list[Array]:
        """Returns two values between which each side would lie in exact arithmetic.

        Rounding adds up over the steps, and stops a metric from falling far below its size at the start.
        """

        def moved(sign: int) -> Array:
            def column(name: str) -> Array:
                at_start = np.nan_to_num(np.abs(rehearsal.columns[name]), posinf=0).max()
                error = ULP * (4 * math.sqrt(run.steps) * np.abs(run.columns[name]) + at_start)
                return run.columns[name] + sign * error

            return self.sides(Metrics(list(run.columns), column), k, run.finished)

        # A side that such a change leaves undefined, as the root of a negative number, is as good as 0.
        return [np.where(np.isnan(end), np.minimum(values, 0), end) for end in (moved(-1), moved(1))]

    def conclude(self, horizons: list[Horizon], conditions: Conditions) -> Finding:
        """Returns the finding, whose outcome is the worst at any T where the bound is not trivial."""
        telling = [each for horizon in horizons if horizon.is_telling for each in horizon.comparisons]
        comparisons = [each for horizon in horizons for each in horizon.comparisons]
        shown = deciding(telling) if telling else comparisons[-1]
        untold = LOST if any(each.is_lost for each in horizons) else TRIVIAL
        outcome, reason = (
            (shown.outcome, self._reason(shown, horizons)) if telling else ("inconclusive", untold)
        )
        if diverged := max(int((~each.run.finished).sum()) for each in horizons):
            reason += f" {plural(diverged, 'seed')} diverged, which counts as the worst value."
        rows = {each.run.steps: each.comparisons for each in horizons}
        if self.deltas:
            panels = quantile_panels(self.label, self.deltas, rows, self.open_constant)
        else:
            panels = [mean_panel(self.label, rows, [self.trivial(each.k) for each in horizons])]
        details = {"seeds": len(horizons[0].run.finished), "horizons": list(map(self.describe, horizons))}
        return Finding(
            outcome, reason, conditions, shown, comparisons, panels, self.setup.to_json() | details
        )

    def describe(self, horizon: Horizon) -> dict[str, Any]:
        """Returns what the JSON file keeps of one T."""
        terms = [self.terms(own) for own in self.each_delta(horizon.k).values()]
        diverged = int((~horizon.run.finished).sum())
        return horizon.k.known | {"hyperparameters": horizon.k.hyper, "terms": terms, "diverged": diverged}

    def _reason(self, shown: BoundCheck, horizons: list[Horizon]) -> str:
        if shown.outcome == "holds":
            telling = sum(each.is_telling for each in horizons)
            lost = " or lost in rounding" * any(each.is_lost for each in horizons)
            return (
                f"Below the bound at each T where that is not trivial{lost} ({telling} of {len(horizons)})."
            )
        if shown.outcome == "violated":
            at_half = f", even with s = ½, where it is {shown.refuted_above:.3g}"
            return f"Above the bound{at_half * (shown.refuted_above != shown.bound)}."
        if shown.measured.low > shown.bound:
            if self.open_constant:
                return f"{self.open_constant} = 0 does not suffice."
            is_unsure = shown.refuted_above == math.inf and any(each.is_unsure for each in horizons)
            return UNSURE if is_unsure else "Above the bound with the paths' own s, but not with s = ½."
        if self.deltas and shown.measured.low == -math.inf:
            needed = max(
                seeds_for_quantile(min(d, 1 - d), (1 + estimates.CONFIDENCE) / 2) for d in self.deltas
            )
            return f"The quantiles' intervals need {needed:,} seeds."
        return "The interval contains the bound. More seeds would narrow it."


def _estimate(values: Array, delta: float | None) -> Estimate:
    return estimates.mean(values) if delta is None else estimates.upper_quantile(values, delta)


def _named(bound: Any) -> dict[Any, Any]:
    return bound if isinstance(bound, dict) else {"bound": bound}


def _all_are(values: Any, kind: Any, above: float, below: float) -> bool:
    return isinstance(values, tuple) and all(isinstance(x, kind) and above < x < below for x in values)

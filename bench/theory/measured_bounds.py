"""Puts measured constants into a bound. They may be below the theorem's own, so nothing is refuted."""

import functools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from bench.errors import InputError
from bench.metrics import AVERAGE_NORM, LEAST_NORM, Metric
from bench.reports.groups import Group, partition
from bench.reports.seeds import Seeds
from bench.results.assumptions import MEASURED_BY, Assumption, Settings, cure
from bench.schedules import constant_factor
from bench.stats import seeds_for_quantile
from bench.stats.estimates import Estimates, true_quantile
from bench.theory import estimates
from bench.theory.bound import Bound, Terms
from bench.theory.claim import met_in_any
from bench.theory.estimates import Array
from bench.theory.findings import BoundCheck, Conclusion, Conditions, Estimate, Finding, deciding, unmet
from bench.theory.givens import Givens
from bench.theory.measured_givens import schedule_of
from bench.theory.paths import Metrics
from bench.wording import plural

EXTREMES = (1e-12, 1e12)  # of a constant that was not measured
AT_THE_ITERATE = ("train_", "val_", "test_")
FIXES = {
    **dict.fromkeys((AVERAGE_NORM, LEAST_NORM, "noise_variance"), "run with probes.strata=null"),
    **dict.fromkeys(("g_inf", "s"), "run with growth=true"),
    "dim": "these runs are too old to record it",
}


def hold_against(claim: Bound, group: Group, measured: Givens, assumptions: list[Assumption]) -> Finding:
    """Returns the finding of one bound on the seeds of one configuration."""
    k, seeds = replace(measured, lacked=set(), assumed={"Li H3"}), group.seeds
    conditions = _recipe_conditions(claim, group)
    if finding := unmet(conditions):
        return finding
    if not seeds.finished:
        return Finding("inconclusive", "Every seed diverged, so no constant was measured.", conditions)
    conditions |= met_in_any(*(claim.conditions_at(replace(k, stand_in=each)) for each in EXTREMES))
    conditions |= _chosen_conditions(claim, k) | k.meets("Li H3")
    sides, read = _sides(claim, seeds, k)
    if any(name.startswith(AT_THE_ITERATE) for name in read):
        conditions[f"iterate={claim.setup.iterate}"] = group.settings["iterate"] == claim.setup.iterate
    failed = {name for name, is_met in conditions.items() if not is_met}
    if failed - k.assumed and (finding := unmet(conditions)):  # the formula itself may be meaningless
        return finding
    terms = claim.known_terms(k)
    missing = sorted(k.lacked)
    checks = _comparisons(claim, k, sides, terms) if sides else {}
    if missing:
        return _unmeasured(missing, conditions, checks, group.settings)
    finding = _concluded(claim, k, conditions, checks, terms, seeds)
    judged = {name for each in assumptions if each.status != "not_measured" for name in each.speaks_to}
    if failed:
        reason = f"The data contradict {' and '.join(sorted(failed))}. {finding.reason}"
        return replace(finding, outcome="not_applicable", reason=reason)
    if unjudged := sorted(k.assumed - judged - {"unconstrained", "inf f is known"}):
        return replace(finding, reason=f"{finding.reason} Not measured: {', '.join(unjudged)}.")
    return finding


def _recipe_conditions(claim: Bound, group: Group) -> Conditions:
    """Returns what every claim assumes of a run. One whose own setup clips is about runs that clip."""
    settings, steps = group.settings, max(2, int(group.seeds.done["steps"].max()))
    decay = settings.get("weight_decay.value", settings.get("optimizer.weight_decay"))
    is_scaled = any(key.startswith("lr_scale.") and scale != 1 for key, scale in settings.items())
    is_constant = constant_factor(schedule_of(settings), steps, 1) is not None
    clipping = "gradients are clipped" if claim.setup.clip else "no clipping (clip=null)"
    planned = claim.setup.schedule_choice
    conditions = (
        {"the claim's own step size is constant": False} if constant_factor(planned, steps, 1) is None else {}
    )
    return conditions | {
        clipping: bool(settings.get("clip")) == bool(claim.setup.clip),
        "no weight decay (optimizer.weight_decay=0)": not decay,
        "a constant step size (schedule=constant, with no warm-up)": is_constant,
        "one step size for all weights (no lr_scale)": not is_scaled,
    }


def _chosen_conditions(claim: Bound, k: Givens) -> Conditions:
    """The hyperparameters that a theorem chooses must be those of the runs, to three digits."""
    chosen = claim.hyperparameters(replace(k, stand_in=1.0))
    used = k.hyper | ({"lr": k.known["alpha"]} if "alpha" in k.known else {})

    def agrees(name: str, value: Any) -> bool:
        if isinstance(value, float) and isinstance(used.get(name), float | int):
            return math.isclose(used[name], value, rel_tol=5e-3)
        return bool(used.get(name) == value)

    return (
        {}
        if k.lacked
        else {f"optimizer.{name}={value}": agrees(name, value) for name, value in chosen.items()}
    )


def _sides(claim: Bound, seeds: Seeds, k: Givens) -> tuple[Estimates | None, set[str]]:
    """Returns each seed's left-hand side with its interval, if it was measured, and the metrics it reads."""
    done, own = seeds.done, replace(k, lacked=set())

    def column(end: str, name: str) -> Array:
        estimated = seeds.estimates(Metric(name, name))
        return getattr(estimated, end) if estimated else done[name]

    runs = [Metrics(None, functools.partial(column, end)) for end in ("values", "low", "high")]
    values, *ends = (claim.sides(run, own, done["finished"]) for run in runs)
    read = runs[0].read
    k.lacked.update(lacked := own.lacked | {name for name in read if np.isnan(seeds.finished[name]).any()})
    if lacked:
        return None, read
    low, high = np.minimum(*ends), np.maximum(*ends)
    values = np.where(np.isnan(values), low, values)  # an unbiased estimate of a square may be negative
    if not (low > -math.inf)[done["finished"]].all():
        raise InputError(f"{type(claim).__name__}.left is no number on a seed that finished. Make it one.")
    return Estimates(values, (high - low) / 4, low, high), read


def _comparisons(
    claim: Bound, k: Givens, sides: Estimates, terms: dict[float | None, Terms]
) -> dict[float | None, BoundCheck]:
    return {
        delta: BoundCheck(
            claim.what(delta, k.steps),
            _mean(sides) if delta is None else _quantile(sides, delta),
            sum(terms[delta].values()) if terms else math.nan,
            refuted_above=math.inf,
        )
        for delta in claim.each_delta(k)
    }


def _mean(sides: Estimates) -> Estimate:
    """Returns the mean with an interval that covers the spread of the seeds, and the probes' errors."""
    if not np.isfinite(sides.values).all():
        return estimates.exact(math.inf)
    value, low, high = (float(each.mean()) for each in (sides.values, sides.low, sides.high))
    if len(sides.values) > 1:
        over_seeds = estimates.mean(sides.values)
        low, high = min(low, over_seeds.low), max(high, over_seeds.high)
    floor = 0.0 if sides.low.min() >= 0 else -math.inf
    return Estimate(max(value, floor), max(low, floor), high)


def _quantile(sides: Estimates, delta: float) -> Estimate:
    """Returns the true quantile with its one-sided bound. Where probe noise hides its value, that is NaN."""
    shift = min(0.0, float(np.nanmin(sides.low)))  # `true_quantile` is for values that cannot be negative
    moved = replace(sides, values=sides.values - shift, low=sides.low - shift, high=sides.high - shift)
    found = true_quantile(moved, delta)
    value = found.value + shift if found.at_most is None and found.bound is not None else math.nan
    return Estimate(
        value, -math.inf if shift else 0.0, math.inf if found.bound is None else found.bound + shift
    )


def _unmeasured(
    missing: list[str], conditions: Conditions, checks: dict[float | None, BoundCheck], settings: Settings
) -> Finding:
    fixes = FIXES | {name: f"run with {cure(name, settings, missing)}" for name in MEASURED_BY}
    by_fix = partition(missing, lambda name: fixes.get(name, "these runs do not measure that"))
    reason = " ".join(f"It needs {', '.join(names)}: {fix}." for fix, names in by_fix.items())
    comparisons = [replace(each, bound=math.nan) for each in checks.values()]
    finding = Finding("inconclusive", reason, conditions, next(iter(comparisons), None), comparisons)
    return unmet(conditions) or replace(finding, details={"not_measured": missing})


def _concluded(
    claim: Bound,
    k: Givens,
    conditions: Conditions,
    checks: dict[float | None, BoundCheck],
    terms: dict[float | None, Terms],
    seeds: Seeds,
) -> Finding:
    """Judges the mean, or the quantiles for which there are enough seeds."""
    count = len(seeds.done)
    needed = {delta: 2 if delta is None else seeds_for_quantile(delta) for delta in checks}
    judged = {checks[delta]: delta for delta in checks if count >= needed[delta]}
    shown = deciding(list(judged)[::-1]) if judged else checks[delta := min(needed, key=needed.__getitem__)]
    delta = judged[shown] if judged else delta
    at_zero = f" with {claim.open_constant} = 0" if claim.open_constant else ""
    outcome: Conclusion = "inconclusive"
    if not judged:
        reasons = []
    elif shown.outcome != "holds":
        where = "Above" if shown.measured.value > shown.bound else "Not clearly below"
        reasons = [f"{where} the bound{at_zero}, which may be larger with the true constants."]
    elif shown.bound >= (trivial := claim.trivial(claim.each_delta(k)[delta])):
        reasons = [f"Below the bound{at_zero}, but that is above the trivial bound of {trivial:.3g}."]
    else:
        outcome, reasons = "holds", [f"Below the bound{at_zero}."]
    if waiting := [each for each in needed if count < needed[each]]:
        next_up = min(waiting, key=needed.__getitem__)
        what = "The mean over seeds" if next_up is None else f"δ = {next_up:g}"
        reasons.append(f"{what} needs {plural(needed[next_up] - count, 'more seed')}.")
    if seeds.diverged:
        reasons.append(f"{seeds.diverged:,} of {count:,} diverged, which counts as the worst value.")
    details = {"terms": terms[delta], "dominant_term": max(terms[delta], key=terms[delta].__getitem__)}
    return Finding(outcome, " ".join(reasons), conditions, shown, list(checks.values()), details=details)

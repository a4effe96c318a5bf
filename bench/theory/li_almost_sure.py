"""Theorems 1 and 2 of Li and Orabona: ∇f(x_t) → 0 and liminf ‖∇f(x_t)‖²·t^(½−ε) = 0, almost surely."""

import math

import numpy as np
import torch
from torch import Tensor

from bench.lab.chunk import Chunk
from bench.measures.gradient_norm import ExactNorm
from bench.theory.claim import Claim
from bench.theory.estimates import Array
from bench.theory.findings import BoundCheck, Conditions, Estimate, Finding, Line, Panel, deciding
from bench.theory.givens import Givens
from bench.theory.setups import log_spaced, trace

SIDES = ("‖∇f(x_t)‖²", "running minimum of ‖∇f‖²·t^(½−ε)")
FALL = 0.5  # over the last two decades of t
GROUPS = 6  # their range covers the median group with probability 1 − 2⁻⁵


class AlmostSure(Claim):
    steps: int

    def conditions(self, k: Givens) -> Conditions:
        return k.meets("unconstrained", "Li H1", "Li H2", "Li H4") | {
            "0 < ε ≤ ½": 0 < k.hyper["eps"] <= 0.5,
            "the step size leaves out g_t": k.hyper.get("delayed", True),
        }

    def judge(self, seeds: int, conditions: Conditions) -> Finding:
        steps, sides = log_spaced(self.steps), _Sides(0.5 - self.setup.hyper["eps"])
        experiment = self.setup.experiment(self.steps, measurement_kinds=[ExactNorm])
        curves = np.nan_to_num(
            trace(experiment, range(seeds), steps, sides.read, sides.watch), nan=math.inf, posinf=math.inf
        )
        since = steps.index(max(1, round(self.steps / 100)))
        comparisons, panels = [], []
        for side, curve in zip(SIDES, curves.swapaxes(0, 1), strict=True):
            what = f"worst {side}, t = {self.steps:,} over t = {steps[since]:,}"
            comparisons.append(_fall(what, curve[since], curve[-1]))
            worst = Line(f"worst of {seeds:,} seeds", steps, curve.max(axis=1), colour=1)
            panels.append(
                Panel("t", side, [worst, Line("median", steps, np.median(curve, axis=1), colour=0)])
            )
        shown = deciding(comparisons)
        reason = {
            "holds": "Both sides fall by half or more, on the worst seed.",
            "violated": "The worst seed has stopped falling.",
            "inconclusive": "The worst seed falls, but not clearly by half.",
        }[shown.outcome] + " A finite run is evidence, not proof."
        details = self.setup.to_json() | {"seeds": seeds}
        return Finding(shown.outcome, reason, conditions, shown, comparisons, panels, details)


class _Sides:
    def __init__(self, power: float) -> None:
        self._power, self._least = power, torch.zeros(0)

    def watch(self, chunk: Chunk) -> None:
        weighted = chunk.measurements.of_kind(ExactNorm).latest * chunk.t**self._power
        self._least = weighted if chunk.t == 1 else self._least.minimum(weighted)

    def read(self, chunk: Chunk) -> Tensor:
        return torch.stack([chunk.measurements.of_kind(ExactNorm).latest, self._least])


def _fall(what: str, before: Array, after: Array) -> BoundCheck:
    """A maximum has no bootstrap interval, so the interval is the range over disjoint groups of the seeds."""
    groups = [slice(None), *(slice(first, None, GROUPS) for first in range(GROUPS))]
    ratios = [_ratio(float(before[group].max()), float(after[group].max())) for group in groups]
    measured = Estimate(ratios[0], min(ratios), max(ratios))
    # A slow fall agrees with a limit of zero. Only a group that does not fall at all speaks against it.
    return BoundCheck(what, measured, FALL, refuted_above=math.inf if measured.high < 1 else FALL)


def _ratio(before: float, after: float) -> float:
    if after in (0, math.inf):
        return after
    return after / before if before else math.inf

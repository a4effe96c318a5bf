"""Reddi, Kale and Kumar, "On the Convergence of Adam and Beyond": the running maximum is what converges."""

import math
from dataclasses import replace

import numpy as np
from torch import Tensor

from bench.measures.gradient_norm import ExactNorm
from bench.theory import estimates
from bench.theory.claim import Claim
from bench.theory.findings import BoundCheck, Conditions, Estimate, Finding, Line, Panel, deciding
from bench.theory.givens import Givens
from bench.theory.setups import Setup, trace
from optimizers.amsgrad import AMSGrad

NEAR = 0.1  # to the optimum at −1: a twentieth of the interval
POINTS = 25


class WithoutMaximum(AMSGrad):
    """The registered rule with v̂ = v, which is Adam without its bias correction."""

    def direction(self, g: Tensor, m: Tensor, v: Tensor, v_hat: Tensor) -> Tensor:
        return super().direction(g, m, v, v_hat.zero_())


class Counterexample(Claim):
    steps: int

    def conditions(self, k: Givens) -> Conditions:
        return k.meets("convex", "Zhou 4.1") | {
            "a bounded domain": not k.assumptions["unconstrained"],
            "β₁ < √β₂": k.hyper["beta1"] < math.sqrt(k.hyper["beta2"]),
        }

    def judge(self, seeds: int, conditions: Conditions) -> Finding:
        steps = np.unique(np.linspace(1, self.steps, POINTS).astype(int)).tolist()
        forgetful = replace(self.setup, optimizer=f"{__name__}:{WithoutMaximum.__name__}")
        kept, forgot = (self._mean_iterates(setup, seeds, steps) for setup in (self.setup, forgetful))
        value, low, high = forgot[-1]
        comparisons = [
            BoundCheck(f"AMSGrad's mean x, T = {self.steps:,}", kept[-1], -1 + NEAR),
            BoundCheck("mean progress from x = 0, without the maximum", Estimate(-value, -high, -low), 0.0),
        ]
        shown = deciding(comparisons)
        reason = f"The optimum is −1. With the maximum x ends at {kept[-1].value:.3f}; without, {value:.3f}."
        lines = [
            Line.of("AMSGrad", steps, kept),
            Line.of("without the maximum", steps, forgot, colour=1),
            Line("optimum", steps, np.full(len(steps), -1), style="reference"),
        ]
        panels, details = (
            [Panel("t", "mean x", lines, "linear", "linear")],
            self.setup.to_json() | {"seeds": seeds},
        )
        return Finding(shown.outcome, reason, conditions, shown, comparisons, panels, details)

    def _mean_iterates(self, setup: Setup, seeds: int, steps: list[int]) -> list[Estimate]:
        experiment = setup.experiment(self.steps, measurement_kinds=[ExactNorm])
        return [
            estimates.mean(row) for row in trace(experiment, range(seeds), steps, lambda chunk: chunk.x[:, 0])
        ]

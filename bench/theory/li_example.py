"""Example 1 of Li and Orabona: a step size that includes g_t can point uphill in expectation."""

import math
from typing import Any

import numpy as np

import optimizers
from bench.theory.claim import Claim
from bench.theory.estimates import exact
from bench.theory.findings import BoundCheck, Conclusion, Conditions, Finding, Line, Panel, deciding
from bench.theory.givens import Givens
from bench.theory.setups import Setup

EXPONENTS = (0.0, 0.1)  # the two ε of Appendix A.1
STEPS = {False: "undelayed", True: "delayed"}


def expected_progress(setup: Setup, **hyper: Any) -> float:
    """E⟨η g, ∇f⟩ / α for the first step, summed over the noise's outcomes: sampling would miss its sign."""
    problem: Any = setup.problem()
    start = problem.start.double()[None]
    gradient, terms = problem.gradient(start), []
    for noise, probability in problem.outcomes:
        x = start.clone()
        x.grad = problem.sampled_gradient(start, start.new_tensor(noise), gradient)
        optimizers.create(setup.optimizer_source, [x], **setup.hyper | hyper).step()
        terms.append(probability * float(((start - x) * gradient).sum()))
    return math.fsum(terms) / setup.hyper["lr"]


class Uphill(Claim):
    """On the first step, the paper's A is β."""

    def conditions(self, k: Givens) -> Conditions:
        problem: Any = self.setup.problem()
        bias = math.fsum(noise * probability for noise, probability in problem.outcomes)
        return k.meets("convex", "Li H1", "Li H4") | {"Li H3": abs(bias) < 1e-9}

    def judge(self, seeds: int, conditions: Conditions) -> Finding:
        comparisons = []
        for eps in EXPONENTS:
            uphill, downhill = (expected_progress(self.setup, eps=eps, delayed=delayed) for delayed in STEPS)
            comparisons += [
                BoundCheck(f"undelayed step's expected progress / α, ε = {eps:g}", exact(uphill), 0.0),
                BoundCheck(f"delayed step's expected regress / α, ε = {eps:g}", exact(-downhill), 0.0),
            ]
        shown = deciding(comparisons)
        outcome: Conclusion = "holds" if shown.slack > 0 else "violated"  # the inequalities are strict
        reason = {
            "holds": "Summed exactly, the undelayed step goes uphill, and the delayed one downhill.",
            "violated": "The expected progress has the other sign, or none.",
        }[outcome]
        return Finding(outcome, reason, conditions, shown, comparisons, [self._panel()], self.setup.to_json())

    def _panel(self) -> Panel:
        sigmas = np.linspace(0, 20, 21).tolist()
        lines = [
            Line(
                name,
                sigmas,
                [expected_progress(self.setup.on(sigma=sigma), eps=0.0, delayed=delayed) for sigma in sigmas],
                colour=int(delayed),
            )
            for delayed, name in STEPS.items()
        ]
        zero = Line("no progress", sigmas, np.zeros(len(sigmas)), style="reference")
        return Panel("σ", "expected progress / α, at ε = 0", [*lines, zero], "linear", "linear")

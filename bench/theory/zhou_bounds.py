"""Zhou's explicit bounds on the average squared gradient norm: in the mean, and with high probability."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bench.lab.experiment import Experiment
from bench.theory.bound import Bound, Horizon, Terms
from bench.theory.findings import Conditions, Finding
from bench.theory.givens import Givens
from bench.theory.paths import Paths
from bench.theory.zhou_conditions import path_conditions, remarks_schedule, shared_conditions
from bench.theory.zhou_constants import Symbols, Theorem


class MeanBound(Bound):
    """Theorem 4.3 or one of its corollaries, tried with the step size of Remark 4.4."""

    theorem: Theorem
    s: float = 0.5  # that the step size is chosen for
    label: str = "average ‖∇f‖²"

    def experiment(self, steps: int) -> Experiment:
        return replace(super().experiment(steps), schedule=remarks_schedule(self.s))

    def conditions(self, k: Givens) -> Conditions:
        return shared_conditions(k) | k.meets("inf f is known")

    def path_conditions(self, runs: list[Paths]) -> Conditions:
        return path_conditions(runs, self.s)

    def bound(self, k: Givens) -> Terms:
        return self.theorem(_symbols(k)).terms(k.steps, k.dim, k.alpha, k.s)

    def trivial(self, k: Givens) -> float:
        """Returns d·G∞², or less where the problem knows more of its true gradient."""
        return min(k.dim * k.g_inf**2, k.known.get("lipschitz", math.inf) ** 2)

    def describe(self, horizon: Horizon) -> dict[str, Any]:
        constants = self.theorem(_symbols(k := horizon.k))
        at_half = {"bound_at_s_half": constants.bound(k.steps, k.dim, k.alpha, 0.5)}
        return super().describe(horizon) | at_half | constants._asdict()


class QuantileBound(MeanBound):
    """Theorem 5.2 or one of its corollaries. No finite run refutes it: it holds if C′ = 0 suffices."""

    deltas: tuple[float, ...] = (0.5, 0.1, 0.05, 0.01, 0.001)
    open_constant: str = "C′"

    def conditions(self, k: Givens) -> Conditions:
        is_small = 2 * k.alpha * k.sub_gaussian**2 <= k.hyper["eps"]
        return super().conditions(k) | k.meets("Zhou 5.1") | {"α ≤ ε/(2σ²)": is_small}

    def conclude(self, horizons: list[Horizon], conditions: Conditions) -> Finding:
        finding, least = super().conclude(horizons, conditions), list(map(self._least_constant, horizons))
        finding = replace(finding, details=finding.details | {"least_c_prime": least})
        if any(least):
            fits = (f"{c:.3g} at T = {each.run.steps:,}" for c, each in zip(least, horizons, strict=True))
            reason = f"C′ = 0 does not suffice. The least C′ that fits is {', '.join(fits)}."
            return replace(finding, outcome="inconclusive", reason=reason)
        if finding.outcome == "holds":
            return replace(finding, reason=f"C′ = 0 suffices down to δ = {self.deltas[-1]}.")
        return finding

    def _least_constant(self, horizon: Horizon) -> float:
        """C′ adds C′(G∞ + √ε)·log(2/δ)/(Tα) to the bound."""
        k = horizon.k
        per_unit = _symbols(k).scale * np.log(2 / np.array(self.deltas)) / (k.steps * k.alpha)
        return max(0.0, float((np.array([-each.slack for each in horizon.comparisons]) / per_unit).max()))


def _symbols(k: Givens) -> Symbols:
    return Symbols(k.g_inf, k.smoothness, k.gap, k.hyper)

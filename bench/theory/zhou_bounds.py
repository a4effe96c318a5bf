"""Zhou's explicit bounds on the average squared gradient norm: in the mean, and with high probability."""

import math
from dataclasses import dataclass

import numpy as np

from bench.stats import seeds_for_quantile
from bench.theory import estimates
from bench.theory.findings import BoundCheck, Conclusion, Conditions, Finding, Line, Panel, deciding, unmet
from bench.theory.setups import Setup
from bench.theory.zhou_constants import Symbols, Theorem
from bench.theory.zhou_paths import Paths, declared_conditions, experiment, path_conditions, paths, step_size

DELTAS = (0.5, 0.1, 0.05, 0.01, 0.001)
AVERAGE = "average ‖∇f‖²"
VACUOUS = "With s = ½ the bound is above the largest ‖∇f‖² of the problem, so no optimizer could break it."


@dataclass(frozen=True)
class _Bound:
    statement: str
    theorem: Theorem
    setup: Setup
    horizons: tuple[int, ...]  # the values of T
    s: float = 0.5

    def check(self, seeds: int) -> Finding:
        conditions = self._conditions()
        if finding := unmet(conditions):
            return finding
        runs = [paths(self.setup, steps, self.s, seeds) for steps in self.horizons]
        conditions |= path_conditions(runs, self.s)
        return unmet(conditions) or self._judge(runs, conditions)

    def _conditions(self) -> Conditions:
        is_known = self.setup.problem().facts.infimum is not None
        return declared_conditions(self.setup) | {"inf f is known": is_known}

    def _judge(self, runs: list[Paths], conditions: Conditions) -> Finding:
        raise NotImplementedError

    def _symbols(self, run: Paths) -> Symbols:
        facts = run.problem.facts
        gap = float(run.problem.value(run.problem.start[None])) - (facts.infimum or 0)
        return Symbols(facts.g_inf, facts.smoothness, gap, self.setup.hyper)

    def _bound(self, run: Paths, s: float) -> float:
        return self.theorem(self._symbols(run)).bound(run.steps, run.problem.dim, run.alpha, s)

    def _is_telling(self, run: Paths) -> bool:
        """Judged at s = ½, since the bound at the paths' own s rises with a bad rule's gradients."""
        return self._bound(run, 0.5) < trivial_bound(run)

    def _details(self, runs: list[Paths]) -> dict[str, object]:
        each = [
            {"steps": run.steps, "alpha": run.alpha, "s": run.least_s}
            | {"bound_at_s_half": self._bound(run, 0.5)}
            | self.theorem(self._symbols(run))._asdict()
            for run in runs
        ]
        return self.setup.to_json() | {"seeds": len(runs[0].averages), "horizons": each}


def trivial_bound(run: Paths) -> float:
    """d·G∞², or less where the problem knows more of its true gradient."""
    return min(run.problem.dim * run.problem.facts.g_inf**2, run.problem.facts.lipschitz**2)


class MeanBound(_Bound):
    """It must hold at the measured paths' least s, and is refuted only at s = ½, which any path meets."""

    def _judge(self, runs: list[Paths], conditions: Conditions) -> Finding:
        comparisons = [
            BoundCheck(
                f"mean {AVERAGE}, T = {run.steps:,}",
                estimates.mean(run.averages),
                bound=self._bound(run, run.least_s),
                refuted_above=self._bound(run, 0.5),
            )
            for run in runs
        ]
        telling = [each for each, run in zip(comparisons, runs, strict=True) if self._is_telling(run)]
        shown = deciding(telling) if telling else comparisons[-1]
        reason = {
            "holds": f"Below the bound at each T where that is not trivial ({len(telling)} of {len(runs)}).",
            "violated": f"Above the bound, even with s = ½, where it is {shown.refuted_above:.3g}.",
            "inconclusive": "Neither clearly below the bound with the paths' own s, nor above it with s = ½.",
        }[shown.outcome]
        panels = [self._panel(runs, comparisons)]
        outcome, reason = (shown.outcome, reason) if telling else ("inconclusive", VACUOUS)
        return Finding(outcome, reason, conditions, shown, comparisons, panels, self._details(runs))

    def _panel(self, runs: list[Paths], comparisons: list[BoundCheck]) -> Panel:
        steps = self.horizons
        lines = [
            Line.of("measured", steps, [each.measured for each in comparisons]),
            Line("bound, paths' s", steps, [each.bound for each in comparisons], style="bound", colour=1),
            Line(
                "bound, s = ½", steps, [each.refuted_above for each in comparisons], style="bound", colour=2
            ),
            Line("trivial bound", steps, [trivial_bound(run) for run in runs], style="reference"),
        ]
        return Panel("T", f"mean {AVERAGE}", lines)


class QuantileBound(_Bound):
    """The paper leaves C′ open, so no finite run refutes it: it holds if C′ = 0 suffices."""

    def _conditions(self) -> Conditions:
        experiments = [experiment(self.setup, steps, self.s) for steps in self.horizons]
        is_small = all(
            2 * step_size(each) * each.problem.facts.sub_gaussian**2 <= each.hyper["eps"]
            for each in experiments
        )
        return super()._conditions() | self.setup.meets("Zhou 5.1") | {"α ≤ ε/(2σ²)": is_small}

    def _judge(self, runs: list[Paths], conditions: Conditions) -> Finding:
        rows = [self._quantiles(run) for run in runs]
        telling = [each for row, run in zip(rows, runs, strict=True) if self._is_telling(run) for each in row]
        least = [self._least_constant(run, row) for run, row in zip(runs, rows, strict=True)]
        shown = deciding(telling) if telling else rows[-1][-1]
        holds = bool(telling) and shown.outcome == "holds" and not any(least)
        if holds:
            reason = f"C′ = 0 suffices down to δ = {DELTAS[-1]}."
        elif any(least):
            fits = ", ".join(
                f"{each:.3g} at T = {run.steps:,}" for each, run in zip(least, runs, strict=True)
            )
            reason = f"C′ = 0 does not suffice. The least C′ that fits is {fits}."
        elif not telling:
            reason = VACUOUS
        else:
            needed = seeds_for_quantile(DELTAS[-1], (1 + estimates.CONFIDENCE) / 2)
            reason = (
                f"C′ = 0 fits the quantiles but not their intervals; δ = {DELTAS[-1]} needs {needed:,} seeds."
            )
        comparisons = [each for row in rows for each in row]
        details = self._details(runs) | {"least_c_prime": least}
        outcome: Conclusion = "holds" if holds else "inconclusive"
        return Finding(outcome, reason, conditions, shown, comparisons, self._panels(rows), details)

    def _quantiles(self, run: Paths) -> list[BoundCheck]:
        return [
            BoundCheck(
                f"{1 - delta:g}-quantile of {AVERAGE}, T = {run.steps:,}",
                estimates.upper_quantile(run.averages, delta),
                bound=self._bound(run, run.least_s),
                refuted_above=math.inf,
            )
            for delta in DELTAS
        ]

    def _least_constant(self, run: Paths, row: list[BoundCheck]) -> float:
        """C′ adds C′(G∞ + √ε)·log(2/δ)/(Tα) to the bound."""
        per_unit = self._symbols(run).scale * np.log(2 / np.array(DELTAS)) / (run.steps * run.alpha)
        return max(0.0, float((np.array([-each.slack for each in row]) / per_unit).max()))

    def _panels(self, rows: list[list[BoundCheck]]) -> list[Panel]:
        x, lines = -np.log(DELTAS), []
        for colour, (steps, row) in enumerate(zip(self.horizons, rows, strict=True)):
            lines += [
                Line.of(f"T = {steps:,}", x, [each.measured for each in row], colour),
                Line("bound, C′ = 0", x, [each.bound for each in row], style="bound", colour=colour),
            ]
        label = f"(1 − δ)-quantile of {AVERAGE}"
        return [
            Panel("log(1/δ)", label, lines, "linear"),
            Panel(
                "log(1/δ)",
                f"the same at T = {self.horizons[-1]:,}, enlarged",
                lines[-2:-1],
                "linear",
                "linear",
            ),
        ]

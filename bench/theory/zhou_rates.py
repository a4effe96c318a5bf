"""Zhou's Remark 4.4: with α ∝ d^(−½)·T^(−¼−s/2), the rate is O(√d / T^(¾−s/2) + d/T)."""

import math

import numpy as np

from bench.theory import estimates
from bench.theory.claim import Claim
from bench.theory.findings import BoundCheck, Conditions, Estimate, Finding, Line, Panel, deciding, unmet
from bench.theory.givens import Givens
from bench.theory.paths import Paths
from bench.theory.setups import Setup
from bench.theory.zhou_conditions import path_conditions, remarks_schedule, shared_conditions

MOST_SEEDS = 50  # enough to give an exponent to within 0.01


def rate(run: Paths, s: float) -> float:
    return math.sqrt(run.dim) / run.steps ** (0.75 - s / 2) + run.dim / run.steps


class Rate(Claim):
    """T varies at the first of `dims`, and d at the middle one of `horizons`. The task has a setting `s`.

    Only T is judged. From a fixed distance, even a rule that ignores d has the remark's exponent in d.
    """

    growth_rates: tuple[float, ...]
    horizons: tuple[int, ...]
    dims: tuple[int, ...]

    def conditions(self, k: Givens) -> Conditions:
        return shared_conditions(k)

    def judge(self, seeds: int, conditions: Conditions) -> Finding:
        seeds, sizes = min(seeds, MOST_SEEDS), {"T": self.horizons, "d": self.dims}
        comparisons, in_d, lines = [], [], {axis: list[Line]() for axis in sizes}
        for colour, s in enumerate(self.growth_rates):
            runs = self._runs(s, seeds)
            conditions |= path_conditions([*runs["T"], *runs["d"]], s)
            measured, claimed = _exponents(self.horizons, runs["T"], s)
            bound = claimed + estimates.logarithm_allowance(self.horizons)
            comparisons.append(BoundCheck(f"exponent in T, s = {s:g}", measured, bound))
            measured, claimed = _exponents(self.dims, runs["d"], s)
            in_d.append({"s": s, "measured": measured.value, "remark": claimed})
            for axis in sizes:
                lines[axis] += _lines(sizes[axis], runs[axis], s, colour)
        shown = deciding(comparisons)
        reason = {
            "holds": "No exponent in T is above the remark's, up to one logarithm.",
            "violated": "Slower than the remark's rate by more than a logarithm.",
            "inconclusive": "The exponent's interval contains the limit.",
        }[shown.outcome]
        panels = [Panel(axis, "mean average ‖∇f‖²", lines[axis]) for axis in sizes]
        details = self.setup.to_json() | {"seeds": seeds, "exponents_in_d": in_d}
        return unmet(conditions) or Finding(
            shown.outcome, reason, conditions, shown, comparisons, panels, details
        )

    def _runs(self, s: float, seeds: int) -> dict[str, list[Paths]]:
        setups, middle = (
            [self.setup.on(s=s, dim=dim) for dim in self.dims],
            self.horizons[len(self.horizons) // 2],
        )
        return {
            "T": [_paths(setups[0], steps, s, seeds) for steps in self.horizons],
            "d": [_paths(setup, middle, s, seeds) for setup in setups],
        }


def _paths(setup: Setup, steps: int, s: float, seeds: int) -> Paths:
    return setup.paths(setup.experiment(steps, schedule=remarks_schedule(s)), seeds)


def _exponents(sizes: tuple[int, ...], runs: list[Paths], s: float) -> tuple[Estimate, float]:
    """The measured one, and the remark's."""
    measured = estimates.exponent(sizes, np.stack([run.averages for run in runs]), estimates.row_means)
    return measured, estimates.log_slope(sizes, [rate(run, s) for run in runs])


def _lines(sizes: tuple[int, ...], runs: list[Paths], s: float, colour: int) -> list[Line]:
    means = [estimates.mean(run.averages) for run in runs]
    shape = [means[0].value * rate(run, s) / rate(runs[0], s) for run in runs]
    return [
        Line.of(f"s = {s:g}", sizes, means, colour),
        Line("the remark's rate, from the first point", sizes, shape, style="bound", colour=colour),
    ]

"""Theorems 3 and 4 of Li and Orabona: one setting of the global step size adapts to the noise level.

Both bound E[z^(½−ε)], where z is f(x̄_T) − f* in Theorem 3 and min_t ‖∇f(x_t)‖² in Theorem 4. Their
constant γ = O(log T) is not given, so only exponents can be compared.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from bench.lab.chunk import Chunk
from bench.lab.experiment import Experiment
from bench.measures.gradient_norm import ExactNorm
from bench.stats import quantile
from bench.theory import estimates
from bench.theory.claim import Claim
from bench.theory.estimates import Array
from bench.theory.findings import BoundCheck, Conditions, Finding, Line, Panel, deciding
from bench.theory.givens import Givens
from bench.theory.setups import Setup, log_spaced, trace
from optimizers import Rule, State

DELTA = 0.01
SIDES = {3: "f(x̄_T) − f*", 4: "min ‖∇f‖²"}
SGD_STEP_SIZES = 2.0 ** -torch.arange(13)  # in units of 1/M
TUNING_SEEDS = 100
SGD_SEEDS = 1000
NOISELESS_SEEDS = 2  # all alike


class StepSizeGrid(Rule):
    """SGD whose rows take the step sizes in turn, so that one batch tries them all."""

    elementwise = True

    def init(self, x: Tensor) -> State:
        return {"share": SGD_STEP_SIZES.repeat(len(x) // len(SGD_STEP_SIZES))[:, None]}

    def direction(self, g: Tensor, share: Tensor) -> Tensor:
        return g * share


class NoiseAdaptive(Claim):
    theorem: Literal[3, 4]
    noise_levels: tuple[float, ...]
    steps: int

    @property
    def _power(self) -> float:
        return 0.5 - self.setup.hyper["eps"]

    def judge(self, seeds: int, conditions: Conditions) -> Finding:
        steps = log_spaced(self.steps)
        comparisons, means, tails, sgd = [], [], [], []
        for colour, noise in enumerate(self.noise_levels):
            setup, count = self.setup.on(noise=noise), seeds if noise else NOISELESS_SEEDS
            z = self._trace(setup, range(count), steps)
            lr, tuned = self._tuned_sgd(setup, min(count, SGD_SEEDS), steps)
            comparisons += self._exponents(noise, steps, z)
            own, theirs = ([estimates.mean(row**self._power) for row in each] for each in (z, tuned))
            sgd.append({"noise": noise, "lr": lr, "measured": theirs[-1].value, "adaptive": own[-1].value})
            means += [
                Line.of(f"noise {noise:g}", steps, own, colour),
                Line(
                    "SGD, tuned for that noise",
                    steps,
                    [each.value for each in theirs],
                    None,
                    "reference",
                    colour,
                ),
                self._claimed(steps, own[-1].value, self._power * self._decay(noise), colour),
            ]
            tail = [quantile(row, DELTA).value for row in z]
            tails += [
                Line(f"noise {noise:g}", steps, tail, colour=colour),
                self._claimed(steps, tail[-1], self._decay(noise), colour),
            ]
        shown, side = deciding(comparisons), SIDES[self.theorem]
        reason = {
            "holds": "With one α and β, no slower than the bound at any noise level, up to logarithms.",
            "violated": "Slower than the bound by more than its logarithms.",
            "inconclusive": "The exponent's interval contains the limit.",
        }[shown.outcome]
        panels = [
            Panel("T", f"mean of ({side})^{self._power:g}", means),
            Panel("T", f"{1 - DELTA:g}-quantile of {side}", tails),
        ]
        details = self.setup.to_json() | {"seeds": seeds, "tuned_sgd": sgd}
        return Finding(shown.outcome, reason, conditions, shown, comparisons, panels, details)

    def conditions(self, k: Givens) -> Conditions:
        hyper, noisiest = k.hyper, self.setup.on(noise=max(self.noise_levels)).givens()
        factor, eps = (4 if self.theorem == 3 else 2), hyper["eps"]
        conditions = noisiest.meets("unconstrained", "Li H1", "Li H4′") | {
            "the step size leaves out g_t": hyper.get("delayed", True),
            f"{factor}αM < β^(½+ε)": factor * hyper["lr"] * k.smoothness < hyper["beta"] ** (0.5 + eps),
        }
        if self.theorem == 4:
            return conditions | {"0 < ε < ½": 0 < eps < 0.5}
        return conditions | k.meets("convex", "inf f is known") | {"0 ≤ ε < ½": 0 <= eps < 0.5}

    def _experiment(self, setup: Setup) -> Experiment:
        return setup.experiment(
            self.steps, measurement_kinds=[ExactNorm], iterate="average" if self.theorem == 3 else "last"
        )

    def _trace(self, setup: Setup, seeds: range, steps: Sequence[int]) -> Array:
        """z for each T. The step sizes do not depend on T, so one run serves all."""
        return trace(self._experiment(setup), seeds, steps, self._side)

    def _side(self, chunk: Chunk) -> Tensor:
        if self.theorem == 4:
            return chunk.measurements.of_kind(ExactNorm).least
        return chunk.value(chunk.iterate.point(chunk.t)) - (chunk.problem.facts.infimum or 0)

    def _tuned_sgd(self, setup: Setup, seeds: int, steps: Sequence[int]) -> tuple[float, Array]:
        """The constant step size that is best at the last T, chosen on seeds that do not score it."""
        largest, trials = 1 / setup.problem().facts.smoothness, len(SGD_STEP_SIZES) * min(seeds, TUNING_SEEDS)
        grid = replace(setup, optimizer=f"{__name__}:{StepSizeGrid.__name__}", hyper={"lr": largest})
        chunk = Chunk(self._experiment(grid), range(seeds, seeds + trials))
        for _ in range(self.steps):
            chunk.step()
        scores = self._side(chunk).pow(self._power).view(-1, len(SGD_STEP_SIZES)).mean(dim=0)
        lr = largest * float(SGD_STEP_SIZES[scores.nan_to_num(math.inf).argmin()])
        return lr, self._trace(replace(setup, optimizer="sgd", hyper={"lr": lr}), range(seeds), steps)

    def _decay(self, noise: float) -> float:
        """The p of z = Õ(T^−p): the first term of the maximum without noise, and the second with it."""
        return self._power if noise else 1.0

    def _exponents(self, noise: float, steps: list[int], z: Array) -> list[BoundCheck]:
        """Of the theorem's mean and its remark's quantile, in T over the last decade."""
        window, power = _last_decade(steps), self._power
        z, logarithm = z[-len(window) :], estimates.logarithm_allowance(window)
        if not noise and self.setup.hyper["eps"]:  # with ε > 0, γ's logarithm is a multiple of σ²
            logarithm = 0.0
        claimed = -self._decay(noise) + logarithm * (1 if noise else 1 / power)  # the power of γ
        mean = estimates.exponent(window, z**power, estimates.row_means)
        tail = estimates.exponent(window, z, lambda rows: [quantile(row, DELTA).value for row in rows])
        return [
            BoundCheck(f"exponent in T of the mean, noise {noise:g}", mean, power * claimed),
            BoundCheck(f"exponent in T of the {1 - DELTA:g}-quantile, noise {noise:g}", tail, claimed),
        ]

    @staticmethod
    def _claimed(steps: list[int], last: float, decay: float, colour: int) -> Line:
        window = np.array(_last_decade(steps))
        values = last * (window / window[-1]) ** -decay
        return Line("the bound's slope, to the last point", window, values, style="bound", colour=colour)


def _last_decade(steps: list[int]) -> list[int]:
    return [step for step in steps if step >= round(steps[-1] / 10)]

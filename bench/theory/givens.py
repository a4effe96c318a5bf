"""What a claim is given: the constants of a problem, or those that stored runs measured."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

from bench.errors import unknown
from bench.lab.problem import Facts, Problem
from bench.theory.findings import Conditions

CONSTANTS = {  # each with the condition that fails where a claim reads it and there is none
    "steps": "T is given",
    "dim": "d is known",
    "alpha": "the step size is constant",
    "s": "s is known",
    "delta": "the claim has deltas",
    "clip": "gradients are clipped",
    "gap": "inf f is known",
    "infimum": "inf f is known",
    **{
        name: f"{name} is declared"
        for name in (
            "smoothness",
            "l0",
            "l1",
            "lipschitz",
            "g_inf",
            "noise_bound",
            "sub_gaussian",
            "noise_variance",
        )
    },
}
ASSUMPTIONS = (*Facts().assumptions, "inf f is known")


@dataclass(frozen=True)
class Givens:
    """Has each of `CONSTANTS` as an attribute, and notes what a claim asks for."""

    hyper: dict[str, Any]  # the optimizer's hyperparameters, defaults included
    known: dict[str, float]
    assumptions: dict[str, bool]
    stand_in: float = math.inf  # for a constant that is not known
    lacked: set[str] = field(default_factory=set)  # the constants that were read, and are not known
    assumed: set[str] = field(default_factory=set)  # the assumptions that were asked about

    def __getattr__(self, name: str) -> Any:
        if name not in CONSTANTS:
            raise AttributeError(str(unknown("constant", name, [*CONSTANTS, "hyper", "meets"])))
        if name not in self.known:
            self.lacked.add(name)
        return self.known.get(name, self.stand_in)

    def meets(self, *assumptions: str) -> Conditions:
        """Returns these assumptions as conditions. One that nothing speaks against is met."""
        for name in set(assumptions) - set(ASSUMPTIONS):
            raise ValueError(str(unknown("assumption", name, ASSUMPTIONS)))
        self.assumed.update(assumptions)
        return {name: self.assumptions.get(name, True) for name in assumptions}

    def at(self, **constants: float) -> Self:
        """Returns it with further constants. The two share their notes."""
        return replace(self, known=self.known | constants)

    def lacking(self) -> Conditions:
        """Returns a failed condition for each constant that was read and is not known."""
        return {CONSTANTS[name]: False for name in sorted(self.lacked)}


def declared_givens(problem: Problem, hyper: dict[str, Any]) -> Givens:
    """Returns what a problem declares. An L-smooth one is also (L, 0)-smooth."""
    facts = problem.facts
    known = {name: value for name, value in vars(facts).items() if name in CONSTANTS}
    if facts.l0 == math.inf:
        known["l0"] = facts.smoothness
    if facts.infimum is not None:
        known["gap"] = float(problem.value(problem.start[None])) - facts.infimum
    known = {name: value for name, value in known.items() if value is not None and math.isfinite(value)}
    assumptions = facts.assumptions | {"inf f is known": facts.infimum is not None}
    return Givens(hyper, known | {"dim": problem.dim}, assumptions)

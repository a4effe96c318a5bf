"""The interface of every claim that `verify` checks, ours or the user's."""

import dataclasses
from typing import dataclass_transform

from bench.errors import InputError
from bench.lab.problem_checks import check_problem
from bench.theory.findings import Conditions, Finding, unmet
from bench.theory.givens import Givens
from bench.theory.setups import Setup


@dataclass_transform(kw_only_default=True)
@dataclasses.dataclass(kw_only=True)
class Claim:
    """A subclass sets its fields as class attributes, and defines `conditions` and `judge`."""

    setup: Setup
    statement: str = ""  # by default, the first line of the class's docstring

    def __init_subclass__(cls) -> None:
        if "statement" not in vars(cls):
            cls.statement = (cls.__doc__ or cls.__name__).strip().partition("\n")[0]
        # A dataclass would ignore a new default that has no annotation, and refuse one that is a list.
        for field in dataclasses.fields(cls):
            if field.name in vars(cls):
                cls.__annotations__.setdefault(field.name, field.type)
                if isinstance(default := vars(cls)[field.name], list):
                    setattr(cls, field.name, tuple(default))
        dataclasses.dataclass(cls, kw_only=True)

    def conditions(self, k: Givens) -> Conditions:
        """Returns each condition in words, and whether it is met."""
        return {}

    def judge(self, seeds: int, conditions: Conditions) -> Finding:
        """Makes the runs, once the conditions are met, and returns what they show."""
        raise InputError(f"{type(self).__name__} has no judge. Subclass bench.theory.Bound, or define one.")

    def check_setup(self) -> None:
        """Refuses a problem whose declared constants are wrong, before any claim's work begins."""
        check_problem(self.setup.problem())

    def check(self, seeds: int) -> Finding:
        """Returns the claim's finding on this many seeds."""
        conditions = self.conditions_before_running()
        return unmet(conditions) or self.judge(seeds, conditions)

    def conditions_before_running(self) -> Conditions:
        k = self.setup.givens()
        return self.checked_conditions(k) | k.lacking()

    def checked_conditions(self, k: Givens) -> Conditions:
        """Returns `conditions`, if each is a name with a truth value."""
        found = self.conditions(k)
        if not isinstance(found, dict) or not all(is_met in (True, False) for is_met in found.values()):
            example = '{"α ≤ 1/L": k.alpha <= 1 / k.smoothness}'
            raise InputError(f"{type(self).__name__}.conditions must return a dict such as {example}.")
        return {str(name): bool(is_met) for name, is_met in found.items()}


def met_in_any(*cases: Conditions) -> Conditions:
    """Returns the conditions of which only those fail that fail in every case."""
    return {name: any(case.get(name, True) for case in cases) for name in cases[0]}


def met_in_all(*cases: Conditions) -> Conditions:
    return {name: all(case.get(name, True) for case in cases) for each in cases for name in each}

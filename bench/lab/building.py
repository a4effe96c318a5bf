"""Builds a problem from its class's name, and says what a planner needs to know of it."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from bench.errors import InputError
from bench.lab.problem import SETTINGS, Problem
from bench.lab.problem_checks import check_problem
from bench.plugins.signatures import declared_settings
from bench.plugins.unread import refuse_unread
from bench.seeding import forked_globals, seed_globals
from datamodules.streams import stream
from optimizers.loading import load_object

RECIPE = {"steps": 1000, "iterate": "last"}


@contextlib.contextmanager
def fixed_draws(purpose: str) -> Iterator[None]:
    """Seeds the global generators for the block, so that random data is the same in every process."""
    with forked_globals(cpu := torch.device("cpu")):
        seed_globals(stream(0, purpose), cpu)
        yield


def load_fixed(source: str) -> Any:
    """Loads an object from a file that may draw random data as it is imported."""
    with fixed_draws("problem's file"):
        return load_object(source)


def create_problem(source: str, settings: dict[str, Any], steps: int) -> Problem:
    """Builds the problem whose class `source` names. All seeds meet the same one."""
    kind = load_fixed(source)
    length = {"steps": steps} if "steps" in inspect.signature(kind).parameters else {}
    with fixed_draws("problem"):
        problem: Problem = kind(**length, **settings)
    return problem.finish()


def describe_problem(source: str) -> dict[str, Any]:
    """Returns the fields of a plug-in problem's `TaskSpec`, once it has passed the checks at its defaults."""
    kind = load_object(source)
    refuse_unread(kind, Problem, optional=["diagnostics"])
    recipe, arguments = RECIPE | kind.recipe, _arguments(kind)
    if not arguments["required"]:
        problem, again = (create_problem(source, arguments["settings"], recipe["steps"]) for _ in range(2))
        check_problem(problem)
        if not torch.equal(_first_gradient(problem), _first_gradient(again)):
            raise InputError(f"{kind.__name__} is another problem each time it is built. Seed its generator.")
    return {"family": "synthetic", "recipe": recipe} | arguments


def _arguments(kind: Any) -> dict[str, Any]:
    if kind.__init__ is not Problem.__init__:
        return declared_settings(kind, given=["steps"])
    names = [name for name in SETTINGS if not (hasattr(kind, "start") and name in ("dim", "distance"))]
    settings = {name: type(getattr(Problem, name))(getattr(kind, name)) for name in names}
    return {"settings": settings, "required": [], "limits": {name: SETTINGS[name] for name in names}}


def _first_gradient(problem: Problem) -> torch.Tensor:
    return torch.cat([problem.start, problem.gradient(problem.start[None])[0]])

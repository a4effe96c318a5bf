"""Runs with the step size of Zhou's Remark 4.4, and the conditions that all of the paper's claims share."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bench.config.catalog import find_other
from bench.lab.batch import simulate
from bench.lab.experiment import Experiment
from bench.lab.problem import Problem
from bench.theory.estimates import Array
from bench.theory.findings import Conditions
from bench.theory.setups import Setup

ROUNDING = 1e-6  # of float32 gradients


@dataclass(frozen=True)
class Paths:
    """The seeds of one setup and one T."""

    problem: Problem
    steps: int
    alpha: float
    averages: Array  # each seed's (1/(T−1)) Σ_{t=2..T} ‖∇f(x_t)‖²
    g_inf: float  # the largest gradient entry on any path
    least_s: float  # for which ‖g_{1:T,i}‖₂ ≤ G∞·T^s on every path, with the declared G∞


def experiment(setup: Setup, steps: int, s: float) -> Experiment:
    return setup.experiment(steps, schedule=find_other("schedule", "zhou").choose({"s": s}))


def step_size(planned: Experiment) -> float:
    return planned.hyper["lr"] * planned.lr_factor(0)


@functools.lru_cache(maxsize=16)  # Sections 4 and 5 speak of the same runs
def paths(setup: Setup, steps: int, s: float, seeds: int) -> Paths:
    planned = experiment(setup, steps, s)
    found, problem = simulate(planned, range(seeds)), planned.problem
    growth = found["s"] - math.log(problem.facts.g_inf) / math.log(steps)
    return Paths(
        problem=problem,
        steps=steps,
        alpha=step_size(planned),
        averages=found["avg_sq_grad_norm"],
        g_inf=float(np.nan_to_num(found["g_inf"]).max()),
        least_s=max(0.0, float(np.nan_to_num(growth, nan=0.5).max())),
    )


def declared_conditions(setup: Setup) -> Conditions:
    hyper = setup.hyper
    conditions = setup.meets("unconstrained", "Zhou 4.1", "Zhou 4.2") | {"ε > 0": hyper["eps"] > 0}
    return conditions | ({"β₁ < √β₂": hyper["beta1"] < math.sqrt(hyper["beta2"])} if "beta1" in hyper else {})


def path_conditions(runs: Iterable[Paths], s: float) -> Conditions:
    is_met = all(
        run.g_inf <= run.problem.facts.g_inf * (1 + ROUNDING) and run.least_s <= s + ROUNDING for run in runs
    )
    return {f"‖g_t‖∞ ≤ G∞ and ‖g_1:T,i‖ ≤ G∞·T^{s:g} on every path": is_met}

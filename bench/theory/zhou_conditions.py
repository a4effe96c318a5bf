"""The conditions that all of Zhou's claims share, and the step size of Remark 4.4."""

import math
from collections.abc import Iterable

from bench.config.catalog import find_other
from bench.config.run_config import Choice
from bench.theory.findings import Conditions
from bench.theory.givens import Givens
from bench.theory.paths import ROUNDING, Paths


def remarks_schedule(s: float) -> Choice:
    return find_other("schedule", "zhou").choose({"s": s})


def shared_conditions(k: Givens) -> Conditions:
    hyper = k.hyper
    conditions = k.meets("unconstrained", "Zhou 4.1", "Zhou 4.2") | {"ε > 0": hyper["eps"] > 0}
    return conditions | ({"β₁ < √β₂": hyper["beta1"] < math.sqrt(hyper["beta2"])} if "beta1" in hyper else {})


def path_conditions(runs: Iterable[Paths], s: float) -> Conditions:
    is_met = all(run.meets_g_inf and run.least_s <= s + ROUNDING for run in runs)
    return {f"‖g_t‖∞ ≤ G∞ and ‖g_1:T,i‖ ≤ G∞·T^{s:g} on every path": is_met}

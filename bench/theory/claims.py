"""Each claim, with the problem and the hyperparameters that it is tried on."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from bench.errors import InputError, unknown
from bench.plugins.finding import is_plugin
from bench.theory import zhou_constants as printed
from bench.theory.claim import Claim
from bench.theory.li_almost_sure import AlmostSure
from bench.theory.li_example import Uphill
from bench.theory.li_rates import NoiseAdaptive
from bench.theory.loading import load_claim
from bench.theory.reddi import Counterexample
from bench.theory.setups import Setup
from bench.theory.zhou_bounds import MeanBound, QuantileBound
from bench.theory.zhou_rates import Rate

# Each coordinate starts at 1.5, where f is concave and ‖∇f‖² is 85% of its largest value.
WELLS = {"dim": 10, "distance": 1.5 * math.sqrt(10), "noise": 0.25, "distribution": "bounded"}

# With ε = G∞² and moderate β's, a rule that stands still is above each of Zhou's bounds at the last T.
ZHOU = {"lr": 1.5, "eps": (1 + math.sqrt(3) * 0.25) ** 2}
AMSGRAD = Setup("nonconvex", WELLS, "amsgrad", ZHOU | {"beta1": 0.4, "beta2": 0.8})
RMSPROP = Setup("nonconvex", WELLS, "rmsprop", ZHOU | {"beta": 0.9})
ADAGRAD = Setup("nonconvex", WELLS, "adagrad", ZHOU)
HORIZONS = (1000, 4000, 16000)

LI_ALMOST_SURE = {"lr": 1.0, "beta": 1.0, "eps": 0.25}
LI_RATES = {"lr": 1.0, "beta": 25.0}
NOISE_LEVELS = (0.0, 0.1, 1.0)


def _rate(statement: str, dense: Setup) -> Rate:
    """The distance is fixed, since the remark takes Δ for a constant as d grows."""
    settings: dict[str, Any] = {"distance": 2.0, "noise": 0.25, "distribution": "bounded"}
    sparse = replace(dense, task="sparse", settings=settings)
    return Rate(
        statement=statement,
        setup=sparse,
        growth_rates=(0.3, 0.4, 0.5),
        horizons=(250, 1000, 4000),
        dims=(16, 64, 256),
    )


CLAIMS: dict[str, Claim] = {
    "zhou_4.3": MeanBound(
        statement="Zhou, Theorem 4.3: AMSGrad in the mean",
        theorem=printed.theorem_4_3,
        setup=AMSGRAD,
        horizons=HORIZONS,
    ),
    "zhou_4.5": MeanBound(
        statement="Zhou, Corollary 4.5: RMSProp in the mean",
        theorem=printed.corollary_4_5,
        setup=RMSPROP,
        horizons=HORIZONS,
    ),
    "zhou_4.6": MeanBound(
        statement="Zhou, Corollary 4.6: AdaGrad in the mean",
        theorem=printed.corollary_4_6,
        setup=ADAGRAD,
        horizons=HORIZONS,
    ),
    "zhou_5.2": QuantileBound(
        statement="Zhou, Theorem 5.2: AMSGrad's quantiles",
        theorem=printed.theorem_5_2,
        setup=AMSGRAD,
        horizons=HORIZONS,
    ),
    "zhou_5.4": QuantileBound(
        statement="Zhou, Corollary 5.4: RMSProp's quantiles",
        theorem=printed.corollary_5_4,
        setup=RMSPROP,
        horizons=HORIZONS,
    ),
    "zhou_5.5": QuantileBound(
        statement="Zhou, Corollary 5.5: AdaGrad's quantiles",
        theorem=printed.corollary_5_5,
        setup=ADAGRAD,
        horizons=HORIZONS,
    ),
    "zhou_4.4_amsgrad": _rate("Zhou, Remark 4.4: AMSGrad's rate in T and d", AMSGRAD),
    "zhou_4.4_rmsprop": _rate("Zhou, Remark 4.4 by Corollary 4.5: RMSProp's rate", RMSPROP),
    "zhou_4.4_adagrad": _rate("Zhou, Remark 4.4 by Corollary 4.6: AdaGrad's rate", ADAGRAD),
    "li_1": AlmostSure(
        statement="Li, Theorem 1: the global step size converges almost surely",
        setup=Setup("nonconvex", WELLS, "adagrad_norm", LI_ALMOST_SURE),
        steps=10_000,
    ),
    "li_2": AlmostSure(
        statement="Li, Theorem 2: the coordinate-wise step size converges almost surely",
        setup=Setup("nonconvex", WELLS, "adagrad_delayed", LI_ALMOST_SURE),
        steps=10_000,
    ),
    "li_3": NoiseAdaptive(
        statement="Li, Theorem 3: the convex rate adapts to the noise",
        theorem=3,
        setup=Setup(
            "quadratic", {"dim": 10, "distance": math.sqrt(10)}, "adagrad_norm", LI_RATES | {"eps": 0.0}
        ),
        noise_levels=NOISE_LEVELS,
        steps=5000,
    ),
    "li_4": NoiseAdaptive(
        statement="Li, Theorem 4: the nonconvex rate adapts to the noise",
        theorem=4,
        setup=Setup(
            "nonconvex", WELLS | {"distribution": "gaussian"}, "adagrad_norm", LI_RATES | {"eps": 0.1}
        ),
        noise_levels=NOISE_LEVELS,
        steps=5000,
    ),
    "li_example_1": Uphill(
        statement="Li, Example 1: the undelayed step can point uphill",
        setup=Setup("li_example", {"sigma": 10.0}, "adagrad_norm", {"lr": 1.0, "beta": 10.0}),
    ),
    "reddi": Counterexample(
        statement="Reddi et al.: AMSGrad needs its maximum",
        setup=Setup(
            "reddi", {"spike": 10.0}, "amsgrad", {"lr": 0.01, "beta1": 0.0, "beta2": 1 / (1 + 10.0**2)}
        ),
        steps=5000,
    ),
}


def select(wanted: Collection[str]) -> dict[str, Claim]:
    """Returns the built-in claims whose names begin with one of these, and then each `file.py:Name`."""
    own = [name for name in wanted if is_plugin("claims", name)]
    beginnings = tuple(name.lower() for name in wanted if name not in own)
    for beginning in beginnings:
        if not beginning or not any(name.startswith(beginning) for name in CLAIMS):
            raise unknown("claim", beginning, CLAIMS)
    found = {name: claim for name, claim in CLAIMS.items() if name.startswith(beginnings)}
    for source in dict.fromkeys(own):
        if (name := Path(source).name) in found:
            raise InputError(f"Two claims are called {name}, and would share their files. Rename one.")
        found[name] = load_claim(source)
    return found

import dataclasses
import math

import pytest

from bench.lab.problems.nonconvex import Nonconvex
from bench.theory import zhou_constants as printed
from bench.theory.claims import CLAIMS
from tests.theory.variants import failed, variant

NARROW = {"dim": 1, "distance": 1.5}
SMALL_GRID = {"growth_rates": (0.5,), "horizons": (100, 400, 1600), "dims": (4, 16, 64)}


@pytest.mark.parametrize(
    ("theorem", "expected"),
    [
        (printed.theorem_4_3, (70, 40 / 3 / 0.6 + 20, 60 / (3 * 0.6 * 0.5) * (1 + 0.32 / 0.6))),
        (printed.corollary_4_5, (70, 40 / 3 + 20, 180 / (3 * 0.5))),
        (printed.corollary_4_6, (70, 40 / 3 + 20, 180 / 3)),
        (printed.theorem_5_2, (140, 80 / 3 / 0.6 + 40, 120 / (3 * 0.6 * 0.5) * (1 + 0.32 / 0.6))),
        (printed.corollary_5_4, (140, 80 / 3 + 16, 120 / (3 * 0.5))),
        (printed.corollary_5_5, (140, 5 * (16 / 3 + 8), 120 / 3)),
    ],
)
def test_the_constants_by_hand(theorem, expected):
    """G∞ = 2, √ε = 3, L = 3, Δ = 7, √β₂ = 0.8 and √(1 − β) = ½."""
    hyper = {"eps": 9, "beta1": 0.4, "beta2": 0.64, "beta": 0.75}
    assert theorem(printed.Symbols(g=2, smoothness=3, gap=7, hyper=hyper)) == pytest.approx(expected)


def test_the_bound_by_hand():
    assert printed.Constants(1, 2, 3).bound(steps=16, dim=5, alpha=0.5, s=0.25) == 1 / 8 + 10 / 16 + 7.5 / 2


@pytest.mark.parametrize(
    ("name", "rule", "outcome"),
    [("zhou_4.3", None, "holds"), ("zhou_4.5", None, "holds"), ("zhou_4.3", "Exploding", "violated")],
)
def test_the_mean_against_its_bound(name, rule, outcome):
    easy = {"beta1": 0.0, "beta2": 0.01} if name == "zhou_4.3" else {"beta": 0.1}  # not trivial at this T
    assert variant(name, rule=rule, hyper=easy, horizons=(2000,)).check(12).outcome == outcome


@pytest.mark.parametrize("name", ["zhou_4.3", "zhou_4.5", "zhou_4.6", "zhou_5.2", "zhou_5.4", "zhou_5.5"])
def test_each_bound_as_verify_sets_it_up_is_below_what_standing_still_scores(name):
    claim = CLAIMS[name]
    steps, hyper = claim.horizons[-1], claim.setup.hyper
    constants = claim.theorem(printed.Symbols(1 + math.sqrt(3) / 4, 2, 10 * math.log(3.25), hyper))
    assert constants.bound(steps, 10, hyper["lr"] / math.sqrt(10 * steps), s=0.5) < 10 * (3 / 3.25) ** 2


def test_a_rule_that_stands_still_violates_the_bound():
    finding = variant("zhou_4.3", rule="Frozen", hyper={"beta1": 0.0, "beta2": 0.01}, horizons=(1000,)).check(
        12
    )
    assert finding.outcome == "violated"
    assert finding.shown.measured.value == pytest.approx(10 * (3 / 3.25) ** 2)


def test_corollary_4_6_fails_in_plain_arithmetic_too():
    """Algorithm 3 on log(1 + x²) with no noise, where G∞ = ε = 1 and L = 2, and so M = (4Δ, 8, 24)."""
    steps, x, v, squares = 2500, 1.5, 0.0, []
    alpha = 0.5 / math.sqrt(steps)
    for _ in range(steps):
        g = 2 * x / (1 + x * x)
        squares.append(g * g)
        v += g * g
        x -= alpha * g / math.sqrt(v + 1)
    left, right = (
        sum(squares[1:]) / (steps - 1),
        4 * math.log(3.25) / (steps * alpha) + 8 / steps + 24 * alpha,
    )
    assert left > 2 * right

    settings = {"dim": 1, "distance": 1.5, "noise": 0}
    finding = variant("zhou_4.6", settings=settings, hyper={"lr": 0.5, "eps": 1.0}, horizons=(steps,)).check(
        12
    )
    assert finding.outcome == "violated"
    assert (finding.shown.measured.value, finding.shown.refuted_above) == pytest.approx(
        (left, right), rel=1e-4
    )


@pytest.mark.parametrize(("name", "steps"), [("zhou_4.3", 1000), ("zhou_5.2", 3000)])
def test_a_bound_that_nothing_could_break_is_inconclusive(name, steps):
    """It is below the largest ‖∇f‖² = 10 only at the small s of a rule that works."""
    finding = variant(name, horizons=(steps,)).check(12)
    assert finding.shown.bound < 10 < finding.details["horizons"][0]["bound_at_s_half"]
    assert finding.outcome == "inconclusive"
    assert "no optimizer could break it" in finding.reason


@pytest.mark.parametrize(
    ("name", "changes", "condition"),
    [
        ("zhou_4.3", {"settings": {"distribution": "gaussian"}}, "Zhou 4.1"),
        ("zhou_4.5", {"task": "quadratic"}, "Zhou 4.1"),
        ("zhou_4.6", {"task": "reddi"}, "unconstrained"),
        ("zhou_4.6", {"task": "logistic"}, "inf f is known"),
        ("zhou_4.3", {"hyper": {"beta1": 0.95}}, "β₁ < √β₂"),
        ("zhou_5.4", {"settings": {"distribution": "heavy_tailed"}}, "Zhou 5.1"),
        ("zhou_5.5", {"hyper": {"eps": 1e-8}}, "α ≤ ε/(2σ²)"),
        ("zhou_4.4_amsgrad", {"settings": {"distribution": "gaussian"}}, "Zhou 4.1"),
    ],
)
def test_a_broken_condition_is_named(name, changes, condition):
    assert condition in failed(variant(name, **changes).check(12))


def test_s_is_checked_on_the_paths():
    """At s = 0 a coordinate is active once on average, and five times or more on some path."""
    sparse = variant(
        "zhou_4.4_amsgrad", settings={"distance": 8}, growth_rates=(0.0,), horizons=(20, 40), dims=(64, 128)
    )
    dense = variant("zhou_4.3", horizons=(100,), s=0.1)
    for claim in (sparse, dense):
        assert "on every path" in failed(claim.check(50))[0]


def test_a_problem_that_understates_its_g_inf_is_caught_on_the_paths(monkeypatch):
    honest = Nonconvex.__init__

    def understated(self, **settings):
        honest(self, **settings)
        self.facts = dataclasses.replace(self.facts, g_inf=1.2)

    monkeypatch.setattr(Nonconvex, "__init__", understated)
    assert "on every path" in failed(variant("zhou_4.3", horizons=(100,)).check(12))[0]


def test_the_quantiles_hold_only_with_enough_seeds():
    claim = variant("zhou_5.4", settings=NARROW, hyper={"lr": 0.5, "beta": 0.1}, horizons=(3000,))
    assert claim.check(3688).outcome == "holds"
    assert (few := claim.check(100)).outcome == "inconclusive"
    assert "3,688 seeds" in few.reason


def test_the_least_c_prime_closes_the_gap_at_the_median():
    hyper = {"lr": 0.5, "beta1": 0.0, "beta2": 0.01, "eps": 1.0}
    settings = NARROW | {"noise": 0}
    finding = variant("zhou_5.2", rule="Frozen", settings=settings, hyper=hyper, horizons=(1600,)).check(12)
    alpha, slope = 0.5 / 40, 3 / 3.25
    bound = 8 * math.log(3.25) / (1600 * alpha) + 16 / 1600 + alpha * 16 / math.sqrt(0.99) * slope
    assert finding.outcome == "inconclusive"
    expected = (slope**2 - bound) * 1600 * alpha / (2 * math.log(4))
    assert finding.details["least_c_prime"] == pytest.approx([expected], rel=1e-4)


@pytest.mark.parametrize(("rule", "outcome", "exponent"), [(None, "holds", -0.5), ("Frozen", "violated", 0)])
def test_the_rate(rule, outcome, exponent):
    finding = variant("zhou_4.4_amsgrad", rule=rule, **SMALL_GRID).check(12)
    assert finding.outcome == outcome
    assert finding.comparisons[0].measured.value == pytest.approx(exponent, abs=0.03)
    assert {each.outcome for each in finding.comparisons} == {outcome}  # none that a still rule passes
    (in_d,) = finding.details["exponents_in_d"]
    assert in_d["remark"] == pytest.approx(math.log((8 / 20 + 64 / 400) / (2 / 20 + 4 / 400), 16))

import pytest

from bench.lab.problems import li_example
from bench.theory.claims import CLAIMS
from tests.theory.variants import failed, variant


@pytest.mark.parametrize(
    ("name", "rule", "outcome"),
    [("li_1", None, "holds"), ("li_2", None, "holds"), ("li_1", "NeverDecaying", "violated")],
)
def test_almost_sure_convergence(name, rule, outcome):
    finding = variant(name, rule=rule, steps=2000).check(120)
    assert finding.outcome == outcome
    assert "evidence, not proof" in finding.reason


@pytest.mark.parametrize(
    ("name", "rule", "outcome"),
    [
        ("li_3", None, "holds"),
        ("li_4", None, "holds"),
        ("li_3", "DecayingTooFast", "violated"),
        ("li_4", "DecayingTooFast", "violated"),
    ],
)
def test_the_adaptive_rates(name, rule, outcome):
    finding = variant(name, rule=rule, noise_levels=(1.0,), steps=600).check(30)
    assert finding.outcome == outcome
    assert rule is None or "holds" not in {each.outcome for each in finding.comparisons}


def test_without_noise_theorem_4_is_allowed_no_logarithm():
    """γ is constant when σ = 0 < ε, so the mean falls as T^−(½−ε) and the quantile as 1/T."""
    finding = variant("li_4", noise_levels=(0.0,), steps=100).check(12)
    assert [each.bound for each in finding.comparisons] == pytest.approx([-0.4, -1])


def test_without_noise_the_bound_is_gradient_descents_and_so_is_the_best_step_size():
    """On x²/2 the step size 1/M lands on the optimum, so x̄_T = x_1/T and √f = √5/T."""
    finding = variant("li_3", settings={"dim": 1}, noise_levels=(0.0,), steps=300).check(12)
    assert finding.outcome == "holds"
    assert finding.shown.measured.value == pytest.approx(-1, abs=0.02)
    (sgd,) = finding.details["tuned_sgd"]
    assert (sgd["lr"], sgd["measured"]) == pytest.approx((1, 5**0.5 / 300))


@pytest.mark.parametrize(
    ("name", "changes", "condition"),
    [
        ("li_1", {"settings": {"distribution": "gaussian"}}, "Li H4"),
        ("li_2", {"task": "quadratic", "settings": {"distribution": "bounded"}}, "Li H2"),
        ("li_2", {"hyper": {"eps": 0.0}}, "0 < ε ≤ ½"),
        ("li_1", {"hyper": {"delayed": False}}, "the step size leaves out g_t"),
        ("li_3", {"task": "nonconvex", "hyper": {"beta": 100.0}}, "convex"),
        ("li_3", {"hyper": {"beta": 16.0}}, "4αM < β^(½+ε)"),
        ("li_4", {"hyper": {"beta": 10.0}}, "2αM < β^(½+ε)"),
        ("li_4", {"hyper": {"eps": 0.0}}, "0 < ε < ½"),
        ("li_4", {"settings": {"distribution": "heavy_tailed"}}, "Li H4′"),
    ],
)
def test_a_broken_condition_is_named(name, changes, condition):
    assert failed(variant(name, **changes).check(12)) == [condition]


def test_example_1_is_the_sum_of_appendix_a1():
    def undelayed(eps):
        return sum(p * g / (10 + g * g) ** (0.5 + eps) for p, g in [(7 / 15, 11), (1 / 5, -14), (1 / 3, -4)])

    finding = CLAIMS["li_example_1"].check(12)
    assert finding.outcome == "holds"
    assert finding.shown.measured.value == pytest.approx(-0.00807, abs=5e-6)
    expected = [undelayed(0), -(10**-0.5), undelayed(0.1), -(10**-0.6)]
    assert [each.measured.value for each in finding.comparisons] == pytest.approx(expected)


@pytest.mark.parametrize(
    "changes", [{"rule": "AlwaysDelayed"}, {"rule": "NeverDelayed"}, {"settings": {"sigma": 1}}]
)
def test_example_1_can_fail(changes):
    assert variant("li_example_1", **changes).check(12).outcome == "violated"


def test_example_1_needs_unbiased_noise(monkeypatch):
    monkeypatch.setitem(li_example.OUTCOMES, 1.0, 0.4)
    assert failed(CLAIMS["li_example_1"].check(12)) == ["Li H3"]

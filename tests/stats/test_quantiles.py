import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from bench.stats import median, quantile, quantile_interval, trial_score

REPEATS = 1000
SLACK = 3 * math.sqrt(0.05 * 0.95 / REPEATS)


def test_diverged_runs_are_worst_and_never_dropped():
    q = quantile([1, 2, 3, math.nan, math.nan], 0.5)
    assert (q.value, q.bound) == (3, math.inf)
    assert quantile([1, math.nan, math.inf], 0.5).value == math.inf
    assert quantile([-math.inf, -math.inf, 1], 0.5).value == -math.inf


@pytest.mark.parametrize(("delta", "needed"), [(0.5, 5), (0.1, 29), (0.05, 59), (0.01, 299)])
def test_a_bound_appears_at_the_stated_number_of_seeds(delta, needed):
    short, enough = quantile(range(needed - 1), delta), quantile(range(needed), delta)
    assert (short.bound, short.seeds_needed) == (None, needed)
    assert (enough.bound, enough.seeds_needed) == (needed - 1, needed)


def test_a_confidence_met_exactly_is_met():
    assert quantile([1, 2, 3], 0.5, confidence=0.875).bound == 3


def test_the_rank_survives_float_rounding():
    for n in (10, 20, 50, 100, 300):
        for percent in range(1, 100):
            assert quantile(range(1, n + 1), percent / 100).value == -(-n * (100 - percent) // 100)


@pytest.mark.parametrize("n", [29, 60, 300, 10_000])
@pytest.mark.parametrize("delta", [0.5, 0.1])
def test_bounds_agree_with_scipy(rng, n, delta):
    sample = rng.normal(size=n)
    one_sided = stats.quantile_test(sample, p=1 - delta, alternative="less").confidence_interval()
    assert quantile(sample, delta).bound == one_sided.high
    assert quantile_interval(sample) == tuple(stats.quantile_test(sample).confidence_interval())


def test_five_seeds_give_no_two_sided_interval():
    assert quantile_interval(range(5)) is None
    assert quantile_interval(range(6)) == (0, 5)


def test_no_values_give_no_number():
    q = quantile([], 0.5)
    assert math.isnan(q.value)
    assert q.bound is None


@pytest.mark.parametrize("arguments", [([1], 0), ([1], 1), ([1], 0.1, 95), ([[1, 2]], 0.1)])
def test_wrong_arguments_are_refused(arguments):
    with pytest.raises(ValueError, match=r"must lie|one value a seed"):
        quantile(*arguments)


@pytest.mark.parametrize(("delta", "n"), [(0.5, 5), (0.1, 29), (0.05, 100), (0.01, 299)])
def test_the_bound_covers(distribution, rng, delta, n):
    samples = distribution.rvs(size=(REPEATS, n), random_state=rng)
    bounds = np.array([quantile(sample, delta).bound for sample in samples])
    assert np.mean(bounds >= distribution.ppf(1 - delta)) >= 0.95 - SLACK


def test_the_bound_is_no_wider_than_it_must_be(rng):
    covered = [quantile(sample, 0.1).bound >= 0.9 for sample in rng.random((REPEATS, 29))]
    assert np.mean(covered) == pytest.approx(1 - 0.9**29, abs=SLACK)


@pytest.mark.parametrize("n", [6, 17])
def test_the_interval_of_the_median_covers(distribution, rng, n):
    samples = distribution.rvs(size=(REPEATS, n), random_state=rng)
    low, high = np.array([quantile_interval(sample) for sample in samples]).T
    median = distribution.ppf(0.5)
    assert np.mean((low <= median) & (median <= high)) >= 0.95 - SLACK


def test_importing_the_statistics_is_light():
    code = "import sys, bench.stats; print({'pandas', 'scipy.stats', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([4, 1], 2.5),
        ([1, 2, 3, math.nan], 2.5),
        ([1, 2, 3, math.nan, math.nan], 3),
        ([1, math.nan], math.inf),
    ],
)
def test_the_usual_median(values, expected):
    assert median(values) == trial_score(values) == expected

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from bench.stats import (
    compare,
    compare_tails,
    holm,
    predicted_win_rate,
    seeds_for_difference,
    seeds_for_win_rate,
)
from tests.stats.test_quantiles import REPEATS, SLACK


def test_a_comparison_by_hand():
    result = compare([1, 2, 3, math.nan, math.nan], [2, 5, math.nan, math.nan, 0])
    assert (result.wins, result.losses, result.ties) == (3, 1, 1)
    assert result.probability_of_improvement == 0.7
    assert result.difference == 1  # the median of 1, 3, inf, 0 and -inf
    assert result.p_value == pytest.approx(stats.binomtest(3, 4).pvalue)


def test_swapping_the_samples_changes_only_the_sign():
    assert (compare([0, 0], [-1, 5]).difference, compare([-1, 5], [0, 0]).difference) == (2, -2)
    assert compare([0, math.nan], [math.nan, 0]).difference == 0


def test_five_seeds_never_suffice():
    assert compare([0] * 5, [1] * 5).p_value == pytest.approx(2 / 32)
    assert compare([0] * 6, [1] * 6).p_value == pytest.approx(2 / 64)
    assert seeds_for_win_rate(1.0) == 6


def test_equal_samples_do_not_differ():
    assert compare([1, math.nan], [1, math.nan]).p_value == 1


def test_pairing_sees_through_the_spread_between_seeds(rng):
    luck = 100 * rng.normal(size=10)
    assert compare(luck, luck + 0.1).p_value < 0.01


def test_unpaired_samples_are_refused():
    with pytest.raises(ValueError, match="not 2 and 1"):
        compare([1, 2], [1])


def test_the_tests_err_no_more_than_stated(distribution, rng):
    samples = distribution.rvs(size=(REPEATS, 2, 60), random_state=rng)
    results = [compare(a, b) for a, b in samples]
    assert np.mean([result.p_value <= 0.05 for result in results]) <= 0.05 + SLACK
    low, high = np.array([result.difference_interval for result in results]).T
    assert np.mean((low <= 0) & (high >= 0)) >= 0.95 - SLACK
    assert np.mean([compare_tails(a, b, 0.1).p_value <= 0.05 for a, b in samples]) <= 0.05 + SLACK


def test_the_tail_test_ignores_a_difference_in_the_bulk(rng):
    a, b = rng.random((2, REPEATS, 100))
    b = np.where(b < 0.7, b - 1, b)
    assert np.mean([compare_tails(x, y, 0.1).p_value <= 0.05 for x, y in zip(a, b, strict=True)]) <= 0.05


def test_the_tail_test_sees_divergence_that_the_median_hides():
    steady, fragile = [1.0] * 30, [0.0] * 20 + [math.nan] * 10
    assert compare(steady, fragile).losses == 20
    tails = compare_tails(steady, fragile, 0.1)
    assert (tails.wins, tails.losses) == (10, 0)


def test_holm_by_hand():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.04, 0.01], family=3) == pytest.approx([0.08, 0.03])
    assert holm([0.9, 0.8]) == pytest.approx([1, 1])


def test_holm_holds_the_error_of_a_whole_family(distribution, rng):
    errors = [
        holm([compare(a, b).p_value for a, b in itertools.combinations(samples, 2)]).min() <= 0.05
        for samples in distribution.rvs(size=(300, 4, 25), random_state=rng)
    ]
    assert np.mean(errors) <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / 300)


@pytest.mark.parametrize("alpha", [0.05, 0.05 / 300])
@pytest.mark.parametrize("rate", [0.55, 0.7, 0.9, 0.99])
def test_seeds_for_a_win_rate_agree_with_an_exhaustive_search(rate, alpha):
    n = np.arange(1, 3000)
    tolerated = stats.binom.ppf(alpha / 2, n, 0.5) - 1
    powerful = stats.binom.cdf(tolerated, n, 1 - rate) >= 0.8
    assert seeds_for_win_rate(rate, alpha) == n[powerful][0]


def test_the_seeds_for_a_difference_detect_it(rng):
    n = seeds_for_difference(1.0, spread=2.0)
    found = [compare(np.zeros(n), b).p_value <= 0.05 for b in rng.normal(1.0, 2.0, (REPEATS, n))]
    assert np.mean(found) == pytest.approx(0.8, abs=0.05)


def test_no_number_of_seeds_detects_no_difference():
    assert seeds_for_difference(0.0, 1.0) is None
    assert seeds_for_difference(1e-6, 1.0) is None


def test_a_difference_without_spread_needs_the_fewest_seeds():
    assert (seeds_for_difference(1, 0), seeds_for_difference(0, 0)) == (6, None)


def test_the_predicted_win_rate_is_students():
    """The quartiles of 1, 2, 3 are 1.5 and 2.5, and a normal's lie 1.349 deviations apart."""
    expected = stats.t.cdf(2 / (1 / 1.349) / (4 / 3) ** 0.5, df=2)
    assert predicted_win_rate([1, 2, 3, 0]) == pytest.approx(expected, rel=1e-4)
    assert predicted_win_rate([1, 2, 3, -np.inf]) == pytest.approx((3 * expected + 1 / 4) / 4, rel=1e-4)
    assert predicted_win_rate([5, 5, 5]) == 3.5 / 4

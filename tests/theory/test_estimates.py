import math

import numpy as np
import pytest
from scipy import stats

from bench.theory import estimates
from bench.theory.findings import BoundCheck, Estimate


def test_the_means_interval_is_students():
    values = np.random.default_rng(0).normal(size=12)
    assert estimates.mean(values)[1:] == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval())


def test_a_diverged_seed_is_never_averaged_away():
    values = np.ones((3, 20))
    values[-1, 0] = math.nan
    assert estimates.mean(values[-1]).low == math.inf
    assert estimates.exponent([1, 2, 4], values, estimates.row_means).value == math.inf


def test_the_exponents_interval_has_the_width_that_the_delta_method_gives():
    sizes = np.array([10, 100])
    values = np.random.default_rng(0).exponential(size=(2, 2000)) / np.sqrt(sizes)[:, None]
    found, error = estimates.exponent(sizes, values, estimates.row_means), math.sqrt(2 / 2000) / math.log(10)
    assert found.low < -0.5 < found.high
    assert found.high - found.low == pytest.approx(2 * 1.96 * error, rel=0.15)


@pytest.mark.parametrize(("bound", "outcome"), [(3, "holds"), (2, "inconclusive"), (0.9, "violated")])
def test_an_outcome_takes_the_whole_interval(bound, outcome):
    assert BoundCheck("", Estimate(2, 1, 3), bound).outcome == outcome

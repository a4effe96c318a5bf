import math

import numpy as np
import pytest
from scipy import integrate, stats

from bench.stats import seeds_to_decide, sequential_interval, sequential_p_value
from bench.stats.sequential import in_the_running_tail


@pytest.mark.parametrize(("wins", "losses", "rows"), [(8, 0, 2), (23, 3, 7), (300, 200, 3)])
def test_the_p_value_is_the_pairs_over_the_mixed_likelihood_ratio(wins, losses, rows):
    def ratio(p):
        return (2 * p) ** wins * (2 - 2 * p) ** losses * 2 * stats.arcsine.pdf(p)

    expected = rows * (rows - 1) / integrate.quad(ratio, 0.5, 1)[0]
    assert sequential_p_value(wins, losses, rows) == pytest.approx(expected, rel=1e-6)
    assert sequential_p_value(losses, wins, rows) == 1


def test_the_fewest_seeds():
    """With n wins of n, E is nearly 2·C(2n, n)/2ⁿ: 29, 54 for n = 6, 7, against 40; 689, 1320 against 840."""
    assert [seeds_to_decide(rows) for rows in (2, 7)] == [7, 12]
    assert sequential_interval(range(6)) is None
    assert sequential_interval([math.nan, *range(6)]) == (0, math.inf)


def test_a_look_after_every_seed_errs_in_at_most_5_percent_of_ties():
    """The exact chance, from the distribution of the wins among the paths that have not yet erred."""
    alive = np.ones(1)
    for n in range(1, 301):
        alive = np.convolve(alive, [0.5, 0.5])
        for wins in range(n // 2, n + 1):
            if sequential_p_value(wins, n - wins) <= 0.05:
                alive[wins:] = alive[: n - wins + 1] = 0
                break
    assert 0.02 < 1 - alive.sum() <= 0.05


def test_the_intervals_cover_at_all_looks_together(distribution, rng):
    truth, covered = distribution.ppf(0.5), []
    for _ in range(200):
        values = distribution.rvs(size=160, random_state=rng)
        intervals = [sequential_interval(values[:n]) for n in (10, 20, 40, 80, 160)]
        covered.append(all(low <= truth <= high for low, high in intervals))
    assert np.mean(covered) >= 0.95
    assert intervals[-1][1] <= distribution.ppf(0.75)


def test_a_tails_threshold_knows_only_earlier_pairs():
    """The medians of the first pair and of the first two are both 1, as order statistics."""
    first, second = in_the_running_tail([1, 0.5, 2, 9], [3, 4, 0, math.nan], delta=0.5)
    assert (first.tolist(), second.tolist()) == ([0, 0, 1, 1], [0, 1, 0, 1])

"""Ranks, and which rows the data cannot tell from the leader."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bench.metrics import Metric
from bench.reports.rows import Row, Verdict
from bench.reports.seeds import Seeds
from bench.stats import Comparison, compare, holm, median, predicted_win_rate, quantile, seeds_for_win_rate
from bench.stats.comparisons import Pair, are_equal, in_the_tail, paired_differences
from bench.stats.sequential import (
    in_the_running_tail,
    seeds_to_decide,
    sequential_interval,
    sequential_p_value,
)

ALPHA = 0.05


def seeds_to_rank(delta: float) -> int:
    """Under 1/δ seeds, a tail quantile is merely the worst seed, and favours the row with fewest."""
    return 1 if delta == 0.5 else math.ceil(1 / delta - 1e-9)


def ranking_value(values: NDArray[np.float64], delta: float) -> float:
    """Returns the usual median or, for a tail, the order statistic."""
    return median(values) if delta == 0.5 else quantile(values, delta).value


def rank(rows: list[Row], metric: Metric, delta: float) -> list[Row]:
    """Sets the rank and verdict of `rows`. Values within rounding or probe noise share a rank."""
    found = {row.label: row.seeds.quantile(metric, delta) for row in rows}
    values = {label: one.value if one.at_most is None else one.at_most for label, one in found.items()}
    ranked = [row for row in rows if len(row.seeds.done) >= seeds_to_rank(delta)]
    is_sequential = any(row.chosen.is_sequential for row in ranked)
    luck = _luck(ranked, values, metric, delta) if is_sequential else dict.fromkeys(values, 0.0)
    ranked.sort(key=lambda row: (values[row.label] - luck[row.label], -len(row.seeds.done), row.label))
    ends = [[ranking_value(end, delta) - luck[row.label] for end in row.seeds.ends(metric)] for row in ranked]
    first = 0  # of the rows that share the present rank
    for position, row in enumerate(ranked):
        best, worst_of_first = ends[position][0], ends[first][1]
        if best > worst_of_first and not are_equal(best, worst_of_first):
            first = position
        row.rank = first + 1
    if len(ranked) > 1:
        (_judge_sequentially if is_sequential else _judge)(ranked[0], ranked[1:], metric, delta)
    return ranked


def _luck(rows: list[Row], values: dict[str, float], metric: Metric, delta: float) -> dict[str, float]:
    """Returns what to take off each row's value, for how hard its seeds are.

    A row that was decided early has only the first seeds. So its gap to the best of the rows with the most
    seeds is taken on the seeds that both have, and added to that row's value.
    """
    anchor = min(rows, key=lambda row: (-len(row.seeds.done), values[row.label], row.label))
    on_all, luck = ranking_value(anchor.seeds.oriented(metric), delta), {}
    for row in rows:
        gap = ranking_value(Pairing(anchor.seeds, row.seeds, metric).values[0], delta) - on_all
        luck[row.label] = gap if math.isfinite(gap) else 0
    return luck


def fewest_pairs(rows: int, delta: float, is_sequential: bool) -> int:
    """With fewer pairs than this, not even winning every one is significant among so many rows.

    A tail's test counts only the 2nδ values beyond the joint quantile, unless more than that diverged.
    """
    wins = (
        seeds_to_decide(rows, ALPHA) if is_sequential else seeds_for_win_rate(1.0, ALPHA / _family(rows)) or 0
    )
    return math.ceil(wins / (2 * delta) - 1e-9)


def _family(rows: int) -> int:
    """The data chose the leader, so any pair of rows could have been tested."""
    return math.comb(rows, 2)


def _judge(leader: Row, others: list[Row], metric: Metric, delta: float) -> None:
    family = _family(len(others) + 1)
    pairings = [Pairing(leader.seeds, row.seeds, metric) for row in others]
    tested = [one.sure if delta == 0.5 else in_the_tail(*one.sure, delta) for one in pairings]
    paired = [one.compared(lambda pair: compare(*pair).difference_interval) for one in pairings]
    tests = [compare(*pair) for pair in tested]
    p_values = holm([test.p_value for test in tests], family).tolist()
    for row, values, pair, test, p_value in zip(others, paired, tested, tests, p_values, strict=True):
        if leader.chosen.missing:  # they may be its worst
            row.verdict = Verdict(values, None, False, None)
        elif p_value <= ALPHA and test.wins > test.losses and row.rank != 1:
            row.verdict = Verdict(values, p_value, True, None)
        else:
            win_rate = predicted_win_rate(paired_differences(*pair))
            row.verdict = Verdict(values, p_value, False, _seeds_needed(test, win_rate, ALPHA / family))


def _judge_sequentially(leader: Row, others: list[Row], metric: Metric, delta: float) -> None:
    """Judges rows whose results decided their number of seeds, on which a fixed-sample test errs too often.

    The test takes the pairs in their order, so it cannot pass over a missing seed of either row.
    """
    rows = len(others) + 1
    for row in others:
        pairing = Pairing(leader.seeds, row.seeds, metric)
        test = compare(*(pairing.sure if delta == 0.5 else in_the_running_tail(*pairing.sure, delta)))
        is_whole = not (leader.chosen.missing or row.chosen.missing)
        p_value = sequential_p_value(test.wins, test.losses, rows) if is_whole else None
        values = pairing.compared(lambda pair: sequential_interval(paired_differences(*pair), rows, ALPHA))
        values = values if is_whole else replace(values, difference_interval=None)
        is_behind = p_value is not None and p_value <= ALPHA and row.rank != 1
        row.verdict = Verdict(values, p_value, is_behind, None, True)


class Pairing:
    """Two rows' values, seed against seed. Shared seeds are paired with each other, and the rest in order."""

    def __init__(self, leader: Seeds, other: Seeds, metric: Metric) -> None:
        count = min(len(leader.done), len(other.done))

        def shared_first(own: Seeds, rival: Seeds) -> list[NDArray[np.float64]]:
            order = np.argsort(~np.isin(own.done["seed"], rival.done["seed"]), kind="stable")[:count]
            return [values[order] for values in (own.oriented(metric), *own.ends(metric))]

        (a, a_best, a_worst), (b, b_best, b_worst) = shared_first(leader, other), shared_first(other, leader)
        self.values: Pair = a, b
        self.sure: Pair = a_worst, b_best  # in which the leader wins no pair through probe noise
        self._possible: Pair = a_best, b_worst
        self._is_noisy = bool(leader.estimates(metric) or other.estimates(metric))

    def compared(self, interval_of: Callable[[Pair], tuple[float, float] | None]) -> Comparison:
        """Compares the values, with an interval for their difference that also spans the probes' noise."""
        least = interval_of(self.sure)
        most = interval_of(self._possible) if self._is_noisy else least
        return replace(compare(*self.values), difference_interval=least and most and (least[0], most[1]))


def _seeds_needed(test: Comparison, win_rate: float, alpha: float) -> int | None:
    """Returns a forecast of the seeds with which the test has 80% power, if the leader wins at this rate.

    One pair shows no spread, and so gives none.
    """
    needed = seeds_for_win_rate(win_rate, alpha) if win_rate > 0.5 and test.pairs > 1 else None
    untied = test.wins + test.losses
    return None if needed is None else max(test.pairs + 1, math.ceil(needed * test.pairs / untied))

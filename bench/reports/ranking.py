"""Ranks, and which rows the data cannot tell from the leader."""

import math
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
    """Sets the rank and verdict of `rows`. Values that are equal to rounding share a rank."""
    values = {row.label: ranking_value(row.seeds.oriented(metric), delta) for row in rows}
    ranked = [row for row in rows if len(row.seeds.done) >= seeds_to_rank(delta)]
    is_sequential = any(row.chosen.is_sequential for row in ranked)
    if is_sequential:
        values |= _on_equal_seeds(ranked, values, metric, delta)
    ranked.sort(key=lambda row: (values[row.label], -len(row.seeds.done), row.label))
    first = 0  # of the rows that share the present rank
    for position, row in enumerate(ranked):
        if not are_equal(values[row.label], values[ranked[first].label]):
            first = position
        row.rank = first + 1
    if len(ranked) > 1:
        (_judge_sequentially if is_sequential else _judge)(ranked[0], ranked[1:], metric, delta)
    return ranked


def _on_equal_seeds(
    rows: list[Row], values: dict[str, float], metric: Metric, delta: float
) -> dict[str, float]:
    """Returns each row's value, corrected for how hard its seeds are.

    A row that was decided early has only the first seeds. So its gap to the best of the rows with the most
    seeds is taken on the seeds that both have, and added to that row's value.
    """
    anchor = min(rows, key=lambda row: (-len(row.seeds.done), values[row.label], row.label))
    corrected = {}
    for row in rows:
        luck = ranking_value(pair_seeds(anchor.seeds, row.seeds, metric)[0], delta) - values[anchor.label]
        corrected[row.label] = values[row.label] - (luck if math.isfinite(luck) else 0)
    return corrected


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
    pairs = [pair_seeds(leader.seeds, row.seeds, metric) for row in others]
    tested = pairs if delta == 0.5 else [in_the_tail(*pair, delta) for pair in pairs]
    paired = [compare(*pair) for pair in pairs]
    tests = paired if delta == 0.5 else [compare(*pair) for pair in tested]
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
        pair = pair_seeds(leader.seeds, row.seeds, metric)
        values = compare(*pair)
        test = values if delta == 0.5 else compare(*in_the_running_tail(*pair, delta))
        is_whole = not (leader.chosen.missing or row.chosen.missing)
        p_value = sequential_p_value(test.wins, test.losses, rows) if is_whole else None
        interval = sequential_interval(paired_differences(*pair), rows, ALPHA) if is_whole else None
        is_behind = p_value is not None and p_value <= ALPHA and row.rank != 1
        row.verdict = Verdict(replace(values, difference_interval=interval), p_value, is_behind, None, True)


def pair_seeds(a: Seeds, b: Seeds, metric: Metric) -> Pair:
    """Shared seeds are paired with each other. The rest are independent, and are paired in order."""
    count = min(len(a.done), len(b.done))

    def shared_first(own: Seeds, other: Seeds) -> NDArray[np.float64]:
        is_shared = np.isin(own.done["seed"], other.done["seed"])
        return own.oriented(metric)[np.argsort(~is_shared, kind="stable")[:count]]

    return shared_first(a, b), shared_first(b, a)


def _seeds_needed(test: Comparison, win_rate: float, alpha: float) -> int | None:
    """Returns a forecast of the seeds with which the test has 80% power, if the leader wins at this rate.

    One pair shows no spread, and so gives none.
    """
    needed = seeds_for_win_rate(win_rate, alpha) if win_rate > 0.5 and test.pairs > 1 else None
    untied = test.wins + test.losses
    return None if needed is None else max(test.pairs + 1, math.ceil(needed * test.pairs / untied))

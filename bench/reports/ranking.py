"""Ranks, and which rows the data cannot tell from the leader."""

import math

import numpy as np
from numpy.typing import NDArray

from bench.metrics import Metric
from bench.reports.rows import Row, Verdict
from bench.reports.seeds import Seeds
from bench.stats import Comparison, compare, compare_tails, holm, quantile, seeds_for_win_rate

ALPHA = 0.05


def seeds_to_rank(delta: float) -> int:
    """Under 1/δ seeds, a tail quantile is merely the worst seed, and favours the row with fewest."""
    return 1 if delta == 0.5 else math.ceil(1 / delta - 1e-9)


def rank(rows: list[Row], metric: Metric, delta: float) -> list[Row]:
    """Sets the rank and verdict of `rows`. Equal values share a rank."""
    values = {row.label: quantile(row.seeds.oriented(metric), delta).value for row in rows}
    ranked = [row for row in rows if len(row.seeds.done) >= seeds_to_rank(delta)]
    ranked.sort(key=lambda row: (values[row.label], -len(row.seeds.done), row.label))
    first_at: dict[float, int] = {}
    for position, row in enumerate(ranked, start=1):
        row.rank = first_at.setdefault(values[row.label], position)
    if len(ranked) > 1:
        _judge(ranked[0], ranked[1:], metric, delta)
    return ranked


def fewest_pairs(rows: int, delta: float) -> int:
    """With fewer pairs than this, not even winning every one is significant among so many rows.

    A tail's test counts only the 2nδ values beyond the joint quantile, unless more than that diverged.
    """
    wins = seeds_for_win_rate(1.0, ALPHA / _family(rows)) or 0
    return math.ceil(wins / (2 * delta) - 1e-9)


def _family(rows: int) -> int:
    """The data chose the leader, so any pair of rows could have been tested."""
    return math.comb(rows, 2)


def _judge(leader: Row, others: list[Row], metric: Metric, delta: float) -> None:
    family = _family(len(others) + 1)
    pairs = [_pair(leader.seeds, row.seeds, metric) for row in others]
    paired = [compare(*pair) for pair in pairs]
    tests = paired if delta == 0.5 else [compare_tails(*pair, delta) for pair in pairs]
    p_values = holm([test.p_value for test in tests], family).tolist()
    for row, values, test, p_value in zip(others, paired, tests, p_values, strict=True):
        is_behind = p_value <= ALPHA and test.wins > test.losses and row.rank != 1
        needed = None if is_behind else _seeds_needed(test, ALPHA / family)
        row.verdict = Verdict(values, p_value, is_behind, needed)


def _pair(a: Seeds, b: Seeds, metric: Metric) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Shared seeds are paired with each other. The rest are independent, and are paired in order."""
    count = min(len(a.done), len(b.done))

    def shared_first(own: Seeds, other: Seeds) -> NDArray[np.float64]:
        is_shared = np.isin(own.done["seed"], other.done["seed"])
        return own.oriented(metric)[np.argsort(~is_shared, kind="stable")[:count]]

    return shared_first(a, b), shared_first(b, a)


def _seeds_needed(test: Comparison, alpha: float) -> int | None:
    """A forecast from the wins so far, shrunk by half a win and half a loss: 5 of 5 is no certainty."""
    if test.wins <= test.losses:
        return None
    decided = test.wins + test.losses
    needed = seeds_for_win_rate((test.wins + 0.5) / (decided + 1), alpha)
    return None if needed is None else max(test.pairs + 1, math.ceil(needed * test.pairs / decided))

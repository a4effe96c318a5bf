from math import nan

import numpy as np
import pytest

from bench.metrics import USUAL_SCORES
from bench.reports.groups import Group
from bench.reports.ranking import rank
from bench.reports.rows import Row
from bench.reports.seeds import Seeds
from tests.reports.conftest import rows, written


@pytest.mark.parametrize(("seeds", "is_tied"), [(5, True), (6, False)])
def test_five_seeds_never_tell_two_rows_apart(results, seeds, is_tied):
    results.add("sgdm", [1] * seeds)
    results.add("adagrad", [100] * seeds)
    row = rows(results)["adagrad"]
    assert (row["rank"], row["tied_with_leader"]) == (2, is_tied)
    assert row["p_value"] == pytest.approx(2 / 2**seeds)
    assert ("fewer than 6 seeds never suffice" in written(results, "leaderboard.md")) == is_tied
    assert row["seeds_to_tell"] > 5 if is_tied else row["seeds_to_tell"] is None


@pytest.mark.parametrize(("seeds", "is_tied"), [(29, True), (30, False)])
def test_a_tail_says_how_many_seeds_could_tell_two_rows_apart(results, seeds, is_tied):
    """Six wins of six are significant, and a tenth of 2 × 30 values is six."""
    results.add("sgdm", [1 + seed for seed in range(seeds)])
    results.add("adagrad", [100 + seed for seed in range(seeds)])
    assert rows(results, delta=0.1)["adagrad"]["tied_with_leader"] == is_tied
    assert ("fewer than 30 seeds never suffice" in written(results, "leaderboard.md")) == is_tied


def test_equal_values_share_a_rank(results):
    for optimizer, value in {"sgdm": 1, "adagrad": 1, "amsgrad": 2}.items():
        results.add(optimizer, [value])
    assert [row["rank"] for row in rows(results).values()] == [1, 1, 3]


def test_rows_are_paired_by_seed_and_not_by_position(results):
    results.add("sgdm", [100, 90, 80, 70, 60, 50, 40, 1])
    results.add("adagrad", [91, 81, 71, 61, 51, 41], first_seed=1)
    found = rows(results)
    assert list(found) == ["sgdm", "adagrad"]
    assert (found["adagrad"]["behind_by"], found["adagrad"]["tied_with_leader"]) == (1, False)


def test_a_row_that_wins_the_pairs_is_never_called_behind(results):
    results.add("sgdm", [100] * 8 + [1] * 9)
    results.add("adagrad", [50] * 8)
    row = rows(results)["adagrad"]
    assert (row["rank"], row["probability_leader_better"], row["tied_with_leader"]) == (2, 0, True)


def test_the_tail_can_reverse_the_ranking(results):
    results.add("sgdm", [1] * 20 + [nan] * 10)
    results.add("adagrad", [2] * 30)
    results.add("amsgrad", [1.5] * 3)
    assert list(rows(results)) == ["sgdm", "amsgrad", "adagrad"]
    by_tail = rows(results, delta=0.1)
    assert {label: row["rank"] for label, row in by_tail.items()} == {
        "adagrad": 1,
        "sgdm": 2,
        "amsgrad": None,
    }
    assert by_tail["sgdm"]["p_value"] == pytest.approx(2 / 2**10)


def test_equal_optimizers_are_seldom_told_from_whichever_leads():
    rng, metric, seeds = np.random.default_rng(0), USUAL_SCORES["test_loss"], 20

    def row(label):
        ended = np.ones(seeds, bool)
        columns = {"seed": np.arange(seeds), "done": ended, "finished": ended, "test_loss": rng.random(seeds)}
        return Row(label, metric, [Group({"training": label}, Seeds(columns, np.arange(seeds)), {})])

    boards = [rank([row(label) for label in "abcdefgh"], metric, 0.5) for _ in range(300)]
    assert np.mean([any(other.verdict.is_behind for other in board[1:]) for board in boards]) <= 0.05

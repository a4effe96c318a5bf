"""Which runs share a table and a row, and how they are scored."""

from math import nan

import pandas as pd
import pytest

from bench.config.run_config import Versions
from bench.reports import write_report
from tests.reports.conftest import rows, tables, written


def test_diverged_runs_are_the_worst_and_never_dropped(results):
    results.add("sgdm", [1, 2, 3, nan, nan])
    results.add("adagrad", [2.5] * 5)
    found = rows(results)
    assert list(found) == ["adagrad", "sgdm"]
    assert (found["sgdm"]["median"], found["sgdm"]["seeds"], found["sgdm"]["diverged"]) == (3, 5, 2)
    for name in ("index.html", "leaderboard.md", "leaderboard.tex"):
        assert "2 of 5 diverged" in written(results, name)
    quantiles = pd.read_csv(results.path / "report" / "quantiles.csv")
    own = quantiles.query("optimizer == 'sgdm' and metric == 'test_perplexity'")
    assert own["value"].tolist() == [3, float("inf"), float("inf"), float("inf")]
    assert own["more_seeds_needed"].tolist() == [0, 24, 54, 294]


def test_a_higher_accuracy_is_better_and_its_tail_is_the_low_one(results):
    results.add("sgdm", [0.9, 0.8, 0.7, 0.6, 0.5], "task=cifar10")
    results.add("adagrad", [0.99, 0.99, 0.6, nan, nan], "task=cifar10")
    found = rows(results)
    assert [(row["median"], row["rank"]) for row in found.values()] == [(0.7, 1), (0.6, 2)]
    assert (found["sgdm"]["q90"], found["sgdm"]["median_bound"]) == (0.5, 0.5)
    assert "70.00% (≥ 50.00%)" in written(results, "leaderboard.md")


def test_a_finished_run_whose_score_overflowed_is_the_worst(results):
    results.add("sgdm", [1, 1], summary={"metrics": {"test_perplexity": None, "test_loss": 1e4}})
    results.add("adagrad", [900, 900])
    assert [(label, row["rank"]) for label, row in rows(results).items()] == [("adagrad", 1), ("sgdm", 2)]


def test_a_table_in_which_every_run_diverged(results):
    results.add("sgdm", [nan] * 2, curves=True)
    results.add("adagrad", [nan] * 2, curves=True)
    assert [(row["rank"], row["median"], row["diverged"]) for row in rows(results).values()] == [
        (1, None, 2)
    ] * 2


def test_missing_runs_are_counted_and_not_scored(results):
    results.plan("sgdm", 6)
    results.plan("adagrad", 2)
    done = results.add("sgdm", [10, 20, 30])
    for seed, status in [(3, "crashed"), (4, "interrupted")]:
        results.add("sgdm", [999], first_seed=seed, summary={"status": status, "metrics": {}})
    sgdm, adagrad = rows(results).values()
    assert (sgdm["median"], sgdm["seeds"], sgdm["diverged"], sgdm["missing"]) == (20, 3, 0, 3)
    assert sgdm["run_ids"] == [run.id for run in done]
    assert (adagrad["rank"], adagrad["median"], adagrad["seeds"], adagrad["missing"]) == (None, None, 0, 2)


@pytest.mark.parametrize(
    ("overrides", "changes"),
    [
        (["steps=600"], {}),
        (["epochs=1200"], {}),
        (["batch_size=40"], {}),
        (["precision=bf16"], {}),
        (["task.hidden=32"], {}),
        ([], {"fingerprint": "other text"}),
        ([], {"device_batch": 10}),
        ([], {"versions": Versions(task=2, optimizer=1)}),
    ],
)
def test_only_comparable_runs_share_a_table(results, overrides, changes):
    results.add("sgdm", [1])
    results.add("adagrad", [2], *overrides, **changes)
    first, second = tables(results)
    assert len(first["rows"]) == len(second["rows"]) == 1
    assert first["table"] != second["table"]


def test_rows_that_differ_in_their_recipe_say_so(results):
    results.add("sgdm", [1], "clip=1")
    results.add("adagrad", [2], "schedule=cosine")
    assert len(rows(results)) == 2
    assert "adagrad (schedule=cosine clip=0.25)" in written(results, "leaderboard.md")


def test_rows_that_differ_in_a_roles_scale_say_so(results):
    results.add("sgdm", [1], "lr_scale.embedding=10")
    results.add("adagrad", [2])
    assert len(rows(results)) == 2
    board = written(results, "leaderboard.md")
    assert "sgdm (lr_scale.embedding=10)" in board
    assert "adagrad (lr_scale.embedding=1)" in board


def test_an_edited_plug_in_is_two_rows(results):
    results.add("sgdm", [1, 2], name="mine.py:Mine", version="aaaaaaaa11")
    results.add("sgdm", [3, 4], name="mine.py:Mine", version="bbbbbbbb22")
    found = rows(results)
    assert {label: row["median"] for label, row in found.items()} == {
        "mine.py:Mine @aaaaaaaa": 1.5,
        "mine.py:Mine @bbbbbbbb": 3.5,
    }


def test_overlapping_batches_count_each_seed_once(results):
    results.add_batch("sgdm", [1.0, 2.0, 3.0, nan])
    results.add_batch("sgdm", [3.0, nan, 5.0], first_seed=2)
    row = rows(results)["sgdm"]
    assert (row["seeds"], row["diverged"], row["median"]) == (5, 1, 3)


def test_a_measurement_that_was_turned_off_is_absent_and_not_bad(results):
    results.add("sgdm", [2, 2], curves=True)
    results.add("adagrad", [1, 1], "growth=false")
    found = rows(results, metric="s")
    assert [(label, row["rank"]) for label, row in found.items()] == [("sgdm", 1), ("adagrad", None)]
    assert "diverged |" not in written(results, "leaderboard.md")


def test_a_run_that_diverged_early_is_not_a_fast_one(results):
    results.add("sgdm", [1, nan, nan])
    assert rows(results)["sgdm"]["training_seconds"] == 40


def test_times_from_different_hardware_are_flagged_and_not_scored(results):
    results.add("sgdm", [1], curves=True)
    results.add("adagrad", [2], curves=True, summary={"environment": {"hardware": "Other GPU"}})
    (table,) = tables(results)
    assert any("different hardware" in note for note in table["notes"])
    assert [row["hardware"] for row in table["rows"]] == ["Made-up CPU, devices 1, threads 1", "Other GPU"]
    assert written(results, "index.html").count("different hardware") == 2  # also under the times to a target
    assert "by steps" in written(results, "index.html")
    assert "by seconds" not in written(results, "index.html")


def test_a_new_estimator_leaves_old_scores_in_the_table(results):
    newer = Versions(task=1, optimizer=1, measures=2)
    results.add("sgdm", [300, 301])
    results.add("adagrad", [250, 251])
    remeasured = results.add("adagrad", [250, 251], versions=newer)
    (table,) = write_report(results.path, figures=0)["tables"]
    assert [(row["optimizer"], row["settings_tried"]) for row in table["rows"]] == [
        ("adagrad", 1),
        ("sgdm", 1),
    ]
    assert table["rows"][0]["run_ids"] == [run.id for run in remeasured]
    assert any("different versions of the estimators" in note for note in table["notes"])

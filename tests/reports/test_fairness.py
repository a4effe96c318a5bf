"""Ranks that mislead no one, and differences between rows that stand in every form of the table."""

import html
import re
from math import nan

import numpy as np
import pandas as pd
import pytest

from bench.reports.latex import latex_text
from bench.results.folder import TRIAL_SEEDS, folder_of
from bench.sweeps.plan import Plan
from bench.sweeps.result import Launch, SweepResult
from bench.sweeps.scoreboard import scoreboard
from tests.reports.conftest import rows, tables, written
from tests.reports.made_up import EVALUATIONS
from tests.sweeps.commands import call

RAISED = "the optimizer raised an exception at step 3: ValueError: <b>_& (/home/me/my.py, line 9: raise)"


def readable_forms(results):
    """The terminal, the page and Markdown, each as plain text on one line."""
    page = html.unescape(re.sub(r"<[^>]*>", " ", written_after_report(results, "index.html")))
    texts = [call("report", results.path, "figures=0").text, page, written(results, "leaderboard.md")]
    return [" ".join(text.replace("\\", "").split()) for text in texts]


def written_after_report(results, name):
    tables(results)
    return written(results, name)


def assert_in_every_form(results, *phrases):
    forms = readable_forms(results)
    for phrase in phrases:
        assert [phrase in text for text in forms] == [True] * 3, phrase
        assert latex_text(phrase) in written(results, "leaderboard.tex")


def csv_rows(results):
    return pd.read_csv(results.path / "report" / "leaderboard.csv", index_col="label", keep_default_na=False)


def board_of_sweep(runs):
    seeds = sorted({seed for run in runs for seed in range(run.seed, run.seed + run.seeds)})
    return " ".join(scoreboard(SweepResult(Plan(runs, seeds), Launch())).split())


def scores(results):
    """The page's scores across tasks, as text."""
    table = written_after_report(results, "index.html").partition("AlgoPerf")[2].partition("</table>")[0]
    return " ".join(re.sub(r"<[^>]*>", " ", table).split())


def test_the_usual_median_ranks_rows(results):
    runs = results.add("sgdm", [0.0875, 0.1625], "task=cifar10")
    runs += results.add("adagrad", [0.1375, 0.15], "task=cifar10")
    found = [(label, row["rank"], row["median"]) for label, row in rows(results).items()]
    assert found == [("adagrad", 1, pytest.approx(0.14375)), ("sgdm", 2, pytest.approx(0.125))]
    assert_in_every_form(results, "12.50%")
    assert "median 12.50%" in board_of_sweep(runs)


def test_the_usual_median_chooses_a_setting(results):
    results.add("sgdm", [100, 400], "optimizer.lr=1")
    results.add("sgdm", [200, 220], "optimizer.lr=2")
    assert rows(results)["sgdm"]["median"] == 210


def test_seeds_on_which_the_optimizer_raised_are_worst_and_say_why(results):
    runs = results.add("sgdm", [1] * 6) + results.add("adagrad", [2] * 15)
    runs += results.add("sgdm", [nan] * 9, first_seed=6, summary={"cause": RAISED})
    found = rows(results)
    assert [(label, row["raised"], row["cause"]) for label, row in found.items()] == [
        ("adagrad", 0, None),
        ("sgdm", 9, RAISED),
    ]
    assert_in_every_form(results, "sgdm counts as diverged on 9 seeds", "ValueError: <b>_&.")
    assert f"On seed 6, {RAISED}" in board_of_sweep(runs)


def test_a_leader_with_missing_seeds_wins_no_test(results):
    results.add("sgdm", [1] * 8)
    results.add("adagrad", [2] * 9)
    assert [row["behind"] for row in rows(results).values()] == [False, True]
    results.add("sgdm", [1], first_seed=8, summary={"status": "crashed", "metrics": {}})
    row = rows(results)["adagrad"]
    assert (row["rank"], row["behind"], row["p_value"], row["tied_with_leader"]) == (2, False, None, True)
    assert_in_every_form(results, "≈ 2", "A leader with missing seeds wins no test")


def test_seeds_to_tell_follow_the_gap_and_the_spread(results):
    """In every row the leader wins four pairs of five."""
    differences = {"adam": [-2, 0.1, 0.2, 3, 4], "amsgrad": [-2, 1, 2, 3, 4], "lion": [-2, 1.9, 2, 2.1, 4]}
    results.add("sgdm", [100] * 5)
    for optimizer, own in differences.items():
        results.add(optimizer, [100 + difference for difference in own])
    small_gap, large_gap, small_spread = (rows(results)[name]["seeds_to_tell"] for name in differences)
    assert small_gap > 20 * large_gap > 40 * small_spread


def test_results_that_are_equal_to_rounding_tie_in_rank_test_and_score(results):
    values = 100 + np.arange(8.0)
    results.add("sgdm", values.tolist(), curves=True)
    results.add("adagrad", (values * (1 + 2e-7)).tolist(), curves=True)
    assert [(row["rank"], row["behind"]) for row in rows(results).values()] == [(1, False)] * 2
    assert rows(results)["adagrad"]["p_value"] == 1
    assert "sgdm 1.000 1.000 adagrad 1.000 1.000" in scores(results)


def test_rows_that_differ_by_noise_score_alike_and_a_worse_one_does_not(results):
    noisy = {"sgdm": ([100, 103, 101], [9, 11, 10]), "adagrad": ([102, 99, 104], [11, 10, 12])}
    for optimizer, (values, seconds) in noisy.items():
        for seed in range(3):
            times = {"training_seconds_at": [[step, seconds[seed]] for step in EVALUATIONS]}
            results.add(optimizer, [values[seed]], first_seed=seed, curves=True, summary=times)
    assert "sgdm 1.000 1.000 adagrad 1.000 1.000" in scores(results)
    results.add("adam", [110, 111, 112], curves=True)
    assert "adagrad 1.000 1.000 adam 0.000 0.000" in scores(results)


@pytest.mark.parametrize(
    ("first", "second", "plans"),
    [
        ({"plan": {"stacked": True}}, {"plan": {"stacked": False}}, ["stacked", "plain"]),
        ({"plan": {"graphs": ["gradient"]}}, {"plan": {"kernels": ["fused"]}}, ["gradient graph", "fused"]),
        ({"format": 1}, {"format": 1}, ["unrecorded"] * 2),
    ],
)
def test_times_from_different_paths_are_never_ranked_together(results, first, second, plans):
    results.add("sgdm", [1], curves=True, summary=first)
    results.add("adagrad", [2], curves=True, summary=second)
    assert [(row["plan"], row["times_compare"]) for row in rows(results).values()] == [
        (plan, False) for plan in plans
    ]
    assert "by steps" in scores(results) and "by seconds" not in scores(results)
    assert 'data-order="40.0"' not in written(results, "index.html")
    assert f"40 s ({plans[0]})" in written(results, "leaderboard.md")
    assert "Times cannot be compared" in written(results, "leaderboard.tex")


@pytest.mark.parametrize("damage", ["truncated", "removed", "short"])
def test_a_damaged_batch_is_named_and_its_seeds_are_missing(results, damage):
    whole, broken = (results.add_batch(name, np.arange(1.0, 201)) for name in ("sgdm", "adagrad"))
    path = folder_of(broken).path / "seeds.parquet"
    if damage == "truncated":
        path.write_bytes(path.read_bytes()[:100])
    elif damage == "removed":
        path.unlink()
    else:
        pd.read_parquet(path)[:50].to_parquet(path)
    row = rows(results)["adagrad"]
    assert (row["rank"], row["seeds"], row["missing"]) == (None, 0, 200)
    assert csv_rows(results)["cause"]["adagrad"] == f"runs/{broken.id} is damaged"
    assert_in_every_form(results, "200 missing", f"runs/{broken.id} is damaged")
    text = board_of_sweep([whole, broken])
    assert "0 seeds, 200 missing" in text and f"{broken.id} is damaged" in text


def test_a_damaged_setting_is_named_though_another_stands_for_the_row(results):
    results.add("sgdm", [2], "optimizer.lr=2")
    results.add("sgdm", [1], "optimizer.lr=1", summary={"metrics": {"test_loss": "?"}})
    assert_in_every_form(results, "sgdm has 1 missing in 1 other setting", "is damaged")


def test_memory_is_the_optimizers_state_and_a_peak_only_on_a_gpu(results):
    results.add("amsgrad", [1], summary={"optimizer_memory": 12_000, "peak_memory": 7_900_000})
    results.add("adam", [2], summary={"optimizer_memory": 8_000, "peak_memory": 13_000_000})
    found = [(row["optimizer_memory"], row["peak_memory"]) for row in rows(results).values()]
    assert found == [(12_000, None), (8_000, None)]
    table = written(results, "leaderboard.tex")
    assert "12 kB" in table and "8 kB" in table and "MB" not in table
    results.add("sgdm", [3], summary={"environment": {"accelerator": "cuda"}})
    assert rows(results)["sgdm"]["peak_memory"] == 800_000_000
    assert "800 MB" in written(results, "leaderboard.tex")


@pytest.mark.parametrize(
    ("first", "second", "recipes"),
    [
        ((0.1, "coupled"), (0.1, "decoupled"), ["decay=coupled", "decay=decoupled"]),
        ((0.1, "coupled"), (0.0, None), ["weight_decay=0.1", "weight_decay=0"]),
        ((0.0, "coupled"), (0.0, "decoupled"), ["", ""]),
    ],
)
def test_a_difference_in_weight_decay_stands_beside_the_name(results, first, second, recipes):
    runs = []
    for optimizer, score, (value, kind) in (("adam", 1, first), ("adamw", 2, second)):
        runs += results.add(optimizer, [score], summary={"weight_decay": {"value": value, "kind": kind}})
    assert [row["recipe"] for row in rows(results).values()] == recipes
    assert csv_rows(results)["recipe"].tolist() == recipes
    if recipes[0]:
        assert_in_every_form(results, recipes[0], recipes[1])
        assert f"adam ({recipes[0]}):" in board_of_sweep(runs)


def tune(results, optimizer, score, *overrides, momentum="beta1", lr=(0.1, 1), **more):
    trials = [
        results.add(optimizer, [100 + step], f"optimizer.lr={step}", *overrides, first_seed=TRIAL_SEEDS[0])[0]
        for step in (1, 2)
    ]
    record = {
        "search": {"lr": {"log": lr}, momentum: {"linear": [0.5, 0.9]}},
        "roles": {"lr": "step_size", momentum: "momentum"},
        "method": "full",
        "given": [],
        "budget_steps": 2400,
    }
    results.record_tuning(trials, trials[0], [0], **record | more)
    return results.add(optimizer, [score], "optimizer.lr=1", *overrides), trials


def test_searches_by_one_protocol_do_not_differ_though_their_winners_may(results):
    tune(results, "amsgrad", 1, "clip=1")
    tune(results, "adam", 2, "clip=2", momentum="betas.0", lr=(1e-4, 1e-2))
    assert [(row["search"], row["recipe"]) for row in rows(results).values()] == [
        ("", "clip=1"),
        ("", "clip=2"),
    ]
    assert "searches differ" not in written(results, "leaderboard.md")


@pytest.mark.parametrize(
    ("change", "searches"),
    [
        ({"method": "halving"}, ["method=full", "method=halving"]),
        ({"budget_steps": 800}, ["2,400 steps in all", "800 steps in all"]),
        ({"given": ["lr"]}, ["step_size found", "step_size log [0.1, 1]"]),
        (
            {"search": {"lr": {"log": [1, 9]}, "beta1": {"choice": [0.9]}}},
            ["momentum linear [0.5, 0.9]", "momentum choice [0.9]"],
        ),
    ],
)
def test_a_difference_in_search_stands_in_every_form(results, change, searches):
    runs = tune(results, "amsgrad", 1)[0] + tune(results, "adam", 2, **change)[0]
    assert [row["search"] for row in rows(results).values()] == searches
    assert csv_rows(results)["search"].tolist() == searches
    note = f"The searches differ. amsgrad: {searches[0]}. adam: {searches[1]}."
    assert_in_every_form(results, note)
    assert f"adam: {searches[1]}." in board_of_sweep(runs)


def test_a_setting_that_only_one_row_searched_is_named(results):
    tune(results, "amsgrad", 1)
    search = {"lr": {"log": [1, 9]}, "beta1": {"linear": [0.5, 0.9]}}
    tune(results, "adam", 2, search=search | {"clip": {"log": [0.1, 10]}})
    assert [row["search"] for row in rows(results).values()] == ["", "also searched clip log [0.1, 10]"]


def test_a_trial_that_was_stopped_early_counts_as_tried_but_has_no_score(results):
    _, trials = tune(results, "adam", 1)
    assert "best of 1" in written_after_report(results, "index.html")
    finished = [trials[0].configuration.group]
    tune(results, "adam", 1, method="halving", finished_groups=finished, no_effect=["eps"])
    assert rows(results)["adam"]["settings_tried"] == 2
    assert "best of 1" not in written(results, "index.html")
    assert "eps had no effect" in written(results, "leaderboard.md")

"""Which setting stands for an optimizer."""

import shlex
from math import nan

from bench.results.folder import TRIAL_SEEDS
from tests.reports.conftest import rows, tables, written


def tune(results, optimizer, trials, fresh, edge=()):
    """`trials` maps step sizes to their result on seed 0; the best is then scored on seeds from 100."""
    runs = {lr: results.add(optimizer, [value], f"optimizer.lr={lr}")[0] for lr, value in trials.items()}
    best = min(trials, key=trials.get)
    results.record_tuning(list(runs.values()), runs[best], range(100, 103), edge)
    return results.add(optimizer, fresh, f"optimizer.lr={best}", first_seed=100)


def test_the_setting_is_chosen_on_validation_data_alone(results):
    results.add("sgdm", [300] * 3, "optimizer.lr=1", val=[100] * 3)
    results.add("sgdm", [200] * 3, "optimizer.lr=2", val=[110] * 3)
    row = rows(results)["sgdm"]
    assert (row["median"], row["seeds"], row["seeds_chose_setting"]) == (300, 3, True)
    assert "chosen on the seeds that also score it" in written(results, "leaderboard.md")


def test_a_lucky_single_seed_is_named_and_does_not_take_the_row(results):
    results.add("sgdm", [200] * 5, "optimizer.lr=1")
    results.add("sgdm", [150], "optimizer.lr=2")
    (table,) = tables(results)
    assert (table["rows"][0]["median"], table["rows"][0]["seeds"]) == (200, 5)
    assert any("lr=2" in note and "only 1 seed" in note for note in table["notes"])


def test_trial_seeds_never_score_the_winner(results):
    fresh = tune(results, "sgdm", {1: 120, 2: 100, 3: 130}, [200, 210, 220])
    row = rows(results)["sgdm"]
    assert (row["median"], row["settings_tried"], row["seeds_chose_setting"]) == (210, 3, False)
    assert row["run_ids"] == [run.id for run in fresh]
    assert "seed=range(100,103)" in shlex.split(row["command"])


def test_a_winner_is_unscored_until_its_fresh_seeds_end(results):
    tune(results, "sgdm", {1: 120, 2: 100}, [])
    row = rows(results)["sgdm"]
    assert (row["rank"], row["seeds"], row["missing"]) == (None, 0, 3)


def test_a_search_under_way_lends_no_seed_to_a_sweep_of_the_same_setting(results):
    results.add("sgdm", [200, 210])
    results.add("sgdm", [100], first_seed=TRIAL_SEEDS[0])
    results.add("adagrad", [nan], first_seed=TRIAL_SEEDS[0])
    assert [(row["seeds"], row["diverged"]) for row in rows(results).values()] == [(2, 0), (1, 1)]


def test_a_longer_search_supersedes_a_shorter_one(results):
    tune(results, "sgdm", {1: 120, 2: 110}, [150] * 3)
    tune(results, "sgdm", {1: 120, 2: 110, 3: 100}, [200] * 3)
    row = rows(results)["sgdm"]
    assert (row["median"], row["settings_tried"], row["seeds_chose_setting"]) == (200, 3, False)


def test_unequal_tuning_and_edges_are_shown_beside_the_row(results):
    tune(results, "sgdm", {1: 120, 2: 100}, [200] * 3, edge=["momentum"])
    for optimizer, values in {"adagrad": (230, 220, 210), "amsgrad": (250, 240, 260)}.items():
        for lr, value in enumerate(values, start=1):
            results.add(optimizer, [value], f"optimizer.lr={lr}")
    found = [(row["settings_tried"], row["edge"]) for row in rows(results).values()]
    assert found == [(2, "momentum"), (3, "lr"), (3, "")]
    assert "(edge: momentum)" in written(results, "leaderboard.md")
    assert "Tuning was unequal" in written(results, "leaderboard.md")


def test_a_setting_can_have_a_row_for_each_value(results):
    results.add("adagrad_norm", [1], "optimizer.delayed=true")
    results.add("adagrad_norm", [2], "optimizer.delayed=false")
    assert list(rows(results, by="optimizer.delayed")) == [
        "adagrad_norm delayed=true",
        "adagrad_norm delayed=false",
    ]


def test_a_run_made_again_with_more_probes_is_the_same_setting(results):
    for measuring in (
        "probes.strata=0",
        "probes.strata=2",
        "probes.strata=99",
        "probes.draws=3",
        "growth=false",
    ):
        results.add("sgdm", [1, 2, 3], measuring)
    row = rows(results)["sgdm"]
    assert (row["seeds"], row["settings_tried"], row["seeds_chose_setting"]) == (3, 1, False)
    assert "probes.strata=99" in row["command"]


def test_probes_that_choose_the_scored_iterate_are_part_of_the_setting(results):
    for strata in (2, 99):
        results.add("sgdm", [strata], "iterate=min_grad", f"probes.strata={strata}")
    row = rows(results)["sgdm"]
    assert (row["median"], row["settings_tried"]) == (2, 2)


def test_a_winner_that_is_measured_again_is_still_the_winner(results):
    tune(results, "sgdm", {1: 120, 2: 100, 3: 130}, [200] * 3, edge=["momentum"])
    again = results.add("sgdm", [200] * 3, "optimizer.lr=2", "probes.strata=99", first_seed=100)
    row = rows(results)["sgdm"]
    assert (row["settings_tried"], row["edge"], row["seeds_chose_setting"]) == (3, "momentum", False)
    assert row["run_ids"] == [run.id for run in again]


def test_an_untuned_row_says_that_its_winner_is_still_to_come(results):
    results.add("sgdm", [300] * 5, "optimizer.lr=9")
    tune(results, "sgdm", {1: 120, 2: 100}, [])
    (table,) = tables(results)
    assert table["rows"][0]["median"] == 300
    assert any("not yet its tuned setting, lr=2" in note for note in table["notes"])


def test_a_setting_that_diverged_on_half_of_its_seeds_does_not_take_the_row(results):
    results.add("sgdm", [100, 100, nan, nan], "optimizer.lr=9")
    results.add("sgdm", [200] * 4, "optimizer.lr=1")
    row = rows(results)["sgdm"]
    assert (row["median"], row["diverged"]) == (200, 0)


def test_a_setting_is_shown_with_all_of_its_digits(results):
    results.add("amsgrad", [200], "optimizer.beta2=0.99996")
    assert "beta2=0.99996 " in rows(results)["amsgrad"]["setting"]


def test_a_tuned_row_stays_after_a_side_sweep(results):
    tune(results, "sgdm", {1: 120, 2: 100}, [200] * 3)
    results.add("sgdm", [190] * 3, "optimizer.lr=2", "clip=null", curves=True)
    results.add("sgdm", [150] * 9, "optimizer.lr=1")  # a trial that lost
    (table,) = tables(results)
    (row,) = table["rows"]
    assert (row["median"], row["settings_tried"], row["seeds_chose_setting"]) == (200, 2, False)
    assert any("leaves out 2 others" in note and "by=[optimizer.lr,clip]" in note for note in table["notes"])
    assert "2 ‡" in written(results, "leaderboard.md")


def test_a_side_sweep_beside_a_tuned_row_can_have_its_own(results):
    tune(results, "sgdm", {1: 120, 2: 100}, [200] * 3)
    results.add("sgdm", [190] * 3, "optimizer.lr=2", "clip=null", curves=True)
    (table,) = tables(results, by="clip")
    assert [(row["label"], row["median"]) for row in table["rows"]] == [
        ("sgdm clip=null", 190),
        ("sgdm clip=0.25", 200),
    ]
    notes = " ".join(table["notes"])
    assert ("not clipped alike" in notes, "leaves out" in notes) == (True, False)
    assert "| sgdm clip=null |" in written(results, "leaderboard.md")

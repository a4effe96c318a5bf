"""Tables of the gradient norm, of which each seed has only an estimate."""

import json

import numpy as np
import pytest

from bench.metrics import Metric, by_name, with_interval
from bench.results.folder import folder_of
from bench.results.scan import scan
from bench.tracking.entries import quantile_entries
from tests.reports.conftest import rows, tables, written

NORM = "avg_sq_grad_norm"
DECLARED = by_name(with_interval(Metric(NORM, "average squared gradient norm")))


def add(results, optimizer, values, error, *overrides, score=100, first_seed=0, estimator=2, **metrics):
    """Adds runs whose norms have this standard error, and an interval of two of them."""
    runs = results.add(optimizer, [score] * len(values), *overrides, first_seed=first_seed)
    for run, value in zip(runs, values, strict=True):
        folder = folder_of(run)
        summary = folder.read_summary()
        summary["metrics"] |= {NORM: value, f"{NORM}_se": error, **metrics}
        if estimator == 1:
            del summary["estimator"]
        else:
            ends = max(0, value - 2 * error), max(0, value) + 2 * error
            summary["metrics"] |= dict(zip((f"{NORM}_low", f"{NORM}_high"), ends, strict=True))
        folder.write_summary(summary)
        folder.write_declared(folder.read_declared() | DECLARED)
    return runs


def test_a_negative_estimate_is_shown_as_an_upper_end_and_wins_nothing(results):
    add(results, "sgdm", [-2.534] * 9, 3)
    add(results, "adam", [0.5] * 9, 0.01)
    add(results, "lion", [0.9] * 9, 0.01)
    found = rows(results, metric=NORM)
    assert list(found) == ["adam", "lion", "sgdm"]
    assert [row["behind"] for row in found.values()] == [False, True, False]
    assert (found["sgdm"]["median"], found["sgdm"]["median_at_most"]) == (0, 6)
    for name, sign in {
        "leaderboard.md": "<",
        "index.html": "&lt;",
        "leaderboard.tex": r"\textless{}",
    }.items():
        assert f"{sign} 6" in written(results, name).replace("\\<", "<").replace("&lt;", sign)
        assert "2.534" not in written(results, name)


@pytest.mark.parametrize("delta", [0.5, 0.1])
def test_rows_that_differ_only_in_their_noise_are_not_told_apart(results, delta):
    """Both are truly 1. The second's noise is skewed, so that its median and its tail both read high."""
    add(results, "sgdm", np.linspace(0.999, 1.001, 60), 0.001)
    add(results, "adam", np.tile([1.1, 1.2, 1.3, 0.4], 15), 0.35)
    found = rows(results, metric=NORM, delta=delta)
    assert [(row["rank"], row["behind"]) for row in found.values()] == [(1, False)] * 2


def test_a_tail_that_is_mostly_noise_gives_way_to_its_bound_and_to_advice(results):
    add(results, "sgdm", np.linspace(0.9, 1.1, 29), 0.06)
    (table,) = tables(results, metric=NORM)
    row = table["rows"][0]
    assert (row["q90_bound"], row["q90_at_most"]) == pytest.approx((1.22, 1.1 - 0.4 / 28 + 0.12))
    # The estimates' own is 1 + 0.6/7, and their variance 72.5/140².
    assert row["q90"] == pytest.approx(1 + 0.6 / 7 * (1 - 0.06**2 / 2 / (72.5 / 140**2)) ** 0.5)
    assert any("probes.error=0.03" in note for note in table["notes"])
    (entry,) = quantile_entries(results.path, scan(results.path))
    assert entry.summary[f"{NORM}/q90"] is None
    assert (entry.summary[f"{NORM}/q90_bound"], entry.summary[f"{NORM}/q50"]) == pytest.approx((1.22, 1))


def test_each_seed_comes_whole_from_its_largest_budget_and_never_from_its_smallest_error(results):
    first = add(results, "sgdm", [1] * 5, 0.001, score=100)
    again = add(results, "sgdm", [2] * 3, 0.1, "probes.error=0.05", score=200)
    add(results, "sgdm", [3] * 4, 0.0001, "probes.strata=2", score=300)
    results.plan("sgdm", 5, "probes.error=0.01")
    row = rows(results)["sgdm"]
    assert row["run_ids"] == [run.id for run in again + first[3:]]
    assert (row["seeds"], row["missing"], row["settings_tried"]) == (5, 0, 1)
    assert (row["median"], row[NORM]) == (200, 2)


def test_the_first_estimator_is_marked_and_gives_way_to_any_whole_replay(results):
    old = add(results, "sgdm", [68] * 2, 0.007, "probes.strata=99", estimator=1)
    assert "estimator 1" in json.dumps(tables(results)[0]["notes"])
    assert rows(results)["sgdm"][NORM] == 68
    partial = add(results, "sgdm", [0.4] * 3, 0.1, "probes.strata=50", probed_from=600)
    again = add(results, "sgdm", [0.5], 0.1)
    assert rows(results)["sgdm"]["run_ids"] == [again[0].id, old[1].id, partial[2].id]
    assert "probed_from" in json.dumps(tables(results)[0]["notes"])


def test_a_sign_of_a_missed_spike_widens_an_old_interval(results):
    signs = {"avg_sq_minibatch_grad_norm": 2.5, "noise_variance": 2}
    add(results, "sgdm", [68] * 6, 0.007, estimator=1, **signs)
    assert rows(results, metric=NORM)["sgdm"]["median_low"] < 0.5


@pytest.mark.parametrize(("end", "shown"), [(0.02, "< 0.02"), (0.01234, "< 0.013"), (995, "< 1000")])
def test_an_upper_end_is_rounded_up(end, shown):
    assert Metric(NORM, "").show_below(end) == shown


def test_beyond_the_cap_the_smaller_target_counts_and_an_exact_value_stays(results):
    for name in ("adam", "lion", "sgdm", "adamw"):
        add(results, name, [3.0] * 5, 0.01, "probes.error=0.025")
        add(results, name, [1.0] * 5, 0.09, "probes.error=0.01")
    add(results, "sgd", [2.0] * 5, 0)
    add(results, "sgd", [2.5] * 5, 0.1, "probes.error=0.1")
    medians = {label: row["median"] for label, row in rows(results, metric=NORM).items()}
    assert medians == {"adam": 1, "lion": 1, "sgdm": 1, "adamw": 1, "sgd": 2}

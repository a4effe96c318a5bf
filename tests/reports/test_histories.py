"""Curves over seeds, and the time to a target."""

from math import inf, nan

import numpy as np
import pytest

from bench.reports.boards import build_boards
from bench.reports.groups import read_groups
from bench.reports.histories import Histories, History, read_histories
from bench.reports.options import Options
from bench.reports.targets import common_times, race
from bench.results.folder import folder_of


def add(results, optimizer, curves, *overrides, name="val_perplexity"):
    """A seed for each curve, evaluated every 300 steps. A short curve is a diverged run's."""
    finals = [curve[-1] if len(curve) == 3 else nan for curve in curves]
    for run, curve in zip(results.add(optimizer, finals, *overrides), curves, strict=True):
        folder_of(run).write_history([{"step": 300 * (i + 1), name: value} for i, value in enumerate(curve)])


def read(results):
    boards = build_boards(read_groups(results.path)[0], Options())
    return [
        (board, {row.label: read_histories(results.path, row, 100, []) for row in board.rows})
        for board in boards
    ]


def test_a_diverged_seed_stays_in_the_curve_as_the_worst(results):
    add(results, "sgdm", [[9, 8, 7], [6, 5, 4], [1]])
    ((_, curves),) = read(results)
    band = curves["sgdm"].band("val_perplexity")
    assert (band.median.tolist(), band.high.tolist()) == ([6, 8, 7], [9, inf, inf])


def test_a_probe_counts_as_one_over_its_chance():
    curves = {"sq_grad_norm": np.array([[5, 5], [100, 1]]), "probe_chance": np.array([[5, 5], [1, 1 / 98]])}
    run = History(curves, {}, {}, seeds=1, diverged=False)
    assert Histories([run]).binned_mean("sq_grad_norm")[:, 0] == pytest.approx([5, 2])


def test_negative_probes_are_averaged_in(results):
    add(results, "sgdm", [[1, 1, 1]] * 2)
    for path, value in zip((results.path / "runs").iterdir(), (-1, 3), strict=True):
        (path / "history.jsonl").write_text(f'{{"step": 5, "sq_grad_norm": {value}}}\n')
    ((_, curves),) = read(results)
    assert curves["sgdm"].binned_mean("sq_grad_norm").tolist() == [[5], [1]]


def test_a_target_met_exactly_is_reached_and_a_diverged_run_never_arrives(results):
    add(results, "sgdm", [[5, 2, 1]])
    add(results, "adagrad", [[2, 1, 1], [1], [1]])
    found = race(*read(results)[0], target=2)
    assert (found.steps, found.seconds) == ({"sgdm": 600, "adagrad": inf}, {"sgdm": 20, "adagrad": inf})


def test_the_default_target_is_the_middle_rows_best_accuracy(results):
    for optimizer, curve in {"sgdm": [0.8, 0.9, 0.9], "adagrad": [0.5, 0.8, 0.7], "adam": [0.1] * 3}.items():
        add(results, optimizer, [curve], "task=cifar10", name="val_accuracy")
    found = race(*read(results)[0], target=None)
    assert found.target == pytest.approx(0.8)
    assert found.steps == {"sgdm": 300, "adagrad": 600, "adam": inf}


def test_an_optimizer_that_was_not_run_on_a_task_has_not_failed_on_it(results):
    for optimizer in ("sgdm", "adagrad"):
        add(results, optimizer, [[3, 2, 1]])
        add(results, optimizer, [[3, 2, 1]], "task=ptb")
    add(results, "adam", [[3, 2, 1]])
    add(results, "adam", [[3, 2, 1]], "steps=5")
    times = common_times([(board, race(board, curves, None)) for board, curves in read(results)])
    assert sorted(times["steps"].index) == ["adagrad", "sgdm"]
    assert times["steps"].to_numpy().tolist() == [[900, 900]] * 2

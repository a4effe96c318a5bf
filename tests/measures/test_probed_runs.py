"""The gradient norm of whole runs, against exact values."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from bench.errors import InputError
from bench.probes.prober import Prober
from bench.probes.survey import Survey
from tests.running import custom, only_folder, run, stored
from tests.training.test_resume import one_step_at_a_time

pytestmark = pytest.mark.usefixtures("quick_plugins")
TASKS = Path(__file__).with_name("tasks.py")


def task(name, *arguments):
    return custom("", f"task={TASKS}:{name}", "optimizer=sgd", "optimizer.lr=0.05", *arguments)


def covers(metrics):
    return metrics["avg_sq_grad_norm_low"] <= metrics["val_exact"] <= metrics["avg_sq_grad_norm_high"]


def test_a_small_training_set_gives_exact_gradients_and_a_late_spike_counts(tmp_path):
    metrics = run(tmp_path, *task("LeastSquares", "task.spike_at=199"))["metrics"]
    assert covers(metrics) and metrics["avg_sq_grad_norm"] == pytest.approx(metrics["val_exact"], rel=0.1)
    (spike,) = (row for row in only_folder(tmp_path).read_history() if row["step"] == 199)
    assert spike["probe_chance"] == 1
    assert metrics["min_sq_grad_norm_low"] == 0 < metrics["min_sq_grad_norm"]


@pytest.mark.parametrize("arguments", [("LeastSquares", "steps=60"), ("Declares", "task.kind=random")])
def test_the_interval_is_a_point_where_every_step_is_exact(tmp_path, arguments):
    metrics = run(tmp_path, *task(*arguments))["metrics"]
    assert metrics["avg_sq_grad_norm_low"] == metrics["avg_sq_grad_norm"] == metrics["avg_sq_grad_norm_high"]
    assert metrics["avg_sq_grad_norm"] == pytest.approx(metrics["val_exact"], rel=1e-5)
    assert metrics["min_sq_grad_norm_low"] == metrics["min_sq_grad_norm_high"] > 0
    assert metrics["noise_variance"] == pytest.approx(10 / 16, rel=0.35)


@pytest.mark.parametrize("kind", ["random", "random later", "coupled", "coupled later", "fixed size"])
def test_a_full_pass_is_not_taken_for_the_truth_where_it_is_not(tmp_path, kind):
    metrics = run(tmp_path, *task("LeastSquares", f"task.kind='{kind}'", "steps=60"))["metrics"]
    assert metrics["avg_sq_grad_norm_low"] < metrics["avg_sq_grad_norm_high"]
    assert "coupled" in kind or covers(metrics)


@pytest.mark.parametrize("place", ["tensor", "frozen", "dict", "object", "class", "global"])
def test_a_probe_finds_the_tasks_state_as_it_was_at_its_step(tmp_path, place):
    metrics = run(tmp_path, *task("Anneals", f"task.place={place}", "steps=20"))["metrics"]
    assert metrics["avg_sq_grad_norm"] == pytest.approx(metrics["val_exact"], rel=1e-5)


def test_a_probe_finds_the_global_state_of_an_installed_task(tmp_path, monkeypatch):
    (installed := tmp_path / "site-packages").mkdir()
    shutil.copy(TASKS, installed / "installed_tasks.py")
    monkeypatch.syspath_prepend(installed)
    arguments = task("", "task=installed_tasks:Anneals", "task.place=global", "steps=20")
    metrics = run(tmp_path / "results", *arguments)["metrics"]
    assert metrics["avg_sq_grad_norm"] == pytest.approx(metrics["val_exact"], rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_the_interval_covers_though_sparse_draws_never_overlap(tmp_path, seed):
    metrics = run(tmp_path, *task("Sparse", "optimizer.lr=1e-9", f"seed={seed}"))["metrics"]
    assert metrics["avg_sq_grad_norm_low"] <= 1 / 20_000 <= metrics["avg_sq_grad_norm_high"] < 1 / 160


def test_a_declared_gradient_that_fails_leaves_draws_at_their_usual_budget(tmp_path):
    """Ten exact steps and their noise, then about 5% of 200, and a few for the least."""
    assert run(tmp_path, *task("FailsToDeclare"))["metrics"]["probe_passes"] < 60


def test_a_true_gradient_of_the_wrong_shape_is_named(tmp_path):
    with pytest.raises(InputError, match=r"true_gradient gave no tensor of shape \(10,\) for 'x'"):
        run(tmp_path, *task("Declares", "task.kind=short"))


@pytest.mark.parametrize("settings", [("task.kind=random", "probes.error=0.3"), ("probes.strata=3",)])
def test_a_run_that_stops_after_every_step_probes_as_an_unbroken_one(tmp_path, settings):
    arguments = task("LeastSquares", "steps=16", "task.spike_at=9", *settings)
    run(tmp_path / "unbroken", *arguments)
    one_step_at_a_time(tmp_path / "broken", *arguments)
    assert stored(tmp_path / "broken") == stored(tmp_path / "unbroken")


def test_a_measurement_of_your_own_probes_x_t_and_knows_its_chance(tmp_path):
    metrics = run(tmp_path, *task("LeastSquares", f"measure=[{TASKS}:Counted]"))["metrics"]
    assert metrics["counted"] == pytest.approx(199, rel=0.1)
    probed = [row for row in only_folder(tmp_path).read_history() if "x_probed" in row]
    assert len(probed) > 50 and all(row["x_probed"] == row["x_stepped"] for row in probed)


def test_no_step_waits_for_its_own_norm(tmp_path, monkeypatch):
    class Reads(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            assert operation is not torch.ops.aten._local_scalar_dense.default
            return operation(*arguments, **(options or {}))

    def send_without_reading(self, t):
        sent.append(t)
        with Reads():
            send(self, t)

    def offer_and_note(self, t, sq_norm):
        queued_since.append(sent[-1] - t)
        return offer(self, t, sq_norm)

    sent, queued_since, send, offer = [], [], Prober.send, Survey.offer
    monkeypatch.setattr(Prober, "send", send_without_reading)
    monkeypatch.setattr(Survey, "offer", offer_and_note)
    run(tmp_path, *task("LeastSquares", "steps=10"))
    assert queued_since == [1] * 9 + [0]


@pytest.mark.parametrize("share", [0.2, 1])
def test_a_probe_that_is_not_finite_spoils_nothing(tmp_path, share):
    clean = run(tmp_path, *task("LeastSquares", "task.kind=random"))["metrics"]
    summary = run(tmp_path, *task("FailsInProbes", f"task.share={share}"))
    assert (summary["status"], summary["metrics"]["test_loss"]) == ("finished", clean["test_loss"])
    assert covers(summary["metrics"]) if share < 1 else "avg_sq_grad_norm" not in summary["metrics"]
    assert "were not finite" in summary["warnings"][0]


def test_an_error_that_is_out_of_reach_is_said_early_and_at_the_end(tmp_path, capfd):
    summary = run(
        tmp_path, *task("LeastSquares", "task.kind=random", "probes.error=0.01", "probes.strata=50")
    )
    said = re.search(r"warning: At step (\d+), probes.error=0.01 .* cap of 200", capfd.readouterr().err)
    assert int(said[1]) < 50
    assert "probes.strata above 50" in summary["warnings"][0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [(["probes.error=5"], "less than 1"), (["probes.error=0.1", "probes.strata=0"], "turns the probes off")],
)
def test_an_error_that_makes_no_sense_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, *task("LeastSquares", *settings))

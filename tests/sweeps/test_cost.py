import json

import pytest

from tests.sweeps.commands import call, document

TIMING = {"training": 3000, "diagnostics": 600, "evaluation": 360, "compilation": 180, "checkpoints": 0}
HOURS = 1.15


@pytest.fixture
def like_run(tmp_path, tiny_text, in_this_process):
    """The overrides of a finished run of 4 steps, whose times are then set to `TIMING`."""
    arguments = [*tiny_text, "steps=4", "evaluations=2"]
    document("sweep", tmp_path, *arguments, "seeds=1")
    (path,) = tmp_path.glob("runs/*/summary.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"timing": TIMING}))
    return arguments


def cost(command, results, *arguments):
    return document(command, results, *arguments, "dry_run=true")["cost"]


def test_a_sweeps_cost_follows_from_like_runs(tmp_path, like_run):
    size = sum(path.stat().st_size for path in tmp_path.glob("runs/*/*"))
    found = cost("sweep", tmp_path, *like_run, "seeds=4")
    assert found == {
        "hours": {"cpu": pytest.approx(3 * HOURS)},
        "disk_bytes": 3 * size,
        "runs": 3,
        "unknown_runs": 0,
    }

    longer = "steps=40", "evaluations=4", "optimizer=sgdm", "seeds=2"
    assert cost("sweep", tmp_path, *like_run, *longer)["hours"]["cpu"] == pytest.approx(2 * (10 + 0.2 + 0.05))

    text = call("sweep", tmp_path, *like_run, "task.hidden=12,13", "seeds=3", "dry_run=true").text
    assert "2 runs will take about 2.3 CPU hours" in text
    assert "leaves out 3 runs with no like run" in text


def test_the_least_probes_of_a_short_run_are_not_scaled_up(tmp_path, like_run):
    """Of 9 hours of diagnostics, 1 grows with the 4 of training."""
    (path,) = tmp_path.glob("runs/*/summary.json")
    timing = {"training": 4 * 3600, "diagnostics": 9 * 3600}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"timing": timing}))
    assert cost("sweep", tmp_path, *like_run, "steps=40", "seeds=1")["hours"]["cpu"] == pytest.approx(50 + 8)


def test_a_tunings_cost_has_its_later_rounds_and_fresh_seeds(tmp_path, like_run):
    found = cost("tune", tmp_path, *like_run, "trials=10", "seeds=5")
    assert found["runs"] == 10 + 2 * 2 + 5
    assert found["hours"]["cpu"] == pytest.approx(19 * HOURS)
    halved = cost("tune", tmp_path, *like_run, "trials=10", "seeds=5", "method=halving", "evaluations=4")
    assert halved["hours"]["cpu"] == pytest.approx((14 / 4 + 2 / 4 + 1 / 2 + 5) * 1.25)


def test_runs_on_other_hardware_give_no_estimate(tmp_path, like_run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    on_gpus = *like_run, "accelerator=cuda", "launcher=slurm_gpu"
    assert cost("sweep", tmp_path, *on_gpus) is None
    assert "The cost is unknown" in call("sweep", tmp_path, *on_gpus, "dry_run=true").text

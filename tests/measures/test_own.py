"""A measurement and a score that the suite has never heard of, from the run to the report."""

import json

import pytest
import torch

import bench
import bench.tasks
from bench.callbacks import MeasurementCallback, SeedQuantiles
from bench.cli import main
from bench.errors import InputError
from tests.callbacks.lightning_project import Module, fit, loader
from tests.lab.test_batch import HALVING
from tests.plugins import FirstEntry
from tests.running import PLUGINS, custom, only_folder, run, stored
from tests.training.test_resume import one_step_at_a_time

pytestmark = pytest.mark.usefixtures("quick_plugins")
MEASURE = f"measure=[{PLUGINS}:FirstEntry]"


def document(capsys, *arguments):
    capsys.readouterr()
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_it_measures_a_neural_run_and_resumes(tmp_path):
    arguments = custom("Linear", MEASURE, "clip=1")
    assert run(tmp_path / "unbroken", *arguments)["metrics"]["first_entry"] == pytest.approx(0.6)
    history = only_folder(tmp_path / "unbroken").read_history()
    assert [row["first_entries"] for row in history] == pytest.approx([0.6, 1.2, 1.8, 2.4])
    one_step_at_a_time(tmp_path / "broken", *arguments)
    assert stored(tmp_path / "broken") == stored(tmp_path / "unbroken")


def test_it_measures_a_batch_of_seeds_and_gets_quantiles_and_a_ranking(tmp_path, capsys):
    """The gradients are 8, 4, 2, 1 at lr = ½, and 8, 0, 0, 0 at lr = 1."""
    sweep = ["sweep", "task=quadratic", *HALVING[:4], "steps=4", "optimizer.lr=0.5,1", "seeds=3", MEASURE]
    found = document(capsys, *sweep, f"results={tmp_path}", "wandb.mode=disabled")
    assert {row["value"] for row in found["quantiles"] if row["metric"] == "first_entry"} == {15 / 4, 2}
    assert sorted(bench.load(tmp_path)["first_entry"]) == [2] * 3 + [15 / 4] * 3
    report = ["report", f"results={tmp_path}", "metric=first_entry", "by=optimizer.lr", "figures=0"]
    (table,) = document(capsys, *report)["tables"]
    assert [row["median"] for row in table["rows"]] == [15 / 4, 2]  # larger is better
    assert "mean first entry" in (tmp_path / "report" / "leaderboard.md").read_text()


def test_it_measures_someone_elses_trainer():
    callback, quantiles = MeasurementCallback(FirstEntry), SeedQuantiles()
    for slope in (3.0, 5.0):
        fit(Module([0.0, 0.0]), loader([[slope, 4.0]] * 4), [callback, quantiles])
        assert callback.metrics == {"first_entry": slope}
    assert quantiles.metrics["first_entry"][0.1]["value"] == 3


def test_an_experiment_file_lists_it_from_its_own_folder(tmp_path, capsys):
    (tmp_path / "own.py").write_text("from tests.plugins import FirstEntry\nclass Mine(FirstEntry): pass")
    (tmp_path / "study.yaml").write_text("task: quadratic\nsteps: 3\nseeds: 1\nmeasure: [own.py:Mine]")
    found = document(
        capsys, "sweep", f"experiment={tmp_path}/study.yaml", f"results={tmp_path}", "wandb.mode=disabled"
    )
    assert "first_entry" in found["runs"][0]["metrics"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (f"{PLUGINS}:Clashes", "declares the metric 's'"),
        (f"{PLUGINS}:Plain", "Subclass"),
        ("sharp", "file.py:Name"),
    ],
)
def test_what_is_no_measurement_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, *custom("Linear", f"measure={name}"))
    assert not list(tmp_path.glob("runs/*/summary.json"))


def test_a_tasks_own_score_chooses_and_ranks_in_its_own_direction(tmp_path, capsys):
    """After four steps, f is (1 − lr)⁸."""
    settings = custom("Scored", "optimizer=sgd", f"results={tmp_path}")
    tuned = document(
        capsys, "tune", *settings, "search.lr.choice=[0.25,0.5]", "trials=2", "seeds=1", "workers=1"
    )
    assert tuned["runs"][0]["config"]["optimizer"]["lr"] == 0.5
    (table,) = document(capsys, "report", f"results={tmp_path}", "figures=0")["tables"]
    assert (table["metric"], table["rows"][0]["median"]) == ("test_fit", 1 - 2**-8)


@pytest.mark.parametrize("task", [custom("Linear"), ["task=quadratic", *HALVING[:4], "steps=4"]])
def test_both_engines_keep_one_contract(tmp_path, task):
    """The gradient is (3, 4) at each step of Linear, and 8, 6, 4, 2 with steps of 2 from x = 8."""
    summary = run(tmp_path, *task, "optimizer=sgd", "optimizer.lr=2", "clip=1", f"measure=[{PLUGINS}:Keeps]")
    expected = 4 * 25 if "Linear" in task[0] else 64 + 36 + 16 + 4
    assert summary["metrics"]["kept"] == pytest.approx(expected, rel=1e-5)
    assert only_folder(tmp_path).read_history()[-1]["seen"] == 4


def test_a_measurement_that_needs_probes_is_refused_without_them(tmp_path):
    with pytest.raises(InputError, match="probes are off"):
        run(tmp_path, *custom("Linear", f"measure=[{PLUGINS}:NeedsProbes]", "probes.strata=0"))


def test_a_layer_of_a_task_may_be_named_metrics():
    task = bench.tasks.Task()
    task.metrics = torch.nn.ModuleDict({"fit": torch.nn.Identity()})
    assert list(task.metrics) == ["fit"]

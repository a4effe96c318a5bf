"""Each numbered folder here was written by an earlier version, and every later one must open it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback

import bench
from bench.callbacks import GradientNorm
from bench.cli import main
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import RunWarning
from bench.launch.execute import execute
from bench.results.folder import folder_of
from tests.callbacks.lightning_project import Module, fit, loader
from tests.pins.cases import CURVES, PLACE
from tests.pins.test_pins import assert_pinned, numbers
from tests.running import merged


@pytest.fixture
def results(tmp_path):
    return shutil.copytree(Path(__file__).with_name("1"), tmp_path / "results")


def test_every_stored_number_of_format_1_is_read(results):
    table = bench.load(results).set_index(["id", "seed"])
    assert len(table) == 11  # two seeds on text, two trials, a batch of six, and a run that diverged
    for path in results.glob("runs/*/summary.json"):
        summary, batch = json.loads(path.read_text()), path.with_name("seeds.parquet")
        alone = {"seed": summary["seed"], "status": summary["status"], **summary["metrics"]}
        for seed in pd.read_parquet(batch).to_dict("records") if batch.exists() else [alone]:
            row = table.loc[summary["id"], seed.pop("seed")]
            assert {key: row[key] for key in seed} == seed


def test_format_1_is_reported_with_its_tuning(results, capsys):
    assert main(["report", f"results={results}", "figures=0", "--json"]) == 0
    tables = json.loads(capsys.readouterr().out)["tables"]
    rows = {row["optimizer"]: (row["seeds"], row["diverged"]) for table in tables for row in table["rows"]}
    assert rows == {"sgdm": (2, 0), "adagrad": (6, 0), "sgd": (1, 1)}
    assert "‡" in (results / "report" / "leaderboard.md").read_text()


@pytest.mark.parametrize(("version", "case"), [(1, "text"), (1, "quadratic"), (1, "logistic"), (2, "text")])
def test_a_stopped_run_goes_on_to_the_unbroken_runs_numbers(tmp_path, version, case, request, quick_plugins):
    results = shutil.copytree(Path(__file__).with_name(f"{version}-stopped"), tmp_path / "results")
    fixture, settings = CURVES[case]
    arguments = (*(request.getfixturevalue(fixture) if fixture else ()), *settings.split(), *PLACE)
    planned = resolve(parse_single(merged(*arguments, f"results={results}")))
    stopped_at, seen = folder_of(planned).read_summary()["steps"], []
    summary = execute(planned, on_progress=lambda steps, _: seen.append(steps))
    assert seen[0] == stopped_at > 0
    assert_pinned(case, numbers(summary, folder_of(planned).read_history()))
    assert summary["metrics"].get("probed_from") == (stopped_at + 1 if fixture else None)
    assert ("g_inf_unclipped" in summary["metrics"]) == (
        not planned.config.clip
    )  # its first steps are unknown
    assert not fixture or f"covers the steps from {stopped_at + 1} on" in summary["warnings"][0]


def test_the_first_estimators_runs_are_marked(results):
    table = bench.load(results)
    assert set(table[table["optimizer"] == "sgdm"]["estimator"]) == {1}
    assert table[table["optimizer"] == "adagrad"]["estimator"].isna().all()  # a closed form


def test_a_callback_goes_on_from_the_first_estimators_state():
    """It was saved after four of eight steps whose gradient was 3."""
    norms = GradientNorm()
    state = torch.load(Path(__file__).with_name("2-stopped") / "callback.pt")
    load = LambdaCallback(on_fit_start=lambda *_: norms.load_state_dict(state))
    with pytest.warns(RunWarning, match="from 5 on"):
        fit(Module([0.0]), loader([[5.0]] * 4), [norms, load])
    found = [
        norms.metrics[name] for name in ("avg_sq_grad_norm", "probed_from", "avg_sq_minibatch_grad_norm")
    ]
    assert found == [25, 5, 17]


@pytest.mark.parametrize("case", ["custom", "text_closure"])
def test_a_plug_ins_run_of_format_1_is_listed_but_not_continued(tmp_path, case, request, quick_plugins):
    """A worker of 0.2.0 may have run another plug-in's code under its id."""
    results = shutil.copytree(Path(__file__).with_name("1-stopped"), tmp_path / "results")
    fixture, settings = CURVES[case]
    arguments = (*(request.getfixturevalue(fixture) if fixture else ()), *settings.split(), *PLACE)
    planned = resolve(parse_single(merged(*arguments, f"results={results}")))
    listed = set(bench.load(results)["id"])
    assert len(listed) == 5 and planned.id not in listed

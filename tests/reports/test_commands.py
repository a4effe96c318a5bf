"""`report` and `export` as a user meets them."""

import json
import re
import subprocess
import sys
from math import nan

import pandas as pd
import pytest

from bench.cli import main
from bench.reports import write_report
from bench.results.folder import TRIAL_SEEDS, folder_of
from tests.reports.conftest import rows, written


def call(capsys, *arguments):
    status = main([*arguments, "--json"])
    printed = capsys.readouterr()
    return status, json.loads(printed.out), printed.err


def test_every_figure_is_written_at_column_width(full_report):
    kinds = ["learning", "growth", "layer-growth", "layer-s", "norms", "tail", "sensitivity"]
    names = [*(f"ptb_small-{kind}" for kind in kinds), "bowl-learning", "bowl-tail", "all-profiles"]
    found = {path.name for path in (full_report / "figures").iterdir()}
    assert found == {f"{name}.{suffix}" for name in names for suffix in ("pdf", "png")}
    for path in full_report.glob("figures/*.pdf"):
        assert re.search(rb"/MediaBox \[ 0 0 234 ", path.read_bytes())  # 3.25 inches
        assert b"/Type3" not in path.read_bytes()


def test_the_command_prints_the_leaderboard_without_importing_torch(results):
    results.add("sgdm", [250, nan, 260], name="[red]mine")
    code = "import sys; from bench.cli import main; main(); print({'torch', 'lightning'} & set(sys.modules))"
    command = [sys.executable, "-c", code, "report", f"results={results.path}"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.search(r"1 +\[red\]mine +260\.00", done.stdout)
    assert (done.stdout.splitlines()[-1], done.stderr) == ("set()", "")


@pytest.mark.parametrize("command", ["report", "export"])
def test_an_empty_folder_says_what_to_run_first(capsys, tmp_path, command):
    status, _, error = call(capsys, command, f"results={tmp_path}")
    assert (status, error.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert "sweep optimizer=" in error


@pytest.mark.parametrize("command", ["report", "export"])
def test_a_newer_format_is_refused_by_name(capsys, results, command):
    (run,) = results.add("sgdm", [1], summary={"format": 3})
    status, _, error = call(capsys, command, f"results={results.path}")
    assert status == 2
    assert run.id in error and "format 3" in error


@pytest.mark.parametrize(
    ("setting", "fix"),
    [
        ("metric=test_perplexty", "test_perplexity"),
        ("task=ptb_smal", "ptb_small"),
        ("targets={ptb_smal:3}", "ptb_small"),
        ("by=lr", "optimizer.lr"),
        ("delta=0.9", "0.5"),
    ],
)
def test_a_wrong_setting_names_the_fix(capsys, results, setting, fix):
    results.add("sgdm", [1])
    status, _, error = call(capsys, "report", f"results={results.path}", setting)
    assert (status, error.count("\n")) == (2, 1)
    assert fix in error


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:50],
        lambda text: "[]",
        lambda text: text.replace('"test_perplexity": 9', '"test_perplexity": "9"'),
        lambda text: text.replace('"objective"', '"other"'),
        lambda text: text.replace('"objective": "val_loss"', '"objective": null'),
        lambda text: text.replace('"epochs"', '"other"'),
    ],
)
def test_a_damaged_run_is_named_and_counted_and_the_rest_reported(capsys, results, damage):
    results.plan("sgdm", 3)
    path = folder_of(results.add("sgdm", [1, 2, 9])[2]).path
    (path / "summary.json").write_text(damage((path / "summary.json").read_text()))
    status, document, _ = call(capsys, "report", f"results={results.path}", "figures=0")
    assert (status, document["corrupt"]) == (0, [str(path)])
    assert document["tables"][0]["rows"][0]["seeds"] == 2
    assert path.name in written(results, "index.html")


def test_a_folder_of_nothing_but_damage(results):
    (folder_of(results.add("sgdm", [1])[0]).path / "summary.json").write_text("")
    document = write_report(results.path)
    assert (document["tables"], len(document["corrupt"])) == ([], 1)


def test_a_damaged_history_costs_only_its_curves(capsys, results):
    path = folder_of(results.add("sgdm", [1, 2, 3], curves=True)[0]).path / "history.jsonl"
    path.write_text('{"step": 1, "train_loss": "x"}\n')
    assert rows(results)["sgdm"]["seeds"] == 3
    assert "only some of the seeds" in written(results, "index.html")
    assert call(capsys, "export", f"results={results.path}")[1]["corrupt"] == [str(path)]


def test_an_earlier_reports_figures_go_and_the_users_files_stay(results):
    results.add("sgdm", [1])
    figures = results.path / "report" / "figures"
    figures.mkdir(parents=True)
    for name in ("old-learning.png", "mine.png"):
        (figures / name).touch()
    write_report(results.path)
    assert [path.name for path in figures.iterdir()] == ["mine.png"]


@pytest.mark.parametrize(("suffix", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_export(capsys, results, tmp_path, suffix, read):
    first, second = results.add("sgdm", [250, nan], "schedule=step")
    folder_of(first).write_history([{"step": 1, "train_loss": 5.0}, {"step": 2, "val_loss": 4.0}])
    folder_of(second).write_history([{"step": 1, "train_loss": None}])
    results.add("sgdm", [300], name="=1+1")
    results.add_batch("adagrad", [1.0, 2.0, 3.0])
    results.plan("amsgrad", 1)
    status, document, _ = call(
        capsys, "export", f"results={results.path}", f"format={suffix}", f"output={tmp_path}"
    )
    runs, histories = read(tmp_path / f"runs.{suffix}"), read(tmp_path / f"histories.{suffix}")
    assert (status, document["runs"]) == (0, 7)
    assert runs["status"].value_counts().to_dict() == {"finished": 5, "diverged": 1, "pending": 1}
    assert ("'=1+1" if suffix == "csv" else "=1+1") in set(runs["optimizer"])
    own = runs.set_index("id").loc[first.id]
    assert (own["test_perplexity"], own["schedule.milestones"]) == (250, "[0.5, 0.75]")
    curve = histories.loc[histories["id"] == first.id, ["seed", "step", "train_loss", "val_loss"]]
    assert curve.fillna(-1).to_numpy().tolist() == [[0, 1, 5, -1], [0, 2, -1, 4]]


def test_the_export_marks_the_seed_that_chose_a_winner(capsys, results):
    results.add("sgdm", [200, 210])
    results.add("sgdm", [100], first_seed=TRIAL_SEEDS[0])
    assert call(capsys, "export", f"results={results.path}")[0] == 0
    runs = pd.read_csv(results.path / "export" / "runs.csv")
    assert runs.query("not trial")["test_perplexity"].tolist() == [200, 210]

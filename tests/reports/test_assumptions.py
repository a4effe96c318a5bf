"""The tables and figures of the theorems' assumptions, and seeds that were measured again."""

import json
import math
import shutil
import subprocess

import pandas as pd
import pytest

from bench.cli import main
from bench.measures.noise import GradientNoise
from bench.measures.sharpness import Sharpness
from bench.measures.smoothness import Smoothness
from bench.metrics import by_name
from bench.reports import write_report
from bench.results.folder import folder_of
from tests.reports.conftest import AWKWARD_NAMES, rows, written

KINDS = {"smoothness": Smoothness, "sharpness": Sharpness, "noise": GradientNoise}
FILES = {"assumptions.md", "assumptions.tex"}
FIGURES = {f"figures/ptb_small-{kind}.png" for kind in ("smoothness", "sharpness", "noise-tail")}


def add_measured(results, optimizer, measures, metrics, *overrides, **options):
    """Adds a run for each item of `metrics`, whose perplexity is 200 plus its seed."""
    values = [200.0 + seed for seed in range(len(metrics))]
    runs = results.add(optimizer, values, f"measure=[{','.join(measures)}]", *overrides, **options)
    for run, own in zip(runs, metrics, strict=True):
        folder = folder_of(run)
        declared = by_name(metric for name in measures for metric in KINDS[name].metrics)
        folder.write_declared(folder.read_declared() | declared)
        summary = folder.read_summary()
        tail = {"noise_tail": [[1, 1], [2, 0.125], [4, 1 / 64]]} if "noise" in measures else {}
        folder.write_summary(summary | {"metrics": summary["metrics"] | own} | tail)
        row = {"smoothness": 3, "smoothness_grad_norm": 2, "sharpness": 5}
        row = {key: value for key, value in row.items() if key.startswith(tuple(measures))}
        folder.write_history([{"step": step} | row for step in (1, 600)])


def cells(results, caption):
    """The rows of the Markdown table whose caption begins so, by their headings."""
    (text,) = [part for part in written(results, "assumptions.md").split("## ") if part.startswith(caption)]
    lines = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if line[:1] == "|"
    ]
    return [dict(zip(lines[0], line, strict=True)) for line in lines[2:]]


def test_nothing_appears_unless_it_was_measured_and_nothing_stale_stays(results, capsys):
    results.add("sgdm", [200.0])
    add_measured(results, "adam", list(KINDS), [{"smoothness": 4, "noise_tail_index_low": 6}])
    assert set(write_report(results.path)["files"]) >= FILES | FIGURES
    assert [row["optimizer"] for row in cells(results, "Measured constants")] == ["adam"]
    for summary in results.path.glob("runs/*/summary.json"):
        if json.loads(summary.read_text())["optimizer"] == "adam":
            shutil.rmtree(summary.parent)
    assert main(["report", f"results={results.path}"]) == 0
    assert not any((results.path / "report" / name).exists() for name in FILES | FIGURES)
    assert "Assumptions," not in capsys.readouterr().out + written(results, "index.html")


def test_the_verdicts_stand_in_every_form(results, capsys):
    heavy = {"noise_tail_index": 2.5, "noise_tail_index_low": 2, "noise_tail_index_high": 3}
    aligned = {"gradient_alignment": 1.0, "gradient_alignment_low": 0.9, "gradient_alignment_high": 1.1}
    add_measured(results, "adam", ["noise"], [heavy | aligned] * 3, name=AWKWARD_NAMES[0])
    (table,) = write_report(results.path, figures=0)["tables"]
    expected = ["contradicted", "not_measured", "contradicted", "consistent"]
    assert [one["status"] for one in table["assumptions"]] == expected
    assert [row["verdict"] for row in cells(results, "Assumptions")] == [
        s.replace("_", " ") for s in expected
    ]
    assert main(["report", f"results={results.path}", "figures=0"]) == 0
    for text in (
        capsys.readouterr().out,
        written(results, "index.html"),
        written(results, "assumptions.tex"),
    ):
        assert text.count("contradicted") >= 2
    assert AWKWARD_NAMES[0] not in written(results, "index.html")
    assert "U+" not in written(results, "assumptions.tex")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(results):
    found = {"smoothness": 4, "smoothness_l0": 1, "smoothness_l1": 3, "noise_top_variance": 9}
    add_measured(results, "adam", list(KINDS), [found | {"noise_tail_index_low": 6}], name=AWKWARD_NAMES[2])
    write_report(results.path, figures=0)
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{assumptions}\end{document}"
    (results.path / "report" / "paper.tex").write_text(paper)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    assert subprocess.run(command, cwd=results.path / "report", capture_output=True).returncode == 0


def test_a_value_that_is_absent_is_not_the_worst(results):
    light, heavy = {"noise_tail_index_low": 6}, {"noise_tail_index": 3, "noise_tail_index_low": 2}
    add_measured(results, "adam", ["sharpness", "noise"], [light | {"sharpness": 10}, light, heavy])
    add_measured(results, "sgdm", ["sharpness", "noise"], [light, heavy, heavy | {"noise_tail_index": 4}])
    add_measured(results, "adagrad", ["sharpness"], [{"sharpness_low": 2, "sharpness_high": 7}])
    write_report(results.path, figures=0)
    found = {row.pop("optimizer").split()[0]: list(row.values()) for row in cells(results, "Measured")}
    assert found == {
        "adam": ["10.00 (1 of 3 seeds)", "no heavy tail (above 6.00)"],
        "sgdm": ["–", "4.00"],  # the median of 3, 4 and infinity
        "adagrad": ["[2.000, 7.000]", "–"],
    }


def test_seeds_that_are_measured_again_stand_once_and_keep_their_values(results):
    results.add("sgdm", [200.0, 201.0, 202.0, 203.0, math.nan], "probes.draws=8")
    add_measured(results, "sgdm", ["sharpness"], [{"sharpness": 10}, {"sharpness": 30}])
    add_measured(
        results, "sgdm", ["smoothness"], [{"smoothness": value} for value in (1, 2, 6)], "growth=false"
    )
    report = write_report(results.path)
    (row,) = report["tables"][0]["rows"]
    assert (row["seeds"], row["diverged"], row["median"]) == (5, 1, 202)
    assert FIGURES - set(report["files"]) == {"figures/ptb_small-noise-tail.png"}
    assert list(cells(results, "Measured")[0].values()) == [
        "sgdm",
        "2.000 (3 of 5 seeds)",
        "20.00 (2 of 5 seeds)",
    ]
    quantiles = (
        pd.read_csv(results.path / "report" / "quantiles.csv").query("delta == 0.1").set_index("metric")
    )
    assert quantiles.loc["sharpness", ["seeds", "diverged", "value"]].tolist() == [2, 0, 30]
    ranked = rows(results, metric="sharpness")["sgdm"]
    assert (ranked["seeds"], ranked["median"]) == (2, 20)


def test_two_versions_of_a_measurement_are_not_mixed(results):
    add_measured(results, "sgdm", ["sharpness"], [{"sharpness": 10}] * 3, measure=("sharpness@1",))
    add_measured(
        results, "sgdm", ["sharpness"], [{"sharpness": 99}] * 2, "probes.draws=8", measure=("sharpness@2",)
    )
    assert rows(results, metric="sharpness")["sgdm"]["median"] == 10


@pytest.mark.usefixtures("in_this_process")
def test_a_real_batch_with_gaussian_noise_on_a_quadratic(results):
    """Its curvatures are at most 1."""
    sweep = ["sweep", f"results={results.path}", "task=quadratic", "task.dim=3", "optimizer=sgd", "steps=200"]
    sweep += ["accelerator=cpu", "wandb.mode=disabled"]
    assert main([*sweep, "seeds=6"]) == main([*sweep, "seeds=4", "measure=[sharpness,noise]"]) == 0
    (table,) = write_report(results.path, figures=0)["tables"]
    assert [row["seeds"] for row in table["rows"]] == [6]
    assert {one["status"] for one in table["assumptions"]} == {"consistent"}
    (constants,) = cells(results, "Measured")
    assert constants["sharpness (scored iterate)"] == "1.000 (4 of 6 seeds)"
    assert constants["tail index (of the noise)"].startswith("no heavy tail")

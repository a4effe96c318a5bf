"""Gradient evaluations beside steps, and targets for a user's task."""

import re
from math import isnan

import pandas as pd

import bench
from bench.config.run_config import Choice
from tests.reports.conftest import rows, written
from tests.reports.made_up import EVALUATIONS, STEPS
from tests.sweeps.commands import call, refusal


def add(results, optimizer, passes, **changes):
    counted = passes and {
        "gradient_evaluations": passes * STEPS,
        "gradient_evaluations_at": [[step, passes * step] for step in EVALUATIONS],
    }
    results.add(optimizer, [100.0], curves=True, summary=counted, **changes)


def arrivals(results):
    """The text of the page's table of times to a target."""
    table = written(results, "index.html").partition("Time to a")[2].partition("</table>")[0]
    return " ".join(re.sub(r"<[^>]*>", " ", table).split())


def test_two_passes_a_step_show_in_every_form(results):
    for optimizer, passes in {"sgdm": 2, "adam": 1, "adagrad": None}.items():
        add(results, optimizer, passes)
    loaded = bench.load(results.path).set_index("optimizer")["gradient_evaluations"]
    assert (loaded["sgdm"], loaded["adam"], isnan(loaded["adagrad"])) == (2400, 1200, True)
    counts = {label: (row["steps"], row["gradient_evaluations"]) for label, row in rows(results).items()}
    assert counts == {"sgdm": (1200, 2400), "adam": (1200, 1200), "adagrad": (1200, None)}

    terminal = call("report", results.path, "figures=0", "targets={ptb_small:120}").text
    for text in (
        terminal,
        *(written(results, f"{name}") for name in ("leaderboard.md", "leaderboard.tex", "index.html")),
    ):
        assert "gradient" in text
        assert "2,400" in text
    assert pd.read_csv(results.path / "report" / "leaderboard.csv")["gradient_evaluations"].max() == 2400
    for row in ("sgdm 600 1,200", "adam 600 600", "adagrad 600 –"):
        assert row in arrivals(results)


def test_one_pass_a_step_needs_no_column(results):
    add(results, "adam", 1)
    add(results, "adagrad", None)
    assert "1,200" not in call("report", results.path, "figures=0").text
    assert "gradient evaluations" not in written(results, "index.html")


def test_a_target_for_a_task_in_a_file(results):
    add(results, "adam", 1, task=Choice("/project/gpt.py:GPT", {}))
    assert call("report", results.path, "figures=0", "targets={gpt.py:GPT:120}").status == 0
    assert "adam 600 " in arrivals(results)
    assert "gpt.py:GPT:1.6" in refusal("report", results.path, "targets={gpt.py:GPT}")

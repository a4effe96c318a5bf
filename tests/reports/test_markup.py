"""The tables for papers, through a real Markdown parser, CSV reader and TeX."""

import csv
import html
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from bench.config.builtin_names import names
from bench.reports import write_report
from bench.reports.latex import latex_text
from bench.reports.markdown import markdown_text
from tests.reports.conftest import AWKWARD_NAMES, tables, written

needs_tex = pytest.mark.skipif(
    not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs TeX and Poppler"
)


def typeset(report, tmp_path, packages="booktabs"):
    """The log and the text of a document with the report's tables."""
    parts = sorted(report.glob("*.tex"))
    body = "".join(path.read_text(encoding="utf-8") for path in parts)
    preamble = rf"\documentclass{{article}}\usepackage[margin=1in]{{geometry}}\usepackage{{{packages}}}"
    (tmp_path / "paper.tex").write_text(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}", "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    return done.stdout, subprocess.check_output(
        ["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True
    )


def test_names_stay_text_in_markdown(full_report):
    page = (
        MarkdownIt()
        .enable(["table", "strikethrough"])
        .render((full_report / "leaderboard.md").read_text("utf-8"))
    )
    cells = {html.unescape(cell) for cell in re.findall(r"<td[^>]*>([^<]*)</td>", page)}
    assert {cell.partition(" (weight_decay=")[0] for cell in cells} >= set(AWKWARD_NAMES)
    assert "<b>" not in page


@pytest.mark.parametrize("name", ["leaderboard.csv", "quantiles.csv", "settings.csv"])
def test_names_stay_text_in_a_spreadsheet(full_report, name):
    with (full_report / name).open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    assert {"'=1+1", "<b>a_b&c</b>"} <= {record["label"] for record in records}
    assert not any(cell.startswith("=") for record in records for cell in record.values())


@needs_tex
def test_names_stay_text_in_latex(full_report, tmp_path):
    _, text = typeset(full_report, tmp_path, "booktabs,graphicx")
    assert re.search(r"<b>a.?b&c</b>", text)
    for expected in ("=1+1", "[x](y)|$\\input{z}%#", "1 of 5 diverged", "(U+4F18)"):
        assert expected in text


@needs_tex
def test_many_rows_and_many_tables_fit_their_pages(results, tmp_path):
    for index in range(50):
        results.add("sgdm", [260.0 + index], name=f"{names('optimizer')[index % 20]}{index}")
    for steps in range(1, 31):
        results.add("sgdm", [300.0], f"steps={steps}")
    tables(results)
    log, text = typeset(results.path / "report", tmp_path)
    assert "Overfull" not in log
    assert "Float too large" not in log
    assert "309.00" in text


def test_the_papers_figures_stand_beside_canonical_ptb_only(results):
    results.add("amsgrad", [70.0], "task=ptb", curves=True)
    results.add("sgdm", [71.0], "task=ptb", curves=True)
    tables(results)
    sgdm, amsgrad = (line.split(" | ") for line in written(results, "zhou_table2.md").splitlines()[4:6])
    assert (sgdm[0], sgdm[2:7:2], sgdm[5]) == ("| SGDM", ["0.136", "4.01", "65.11"], "71.000")
    assert (amsgrad[0], amsgrad[2:7:2], amsgrad[5]) == ("| AMSGrad", ["0.086", "3.85", "63.97"], "70.000")
    assert "(ceiling 0.304)" in sgdm[1]
    assert "at the full size and budget" in written(results, "zhou_table2.md")

    shutil.rmtree(results.path / "runs")
    results.add("sgdm", [71.0], curves=True)
    results.add("sgdm", [71.0], "task=ptb", curves=True, fingerprint="other", summary={"data": "poems"})
    write_report(results.path, figures=0)
    assert written(results, "zhou_table2.md").count("| SGDM") == 2
    assert "65.11" not in written(results, "zhou_table2.md")


def test_the_papers_figures_come_with_what_was_reduced(results):
    reduced = ("task=ptb", "steps=3000", "task.hidden=200")
    results.add("sgdm", [171.0], *reduced, curves=True)
    results.add("amsgrad", [170.0], *reduced, "clip=null", curves=True)
    tables(results)
    changes = (
        "3000 steps in place of 200 epochs; clip=null in place of clip=0.25; "
        "task.hidden=200 in place of task.hidden=1150."
    )
    for name in ("zhou_table2.md", "zhou_table2.tex", "index.html"):
        assert "65.11" in written(results, name)
        assert changes in written(results, name)


def test_a_negative_number_has_a_minus_and_a_name_keeps_its_hyphen():
    assert latex_text("-0.7 (ceiling -0.1) 1e-08 adam-2") == "$-$0.7 (ceiling $-$0.1) 1e-08 adam-2"
    assert (markdown_text("-0.7"), markdown_text("- x")) == ("-0.7", r"\- x")

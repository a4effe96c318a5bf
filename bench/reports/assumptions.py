"""The theorems' assumptions on one task: a verdict on each, and the constants that were measured."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from bench.metrics import TAIL_INDEX
from bench.reports.boards import Board
from bench.reports.grids import EMPTY, Cell, Grid, column, filled, show
from bench.reports.leaderboard import median_cell, name_column, typical
from bench.reports.rows import Row
from bench.results.assumptions import ALONG_THE_PATH, Assumption, judge_assumptions

CONSTANTS = {  # each with its heading, and what stands under that
    "g_inf_unclipped": ("G∞", "before clipping"),
    "smoothness": ("smoothness", "largest"),
    "smoothness_l0": ("L₀", ""),
    "smoothness_l1": ("L₁", ""),
    "sharpness": ("sharpness", "scored iterate"),
    "initial_gap": ("initial gap", ""),
    "noise_top_variance": ("noise variance", "top direction"),
    TAIL_INDEX: ("tail index", "of the noise"),
    "gradient_alignment": ("alignment", "1 if unbiased"),
}
SHOWN = [name + end for name in CONSTANTS for end in ("", "_low", "_high")]
ASKED_FOR = [name for name in SHOWN if not name.startswith("g_inf")]  # every run has that one


def rows_with_assumptions(board: Board) -> list[Row]:
    """Returns the rows that were run with any of `measure=[smoothness,sharpness,noise]`."""
    return [row for row in board.rows if any(map(row.seeds.measured, ASKED_FOR))]


def assumption_tables(board: Board) -> list[Grid]:
    """Returns the verdicts and the constants, or nothing if no row has measured any."""
    if not (rows := rows_with_assumptions(board)):
        return []
    measured = replace(board, rows=rows)
    return [_verdicts(measured), _constants(measured)]


def assumption_records(board: Board) -> list[dict[str, Any]]:
    """Returns the verdicts for programs."""
    return [{"label": row.label} | vars(one) for row in rows_with_assumptions(board) for one in _judged(row)]


def _judged(row: Row) -> list[Assumption]:
    return judge_assumptions(row.seeds.finished.__getitem__, row.settings)


def _verdicts(board: Board) -> Grid:
    rows, found = zip(*((row, one) for row in board.rows for one in _judged(row)), strict=True)
    columns = [
        name_column(replace(board, rows=list(rows))),
        column("assumption", found, lambda one: Cell(one.name, ", ".join(one.speaks_to)), is_text=True),
        column("verdict", found, lambda one: Cell(one.status.replace("_", " ")), is_text=True),
        column("evidence", found, lambda one: Cell(one.reason), is_text=True),
    ]
    notes = [ALONG_THE_PATH, "Only finished seeds are judged, and a constant is the largest on any of them."]
    return Grid(f"Assumptions, {board.title}", columns, notes)


def _constants(board: Board) -> Grid:
    columns = [
        column(heading, board.rows, partial(_constant_cell, board, name), detail)
        for name, (heading, detail) in CONSTANTS.items()
    ]
    notes = [
        "Medians over the seeds that have a value; a diverged seed counts as the worst. "
        "Where only an interval is known, its ends are the medians of the seeds' ends."
    ]
    return Grid(f"Measured constants, {board.title}", [name_column(board), *filled(columns)], notes)


def _constant_cell(board: Board, name: str, row: Row) -> Cell:
    metric, low, high = board.metric_named(name), typical(row, f"{name}_low"), typical(row, f"{name}_high")
    if not row.seeds.measured(name):
        return Cell(f"[{show(metric, low)}, {show(metric, high)}]") if math.isfinite(low + high) else EMPTY
    if name == TAIL_INDEX and row.seeds.having(metric).median(metric) == math.inf:
        return Cell("no heavy tail", f"above {show(metric, low)}" * math.isfinite(low), -math.inf)
    return median_cell(board, row, metric)

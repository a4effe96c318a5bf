"""A leaderboard in the layout of Table 2 of Zhou et al., with the paper's figures where they apply."""

from dataclasses import replace

from bench.config.catalog import find_task
from bench.config.overrides import flatten
from bench.reports.boards import Board
from bench.reports.differences import brief
from bench.reports.grids import EMPTY, Cell, Column, Grid, column
from bench.reports.leaderboard import median_column, s_column, seeds_cell
from bench.reports.notes import clipping_notes, search_notes
from bench.reports.rows import Row
from bench.results.table import budget

PAPER = "Zhou et al., On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization, Table 2"
NAMES = {"sgdm": "SGDM", "adagrad": "AdaGrad", "rmsprop": "RMSProp", "amsgrad": "AMSGrad"}
PUBLISHED = {  # s, training loss, test perplexity
    "sgdm": ("0.136", "4.01", "65.11"),
    "adagrad": ("0.089", "3.92", "64.90"),
    "rmsprop": ("0.085", "3.84", "63.77"),
    "amsgrad": ("0.086", "3.85", "63.97"),
}


def zhou_table(board: Board) -> Grid | None:
    if not (board.measured("s") and board.measured("train_loss") and board.score.name.startswith("test_")):
        return None
    order = {name: position for position, name in enumerate(NAMES)}
    rows = sorted(board.rows, key=lambda row: order.get(row.settings["optimizer"], len(order)))
    board = replace(board, rows=rows)
    ours = [
        s_column(board),
        median_column(board, "train_loss"),
        median_column(board, board.score.name),
    ]
    notes = [
        "Medians over seeds; a diverged seed counts as the worst value. As in the paper, s takes G∞ = 1.",
        *clipping_notes(board),
        *search_notes(board),
    ]
    if board.task == "ptb" and rows[0].settings["data"] == "ptb":
        ours = [both for index, own in enumerate(ours) for both in _with_published(own, rows, index)]
        notes += [
            f"Paper: {PAPER}. It states no model size, budget, clipping or hyperparameters: those are ours.",
            _departures(rows),
        ]
    methods = column(
        "method", rows, lambda row: Cell(NAMES.get(row.label, row.label), board.recipe(row)), is_text=True
    )
    return Grid(f"Growth rate, {board.title}", [methods, *ours, column("seeds", rows, seeds_cell)], notes)


def _departures(rows: list[Row]) -> str:
    """How the rows differ from `task=ptb` as it comes, which is what stands for the paper's setting."""
    task = find_task("ptb")
    full = flatten(task.recipe | {"task": task.settings})
    length = budget(full.pop("steps", None), full.pop("epochs", None))
    del full["evaluations"]
    changes = [f"{rows[0].settings['budget']} in place of {length}"] * (rows[0].settings["budget"] != length)
    changes += dict.fromkeys(
        f"{brief({key: row.settings[key]})} in place of {brief({key: value})}"
        for key, value in full.items()
        for row in rows
        if row.settings.get(key, value) != value
    )
    if not changes:
        return "Ours are at the full size and budget of task=ptb."
    return (
        f"Reduced or changed from the full task=ptb: {'; '.join(changes)}. "
        "All three figures depend on this, s too, so they are not a reproduction of the paper's."
    )


def _with_published(ours: Column, rows: list[Row], index: int) -> tuple[Column, Column]:
    def published(row: Row) -> Cell:
        figures = PUBLISHED.get(row.settings["optimizer"])
        return Cell(figures[index], order=float(figures[index])) if figures else EMPTY

    return replace(ours, detail="ours"), column(ours.heading, rows, published, "paper")

"""Writes the leaderboard as HTML, LaTeX, Markdown and CSV, with figures, in <results>/report/.

The results may be unfinished: what is missing is counted, and not scored.

Examples:
  adabench report
  adabench report delta=0.1                  (rank by the 90% quantile)
  adabench report metric=avg_sq_grad_norm task=ptb_small
"""

from rich.console import Group, RenderableType
from rich.table import Table

from bench.cli import Result
from bench.config.overrides import parse_single
from bench.config.settings import build
from bench.reports.grids import Cell, Grid
from bench.reports.options import Options
from bench.wording import left_out

MOST_TABLES = 10
MOST_ROWS = 30


def main(arguments: list[str]) -> Result:
    options = build(Options, parse_single(arguments))
    from bench.reports.writer import write

    document, tables = write(options)
    grids = [grid for own in tables[:MOST_TABLES] for grid in own]
    parts = [part for grid in grids for part in _show(grid)]
    if len(tables) > MOST_TABLES or any(len(grid.rows) > MOST_ROWS for grid in grids):
        parts.append("The report has more rows than are shown here.")
    if corrupt := document["corrupt"]:
        parts.append(left_out(corrupt))
    parts.append(f"Wrote {document['folder']}/index.html, with tables and figures beside it.")
    return Result(document, Group(*parts))


def _show(grid: Grid) -> list[RenderableType]:
    table = Table(box=None, pad_edge=False)
    for column in grid.columns:
        heading = _stacked(Cell(column.heading, column.detail))
        table.add_column(heading, justify="left" if column.is_text else "right", overflow="fold")
    for row in grid.rows[:MOST_ROWS]:
        table.add_row(*map(_stacked, row))
    return [grid.caption, table, *grid.notes, ""]


def _stacked(cell: Cell) -> str:
    return f"{cell.text}\n{cell.detail}".strip()

"""Grids as Markdown, in which users' text stays text."""

import re
from collections.abc import Iterable

from bench.reports.grids import Cell, Grid


def markdown_text(text: str) -> str:
    one_line = " ".join(text.split())
    return re.sub(
        r"[\\`*<>&|~$#]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])|^[-+](?!\d)|(?<=\w):(?=//)",
        r"\\\g<0>",
        one_line,
    )


def markdown(grid: Grid) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    lines = [
        f"## {markdown_text(grid.caption)}",
        "",
        line(markdown_text(_inline(Cell(column.heading, column.detail))) for column in grid.columns),
        line(":--" if column.is_text else "--:" for column in grid.columns),
        *(line(markdown_text(_inline(cell)) for cell in row) for row in grid.rows),
        "",
        *(f"- {markdown_text(note)}" for note in grid.notes),
    ]
    return "\n".join(lines).rstrip() + "\n"


def markdown_commands(commands: Iterable[str]) -> str:
    """An indented block, which no text inside it can close."""
    return "".join(f"    {line}\n" for command in commands for line in command.splitlines())


def _inline(cell: Cell) -> str:
    return f"{cell.text} {cell.bracketed}".strip()

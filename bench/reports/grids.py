"""A table for a reader, before it is HTML, Markdown or LaTeX."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from bench.metrics import Metric


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # in smaller type
    order: float | None = None  # what it sorts by, best first

    @property
    def bracketed(self) -> str:
        """The detail, to follow the text on one line."""
        return self.detail if self.detail.startswith("[") or not self.detail else f"({self.detail})"


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[Cell]
    detail: str = ""
    is_text: bool = False


@dataclass(frozen=True)
class Grid:
    caption: str
    columns: list[Column]
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


EMPTY = Cell("–")


def column(
    heading: str, items: Iterable[Any], cell: Callable[[Any], Cell], detail: str = "", is_text: bool = False
) -> Column:
    return Column(heading, [cell(item) for item in items], detail, is_text)


def filled(columns: Iterable[Column]) -> list[Column]:
    return [own for own in columns if any(cell != EMPTY for cell in own.cells)]


def show(metric: Metric, value: float) -> str:
    """Trailing zeros are kept, so that a column lines up."""
    return "diverged" if metric.sign * value == math.inf else format(value, f"#{metric.format}").rstrip(".")


def metric_cell(metric: Metric, value: float, detail: str = "") -> Cell:
    return EMPTY if math.isnan(value) else Cell(show(metric, value), detail, metric.sign * value)


def seconds_cell(seconds: float) -> Cell:
    if math.isnan(seconds):
        return EMPTY
    if seconds == math.inf:
        return Cell("not reached", order=seconds)
    units = ((7200, 3600, "h"), (120, 60, "min"), (0.1, 1, "s"), (-math.inf, 1e-3, "ms"))
    size, unit = next((size, unit) for least, size, unit in units if seconds >= least)
    return Cell(f"{seconds / size:.3g} {unit}", order=seconds)

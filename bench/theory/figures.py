"""A finding as a PNG."""

import textwrap
from typing import IO, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from bench.reports.plot_style import COLOURS, LOOK, WIDTH
from bench.theory.findings import Finding, Line, Panel

STYLES: dict[str, dict[str, Any]] = {
    "measured": {"marker": "o"},
    "bound": {"linestyle": "--"},
    "reference": {"linestyle": ":"},
}
MOST_DECADES = 9  # a noiseless run falls to float32's smallest number, and would flatten the rest


def draw(statement: str, finding: Finding, file: IO[bytes]) -> None:
    with matplotlib.rc_context(LOOK | {"text.parse_math": True}):
        columns = max(1, len(finding.panels))
        figure = Figure(figsize=(WIDTH * max(columns, 1.3), 2.7), layout="constrained")
        title = f"{statement} ({finding.outcome.replace('_', ' ')})"
        figure.suptitle(textwrap.fill(title, 75 * columns), parse_math=False)
        for column, panel in enumerate(finding.panels, start=1):
            _draw_panel(figure.add_subplot(1, columns, column), panel)
        if not finding.panels:
            figure.text(
                0.5, 0.5, textwrap.fill(finding.reason, 60), ha="center", va="center", parse_math=False
            )
        _add_legend(figure)
        figure.savefig(file, format="png", dpi=130)


def _draw_panel(axes: Axes, panel: Panel) -> None:
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label, xscale=panel.x_scale, yscale=panel.y_scale)
    floor = -np.inf
    if panel.y_scale == "log":
        values = np.concatenate([np.asarray(line.y, dtype=float) for line in panel.lines])
        floor = values[np.isfinite(values)].max(initial=1e-30) / 10**MOST_DECADES
    for line in panel.lines:
        _draw_line(axes, line, floor)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        if axis.get_scale() == "log" and high < 200 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter(StrMethodFormatter("{x:g}"))
            axis.set_minor_formatter(NullFormatter())


def _draw_line(axes: Axes, line: Line, floor: float) -> None:
    y = np.asarray(line.y, dtype=float)
    is_shown = (y > floor) & np.isfinite(y)
    colour = "black" if line.colour is None else COLOURS[line.colour]
    axes.plot(line.x, np.where(is_shown, y, np.nan), color=colour, label=line.label, **STYLES[line.style])
    if line.band:
        low, high = (np.where(is_shown & np.isfinite(end), end, np.nan) for end in line.band)
        axes.fill_between(line.x, low, high, color=colour, alpha=0.2, linewidth=0)


def _add_legend(figure: Figure) -> None:
    """One entry a label. One that several colours share is black."""
    found: dict[str, list[Any]] = {}
    for axes in figure.axes:
        for line in axes.lines:
            found.setdefault(str(line.get_label()), []).append(line)
    shared = {label for label, lines in found.items() if len({line.get_color() for line in lines}) > 1}
    if labels := sorted(found, key=lambda label: label in shared):
        handles = [found[label][0] for label in labels]
        legend = figure.legend(handles, labels, loc="outside lower center", ncols=len(labels))
        for label, handle in zip(labels, legend.get_lines(), strict=True):
            if label in shared:
                handle.set_color("black")

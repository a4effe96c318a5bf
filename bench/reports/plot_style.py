"""How figures look: their size, each optimizer's colour, axes and legends."""

import io
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from bench.metrics import Metric
from bench.reports.boards import Board
from bench.reports.histories import Band

WIDTH = 3.25  # inches: one column of a two-column paper
# Okabe and Ito's palette, with Tol's wine for the yellow that vanishes on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
DASHES = ("-", "--", ":", "-.")
MARKERS = "osD^vPX*"
GREY = {"color": "#C4C4C4", "linewidth": 0.5, "zorder": 1}
LONGEST_LABEL = 34
MOST_BANDS = 4
BANDS = f"Medians over seeds; the first {MOST_BANDS} rows have bands from the 10% to the 90% quantile."
LOOK: Any = {
    "font.size": 7,
    "axes.titlesize": 7,
    "axes.linewidth": 0.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "xtick.labelsize": 6,
    "ytick.labelsize": 6,
    "xtick.major.size": 2,
    "ytick.major.size": 2,
    "xtick.major.pad": 2,
    "ytick.major.pad": 2,
    "lines.linewidth": 1,
    "lines.markersize": 2.5,
    "legend.fontsize": 6,
    "legend.frameon": False,
    "legend.columnspacing": 1,
    "legend.labelspacing": 0.35,
    "legend.handletextpad": 0.2,
    "legend.borderaxespad": 0,
    "pdf.fonttype": 42,  # conferences refuse Type 3
    "text.parse_math": False,  # a dollar in a name is a dollar
    "text.usetex": False,
}

Style = dict[str, Any]


@dataclass(frozen=True)
class Picture:
    name: str
    caption: str
    pdf: bytes
    png: bytes


def assign_styles(boards: list[Board]) -> dict[str, Style]:
    """One look for each optimizer throughout. Past eight, colours come again with other dashes."""
    labels = list(dict.fromkeys(row.label for board in boards for row in board.rows))
    size = len(COLOURS)
    return {
        label: {
            "color": COLOURS[index],
            "linestyle": DASHES[start // size % len(DASHES)],
            "marker": MARKERS[(index + start // size) % len(MARKERS)],
        }
        for start in range(0, len(labels), size)
        for index, label in enumerate(sorted(labels[start : start + size]))
    }


class Canvas:
    """Panels side by side over one legend. The first eight labels are in colour, and the rest grey."""

    def __init__(self, styles: dict[str, Style], labels: Iterable[str], panels: int = 1) -> None:
        self.labels = list(labels)
        self.styles = {label: styles[label] for label in self.labels[: len(COLOURS)]}
        self.figure = Figure()
        self.axes: list[Axes] = list(self.figure.subplots(1, panels, squeeze=False)[0])

    def line(self, label: str, marked: bool = False) -> Style:
        style = self.styles.get(label, GREY)
        return style if marked else style | {"marker": ""}

    def picture(self, name: str, caption: str, marked: bool = False) -> Picture:
        entries = [(shorten(label), self.line(label, marked)) for label in self.styles]
        if others := len(self.labels) - len(self.styles):
            entries.append((f"{others} more", GREY))
        self._lay_out(entries)
        pdf, png = io.BytesIO(), io.BytesIO()
        self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        self.figure.savefig(png, format="png", dpi=240, pil_kwargs={"compress_level": 3})
        return Picture(name, caption, pdf.getvalue(), png.getvalue())

    def _lay_out(self, entries: list[tuple[str, Style]]) -> None:
        """Margins are fixed, since matplotlib's layout engines draw every figure twice."""
        longest = max(len(label) for label, _ in entries)
        columns = max(1, min(3, int(WIDTH / (0.34 + 0.049 * longest))))
        below = 0.38 + 0.125 * math.ceil(len(entries) / columns)
        height = below + 1.75
        self.figure.set_size_inches(WIDTH, height)
        self.figure.subplots_adjust(0.16, below / height, 0.965, 1 - 0.18 / height, wspace=0.45)
        handles = [Line2D([], [], **style) for _, style in entries]
        # Before 3.10, matplotlib hides a label that starts with an underscore.
        self.figure.legend(handles, [f" {label}" for label, _ in entries], loc="lower center", ncols=columns)


def shorten(label: str) -> str:
    half = LONGEST_LABEL // 2
    return label if len(label) <= LONGEST_LABEL else f"{label[:half]}…{label[-half:]}"


def draw_bands(
    canvas: Canvas,
    axes: Axes,
    bands: dict[str, Band],
    metric: Metric,
    log: bool = False,
    marked: bool = False,
    shows_all: bool = False,
) -> None:
    """Draws each row's median and band. Without `shows_all`, a row far above the others leaves the axes."""
    medians = [band.median for band in bands.values()]
    low, high = fit_values(
        axes, [np.concatenate(medians)] if shows_all else medians, "%" in metric.format, log
    )
    for position, (label, band) in enumerate(bands.items()):
        style = canvas.line(label, marked=marked or len(band.steps) < 3)
        axes.plot(band.steps, _on_scale(band.median, low, high), **style)
        if position < MOST_BANDS:
            ends = np.clip([band.low, band.high], low, high)
            axes.fill_between(band.steps, *ends, color=style["color"], alpha=0.15, linewidth=0)


def _on_scale(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Values far off the axes are pulled in, out of sight, so that their line is seen to leave."""
    return np.clip(values, low / 10 if low > 0 else low - 10 * (high - low), high + 10 * (high - low))


def log_axis(axes: Axes, which: str) -> None:
    """Call once the data is drawn."""
    axis: Axis = getattr(axes, f"{which}axis")
    axes.set(**{f"{which}scale": "log"})
    low, high = getattr(axes, f"get_{which}lim")()
    if high / low < 5:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(LogLocator(subs=(1, 3) if high / low < 200 else (1,), numticks=6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(_tick))


def count_axis(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value / 1000:g}k" if value >= 1e4 else f"{value:g}")
    )


def _tick(value: float, _: Any) -> str:
    return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.5g}")


def fit_values(
    axes: Axes, series: Iterable[Any], percent: bool = False, log: bool = False
) -> tuple[float, float]:
    """Sets the y axis so that one exploding series does not flatten the rest, and returns its limits."""
    finite = list(_drawable(series, log))
    if not finite:
        return axes.get_ylim()
    low, high = min(own.min() for own in finite), max(own.max() for own in finite)
    if low > 0:
        high = min(high, 5 * float(np.median([own.max() for own in finite])))
    if log or (low > 0 and high > 8 * low and not percent):
        margin = max(1.01, (high / low) ** 0.05)
        axes.set_ylim(low / margin, high * margin)
        log_axis(axes, "y")
    else:
        margin = 0.05 * (high - low or abs(high) or 1)
        axes.set_ylim(low - margin, high + margin)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(FuncFormatter((lambda v, _: f"{100 * v:g}%") if percent else _tick))
    return axes.get_ylim()


def _drawable(series: Iterable[Any], log: bool) -> Iterator[Any]:
    for values in series:
        own = np.asarray(values, dtype=float)
        own = own[(own < 1e100) & (own > (1e-100 if log else -1e100))]
        if len(own):
            yield own

"""A bound's figure: the mean against T, or the quantiles against log(1/δ)."""

import math
from collections.abc import Sequence

import numpy as np

from bench.theory.findings import BoundCheck, Line, Panel

Rows = dict[int, list[BoundCheck]]  # for each T: the comparison of the mean, or that of each quantile


def mean_panel(label: str, rows: Rows, trivial: list[float]) -> Panel:
    steps, checks = list(rows), [row[0] for row in rows.values()]
    bounds, widest = [each.bound for each in checks], [each.refuted_above for each in checks]
    reads_s = any(bound < other < math.inf for bound, other in zip(bounds, widest, strict=True))
    lines = [
        Line.of("measured", steps, [each.measured for each in checks]),
        Line("bound, paths' s" if reads_s else "bound", steps, bounds, style="bound", colour=1),
        *[Line("bound, s = ½", steps, widest, style="bound", colour=2)] * reads_s,
        *[Line("trivial bound", steps, trivial, style="reference")] * (min(trivial) < math.inf),
    ]
    return Panel("T", f"mean {label}", lines, y_scale=_scale(rows))


def quantile_panels(label: str, deltas: Sequence[float], rows: Rows, open_constant: str) -> list[Panel]:
    x, lines = -np.log(deltas), []
    name = f"bound, {open_constant} = 0" if open_constant else "bound"
    for colour, (steps, row) in enumerate(rows.items()):
        lines += [
            Line.of(f"T = {steps:,}", x, [each.measured for each in row], colour),
            Line(name, x, [each.bound for each in row], style="bound", colour=colour),
        ]
    return [
        Panel("log(1/δ)", f"(1 − δ)-quantile of {label}", lines, "linear", _scale(rows)),
        Panel("log(1/δ)", f"the same at T = {[*rows][-1]:,}, enlarged", lines[-2:-1], "linear", "linear"),
    ]


def _scale(rows: Rows) -> str:
    is_positive = all(min(each.measured.value, each.bound) > 0 for row in rows.values() for each in row)
    return "log" if is_positive else "linear"

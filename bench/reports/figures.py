"""The figures. Each returns None where the runs hold nothing to draw."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.transforms import offset_copy

from bench.config.settings import Measuring
from bench.metrics import Metric
from bench.reports.assumption_figures import draw_assumptions
from bench.reports.boards import Board
from bench.reports.details import step_size_results
from bench.reports.diagnostic_figures import draw_diagnostics
from bench.reports.histories import Band, Histories
from bench.reports.plot_style import (
    BANDS,
    COLOURS,
    LOOK,
    Canvas,
    Picture,
    Style,
    count_axis,
    draw_bands,
    fit_values,
    log_axis,
)
from bench.reports.rows import Row
from bench.stats import performance_profile, performance_ratios, quantile
from bench.stats.profiles import MAX_RATIO

KINDS = ("learning", "growth", "layer-growth", "layer-s", "norms", "tail", "sensitivity", "profiles")
KINDS_IF_MEASURED = ("smoothness", "sharpness", "noise-tail", "diagnostic-*")

Styles = dict[str, Style]
Curves = dict[str, Histories]


@contextmanager
def _drawing() -> Iterator[None]:
    with matplotlib.rc_context(LOOK), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        yield


def draw_board(
    board: Board, curves: Curves, curves_with: Callable[[str], Curves], styles: Styles
) -> list[Picture]:
    """`curves_with` returns the histories of the runs that measured a metric."""
    with _drawing():
        pictures = [
            _learning(board, curves, styles),
            _growth(curves, styles),
            _layer_growth(curves),
            _layer_s(curves, styles),
            _norms(curves, styles),
            _tail(board, styles),
            _sensitivity(board, styles),
            *draw_assumptions(curves_with, styles),
            *draw_diagnostics(curves, styles),
        ]
    return [picture for picture in pictures if picture]


def draw_profiles(times: dict[str, pd.DataFrame], styles: Styles) -> Picture:
    with _drawing():
        canvas = Canvas(styles, times["steps"].index, len(times))
        for axes, (unit, own) in zip(canvas.axes, times.items(), strict=True):
            ratios = np.unique(
                np.clip([1, MAX_RATIO, *performance_ratios(own).to_numpy().flat], 1, MAX_RATIO)
            )
            shares = pd.concat([performance_profile(own, ratio) for ratio in ratios], axis=1)
            widths = np.linspace(2.4, 0.6, len(shares))  # so that lines which coincide all show
            for (label, share), width in zip(shares.iterrows(), widths, strict=True):
                style: Style = {"linewidth": width} | canvas.line(label)
                axes.step(ratios, share.to_numpy(), where="post", **style)
            axes.set(
                xlabel=f"{unit} / the fastest's", ylim=(-0.04, 1.04), xticks=[1, 2, 3, 4], yticks=[0, 0.5, 1]
            )
        canvas.axes[0].set_ylabel("share of tasks")
        caption = (
            "Performance profiles: the share of tasks whose target is reached within a factor of the fastest."
        )
        return canvas.picture("profiles", caption)


def _bands(curves: Curves, metric: Metric) -> dict[str, Band]:
    bands = {label: own.band(metric.name, metric.sign) for label, own in curves.items()}
    return {label: band for label, band in bands.items() if band}


def _learning(board: Board, curves: Curves, styles: Styles) -> Picture | None:
    metrics = dict.fromkeys([board.metric_named("train_loss"), board.objective])
    panels = {metric: bands for metric in metrics if (bands := _bands(curves, metric))}
    if not panels:
        return None
    canvas = Canvas(
        styles, [label for label in curves if any(label in own for own in panels.values())], len(panels)
    )
    for axes, (metric, bands) in zip(canvas.axes, panels.items(), strict=True):
        draw_bands(canvas, axes, bands, metric)
        axes.set(title=metric.label, xlabel="step")
        count_axis(axes.xaxis)
    return canvas.picture(
        "learning", f"Learning curves. {BANDS} A diverged seed is the worst from where it ends."
    )


def _growth(curves: Curves, styles: Styles) -> Picture | None:
    metric = Metric("growth", "growth")
    bands = {label: band for label, band in _bands(curves, metric).items() if _is_positive(band.median)}
    if not bands:
        return None
    canvas = Canvas(styles, bands)
    axes, first = canvas.axes[0], next(iter(bands.values()))
    draw_bands(canvas, axes, bands, metric, log=True)
    start = int(np.argmax(first.median > 0))
    steps = first.steps[[start, -1]]
    axes.plot(steps, first.median[start] * np.sqrt(steps / steps[0]), ":", color="#777777", linewidth=0.7)
    axes.set(xlabel="step t", ylabel="C(t)")
    log_axis(axes, "x")
    caption = "C(t), the largest norm of any coordinate's gradient history. The dotted line has slope ½."
    return canvas.picture("growth", f"{caption} {BANDS}")


def _is_positive(values: np.ndarray) -> bool:
    return bool(((values > 0) & np.isfinite(values)).any())


def _layer_growth(curves: Curves) -> Picture | None:
    label, own = next(
        ((label, own) for label, own in curves.items() if len(own.layer_names) > 1), (None, None)
    )
    found = {layer: own.layer_band(layer) for layer in own.layer_names} if own else {}
    bands = {layer: band for layer, band in found.items() if band and _is_positive(band.median)}
    if not bands:
        return None
    shades = matplotlib.colormaps["viridis"](np.linspace(0, 0.9, len(bands)))
    styles = {layer: {"color": shade} for layer, shade in zip(bands, shades, strict=True)}
    named = dict.fromkeys(list(bands)[round(index)] for index in np.linspace(0, len(bands) - 1, len(COLOURS)))
    canvas = Canvas(styles, named)
    axes = canvas.axes[0]
    for layer, band in bands.items():
        axes.plot(band.steps, np.where(band.median > 0, band.median, np.nan), linewidth=0.8, **styles[layer])
    fit_values(axes, [np.concatenate([band.median for band in bands.values()])], log=True)
    axes.set(xlabel="step t", ylabel="C(t)", title=str(label)[:55])
    log_axis(axes, "x")
    return canvas.picture(
        "layer-growth", f"C(t) for each layer under {label}, from the first (dark) to the last."
    )


def _layer_s(curves: Curves, styles: Styles) -> Picture | None:
    layered = {label: own for label, own in curves.items() if len(own.layer_names) > 1}
    if not layered:
        return None
    layers = next(iter(layered.values())).layer_names
    canvas = Canvas(styles, layered)
    axes = canvas.axes[0]
    values = {label: [own.layer_s(layer) for layer in layers] for label, own in layered.items()}
    for label, own in values.items():
        axes.plot(range(1, len(layers) + 1), own, **canvas.line(label, marked=len(layers) <= 20))
    fit_values(axes, values.values())
    axes.set(xlabel="layer, in the model's order", ylabel="s")
    count_axis(axes.xaxis)
    caption = f"The median s of each layer, from {layers[0]} to {layers[-1]}."
    return canvas.picture("layer-s", caption, marked=len(layers) <= 20)


def _norms(curves: Curves, styles: Styles) -> Picture | None:
    titles = {"sq_grad_norm": "true ‖∇f‖²", "sq_minibatch_grad_norm": "minibatch ‖g‖²"}
    means = {label: [own.binned_mean(name) for name in titles] for label, own in curves.items()}
    means = {label: own for label, own in means.items() if all(_is_positive(curve[1]) for curve in own)}
    if not means:
        return None
    canvas = Canvas(styles, means, panels=2)
    both = [np.concatenate([curve[1] for curve in own]) for own in means.values()]
    for index, (axes, title) in enumerate(zip(canvas.axes, titles.values(), strict=True)):
        for label, own in means.items():
            steps, values = own[index]
            style: Style = canvas.line(label, marked=True) | {"markersize": 1.5}
            axes.plot(steps, np.where(values > 0, values, np.nan), **style)
        fit_values(axes, both, log=True)
        axes.set(title=title, xlabel="step")
        log_axis(axes, "x")
    caption = (
        "The true and the minibatch squared gradient norm on one scale, as means over finished seeds and "
        "spans of steps (medians, for a batch). A gap is a span whose unbiased estimate is not positive."
    )
    return canvas.picture("norms", caption, marked=True)


def _tail(board: Board, styles: Styles) -> Picture | None:
    metric = board.metric
    rows = [row for row in board.rows if board.has(row, metric) and len(row.seeds.done) >= 4]
    rows = [row for row in rows if row.seeds.quantile(metric, 0.1).at_most is None]  # else it is the noise's
    if not rows:
        return None
    canvas = Canvas(styles, [row.label for row in rows])
    axes = canvas.axes[0]
    lines = {}
    for row in rows:
        estimates = row.seeds.estimates(metric)
        values = np.sort(estimates.denoised() if estimates else row.seeds.oriented(metric))
        worse = np.unique(np.geomspace(1, (len(values) + 1) // 2, 20).round())
        deltas = worse / (len(values) + 1)  # the mean share of the distribution beyond the k-th worst seed
        lines[row.label] = (
            -np.log(deltas),
            metric.sign * np.array([quantile(values, d).value for d in deltas]),
        )
    _draw_points(canvas, lines, metric, joined=set(lines))
    axes.set(xlabel="log(1/δ)", ylabel=metric.label, title="(1−δ)-quantile over seeds")
    caption = (
        "The (1−δ)-quantile over seeds against log(1/δ). A straight line is the tail that a bound linear in "
        "log(1/δ) describes. A cross is diverged or off the scale."
    )
    return canvas.picture("tail", caption, marked=True)


def _sensitivity(board: Board, styles: Styles) -> Picture | None:
    results = {row.label: found for row in board.rows if (found := step_size_results(row))}
    if not results:
        return None
    canvas = Canvas(styles, results)
    points = {label: np.array(found).T for label, found in results.items()}
    lines = {label: (lrs, board.objective.sign * values) for label, (lrs, values) in points.items()}
    _draw_points(
        canvas, lines, board.objective, joined={row.label for row in board.rows if _only_lr_varies(row)}
    )
    canvas.axes[0].set(xlabel="step size", ylabel=board.objective.label)
    log_axis(canvas.axes[0], "x")
    caption = (
        "Sensitivity to the step size: a point for each setting tried, joined where nothing else varies. "
        "A cross is diverged or off the scale."
    )
    return canvas.picture("sensitivity", caption, marked=True)


def _only_lr_varies(row: Row) -> bool:
    varying = {key for found in row.scored for key in found.differences(row.chosen)}
    return all(key == "optimizer.lr" or key.partition(".")[0] in Measuring.model_fields for key in varying)


def _draw_points(
    canvas: Canvas, lines: dict[str, tuple[np.ndarray, np.ndarray]], metric: Metric, joined: set[str]
) -> None:
    axes = canvas.axes[0]
    low, high = fit_values(axes, [values for _, values in lines.values()], "%" in metric.format)
    stacked = 0
    for label, (x, values) in lines.items():
        style: Style = {"marker": "."} | canvas.line(label, marked=True)
        style |= {} if label in joined else {"linestyle": ""}
        is_off = (values < low) | (values > high)
        axes.plot(x, np.where(is_off, math.nan, values), **style)
        if is_off.any():
            crosses: Style = style | {"marker": "x", "linestyle": "", "markersize": 3, "clip_on": False}
            beside = offset_copy(axes.transData, canvas.figure, y=-2 * metric.sign * stacked, units="points")
            axes.plot(x[is_off], np.clip(values[is_off], low, high), transform=beside, **crosses)
            axes.update_datalim(np.column_stack([x, np.full(len(x), high)]))
            stacked += label in canvas.styles

"""The figures of the theorems' assumptions. Each returns None where the runs hold nothing to draw."""

from collections.abc import Callable

import numpy as np

from bench.metrics import Metric
from bench.reports.histories import Array, Histories, History
from bench.reports.plot_style import BANDS, Canvas, Picture, Style, count_axis, draw_bands, log_axis
from bench.wording import plural

MOST_POINTS, MOST_TAILS = 400, 5  # of a row

Curves = dict[str, Histories]


def draw_assumptions(curves_with: Callable[[str], Curves], styles: dict[str, Style]) -> list[Picture | None]:
    """`curves_with` returns the histories of the runs that measured a metric."""
    return [
        _smoothness(curves_with("smoothness"), styles),
        _sharpness(curves_with("sharpness"), styles),
        _noise_tail(curves_with("noise_tail_index"), styles),
    ]


def _smoothness(curves: Curves, styles: dict[str, Style]) -> Picture | None:
    probes = {label: np.hstack(list(map(_pairs, own.runs))) for label, own in curves.items() if own.runs}
    points = {label: own[:, (own > 0).all(axis=0)] for label, own in probes.items()}
    points = {label: own for label, own in points.items() if own.size}
    if not points:
        return None
    canvas = Canvas({label: style | {"linestyle": ""} for label, style in styles.items()}, points)
    axes = canvas.axes[0]
    for label, own in points.items():
        shown = np.unique(np.linspace(0, own.shape[1] - 1, MOST_POINTS).round().astype(int))
        style: Style = {"marker": "."} | canvas.line(label, marked=True)
        style |= {"linestyle": "", "markersize": 2, "markeredgewidth": 0, "alpha": 0.7}
        axes.plot(*own[:, np.union1d(shown, own.argmax(axis=1))], **style)
    axes.set(xlabel="gradient norm ‖∇f‖", ylabel="smoothness")
    log_axis(axes, "x")
    log_axis(axes, "y")
    caption = (
        "Smoothness against the gradient norm: a point for each probed step of each seed (medians, for a "
        f"batch), and about {MOST_POINTS} a row at most. Under L-smoothness the points have a level ceiling; "
        "under (L₀, L₁)-smoothness it may rise with slope 1."
    )
    if hidden := sum(own.shape[1] for own in probes.values()) - sum(own.shape[1] for own in points.values()):
        caption += f" Left out: {plural(hidden, 'probe')} with an estimate of zero."
    return canvas.picture("smoothness", caption, marked=True)


def _pairs(run: History) -> Array:
    """Returns a row of gradient norms and a row of smoothness values."""
    norms, values = run.curve("smoothness_grad_norm"), run.curve("smoothness")
    _, of_norms, of_values = np.intersect1d(norms[0], values[0], return_indices=True)
    pairs = np.array([norms[1][of_norms], values[1][of_values]])
    return pairs[:, np.isfinite(pairs).all(axis=0)]


def _sharpness(curves: Curves, styles: dict[str, Style]) -> Picture | None:
    bands = {label: band for label, own in curves.items() if (band := own.known_band("sharpness"))}
    if not bands:
        return None
    canvas = Canvas(styles, bands)
    axes = canvas.axes[0]
    draw_bands(canvas, axes, bands, Metric("sharpness", "sharpness"), marked=True, shows_all=True)
    axes.set(xlabel="step", ylabel="sharpness")
    count_axis(axes.xaxis)
    caption = f"Sharpness, the Hessian's largest eigenvalue. {BANDS} A seed counts where it has a value."
    return canvas.picture("sharpness", caption, marked=True)


def _noise_tail(curves: Curves, styles: dict[str, Style]) -> Picture | None:
    tails = {label: [tail for run in own.runs if (tail := _tail(run)).size] for label, own in curves.items()}
    tails = {label: own[:MOST_TAILS] for label, own in tails.items() if own}
    if not tails:
        return None
    canvas = Canvas(styles, tails)
    axes = canvas.axes[0]
    for label, own in tails.items():
        style: Style = canvas.line(label) | {"linewidth": 0.7}
        for norms, shares in own:
            axes.step(norms, shares, where="pre", **style)
    axes.set(xlabel="noise ‖g − ∇f‖", ylabel="share at or above")
    log_axis(axes, "x")
    log_axis(axes, "y")
    caption = (
        f"The noise's tail along the path, with a line for each of up to {MOST_TAILS} seeds. A heavy tail "
        "ends in a straight line whose slope is minus its index; a light one bends down."
    )
    return canvas.picture("noise-tail", caption)


def _tail(run: History) -> Array:
    return run.noise_tail[:, (run.noise_tail > 0).all(axis=0)]

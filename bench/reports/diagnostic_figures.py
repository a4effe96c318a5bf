"""A figure for each of the user's diagnostics."""

import re

from bench.metrics import Metric
from bench.reports.histories import Histories
from bench.reports.plot_style import BANDS, Canvas, Picture, Style, count_axis, draw_bands, shorten

MOST_DIAGNOSTICS = 16  # with a figure, in one table


def diagnostics_in(curves: dict[str, Histories]) -> list[str]:
    return list(
        dict.fromkeys(name for own in curves.values() for run in own.runs for name in run.diagnostics)
    )


def draw_diagnostics(curves: dict[str, Histories], styles: dict[str, Style]) -> list[Picture]:
    pictures: dict[str, Picture] = {}
    for name in diagnostics_in(curves)[:MOST_DIAGNOSTICS]:
        having = {label: own for label, own in curves.items() if name in diagnostics_in({label: own})}
        if not (bands := {label: band for label, own in having.items() if (band := own.known_band(name))}):
            continue
        canvas = Canvas(styles, bands)
        axes = canvas.axes[0]
        draw_bands(canvas, axes, bands, Metric(name, name), shows_all=True)
        axes.set(title=shorten(name), xlabel="step")
        count_axis(axes.xaxis)
        slug = re.sub(r"[^a-z0-9_]+", "-", name.lower())[:40].strip("-") or "unnamed"
        while slug in pictures:
            slug += f"-{len(pictures) + 1}"
        caption = f"The diagnostic {name}. {BANDS} A seed counts where it has a value."
        pictures[slug] = canvas.picture(f"diagnostic-{slug}", caption)
    return list(pictures.values())

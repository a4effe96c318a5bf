"""index.html: one file, with its styles, script and figures inside."""

import base64
import math
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from bench.reports.boards import Board
from bench.reports.grids import Grid
from bench.reports.plot_style import Picture, Style

MOST_DAMAGED = 100


@dataclass
class Section:
    board: Board
    leaderboard: Grid
    details: list[Grid]
    pictures: list[Picture] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def render_page(
    name: str,
    sections: list[Section],
    scores: Grid | None,
    profiles: Picture | None,
    styles: dict[str, Style],
    notes: list[str],
    damaged: list[str],
) -> str:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["base64"] = lambda content: base64.b64encode(content).decode()
    templates.filters["js_number"] = lambda x: math.copysign(1e308, x) if math.isinf(x) else float(x)
    return templates.get_template("index.html").render(
        name=name,
        sections=sections,
        scores=scores,
        profiles=profiles,
        styles=styles,
        notes=notes,
        damaged=damaged[:MOST_DAMAGED],
        damaged_count=len(damaged),
    )

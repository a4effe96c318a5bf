"""What `verify runs=FOLDER` shows in the terminal."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.table import Table

from bench.wording import plural

if TYPE_CHECKING:
    from bench.theory.findings import Estimate, Finding
    from bench.theory.stored_runs import Examined

SYMBOLS = {
    **{"steps": "T", "dim": "d", "alpha": "α", "g_inf": "G∞", "s": "s"},
    **{"smoothness": "L", "gap": "Δ", "sub_gaussian": "σ"},
}


def view(examined: list[Examined], notes: list[str]) -> RenderableType:
    return Group(*(part for each in examined for part in _of_configuration(each)), *notes)


def shown_estimate(measured: Estimate) -> str:
    """Returns a value with its interval. Of a value that is unknown, it shows the upper end if any."""
    value, low, high = measured
    if math.isnan(value):
        return f"< {high:.4g}" if high < math.inf else "–"
    return f"{value:.4g}" + ("" if low == high else f" [{low:.4g}, {high:.4g}]")


def _of_configuration(examined: Examined) -> list[RenderableType]:
    group, known = examined.group, examined.k.known
    counts = {"diverged": group.seeds.diverged, "missing": group.missing}
    seeds = [plural(len(group.seeds.done), "seed"), *(f"{n:,} {what}" for what, n in counts.items() if n)]
    constants = (
        f"{symbol} = {known[name]:{',' if name in ('steps', 'dim') else '.3g'}}"
        for name, symbol in SYMBOLS.items()
        if name in known
    )
    assumptions = Table("assumption", "status", "why", box=None, pad_edge=False)
    for each in examined.assumptions:
        assumptions.add_row(f"{each.name} ({', '.join(each.speaks_to)})", each.status, each.reason)
    heads = ("claim", "outcome", "measured [95% interval]", "bound", "largest term", "of what, and why")
    claims, alike = Table(*heads, box=None, pad_edge=False), dict[tuple[str, ...], list[str]]()
    for name, finding in examined.findings.items():
        alike.setdefault((finding.outcome, *_cells(finding)), []).append(name)
    for cells, names in alike.items():
        claims.add_row(", ".join(names), *cells)
    heading = f"{' '.join(group.settings['command'])}: {', '.join(seeds)}"
    return [heading, ", ".join(constants), "", assumptions, "", claims, ""]


def _cells(finding: Finding) -> list[str]:
    if not (shown := finding.shown):
        return ["", "", "", finding.reason]
    bound, term = "–", finding.details.get("dominant_term", "")
    if term:
        bound = f"{shown.bound:.4g}"
        term += f", {finding.details['terms'][term] / shown.bound:.0%}" if shown.bound > 0 else ""
    return [shown_estimate(shown.measured), bound, term, f"{shown.what}\n{finding.reason}"]

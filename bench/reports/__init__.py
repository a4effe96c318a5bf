"""Leaderboards, figures and exports, from a results folder alone. Nothing here imports torch."""

from pathlib import Path
from typing import Any

__all__ = ["write_report"]


def write_report(results: Path | str, **options: Any) -> dict[str, Any]:
    """Writes `<results>/report/` with `report`'s settings, and returns what `report --json` prints."""
    from bench.config.settings import build
    from bench.reports.options import Options
    from bench.reports.writer import write

    return write(build(Options, {"results": results, **options}))[0]

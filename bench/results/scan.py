"""Every run of a results folder, planned ones included."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.errors import InputError
from bench.results.folder import CorruptError, RunFolder
from bench.results.manifest import pending, read_manifest

DAMAGED = "is damaged"


@dataclass
class Scan:
    summaries: list[dict[str, Any]] = field(default_factory=list)
    corrupt: list[Path] = field(default_factory=list)  # run folders and manifests that cannot be read


def scan(results: Path, may_be_empty: bool = False) -> Scan:
    """Reads each run's summary, and makes a pending one for each planned run that has none."""
    found = Scan()
    seen: set[str] = set()
    for path in sorted((results / "runs").glob("*")):
        try:
            summary = RunFolder(path).read_summary()
            if summary:
                _check(summary)
        except (CorruptError, OSError):
            found.corrupt.append(path)
            continue
        if summary and summary["id"] == path.name:  # not a copy that someone made beside it
            summary.pop("layers", None)  # most of its size, and no reader of a whole folder needs it
            found.summaries.append(summary)
            seen.add(path.name)
    lost = {path.name for path in found.corrupt}
    for path in sorted((results / "sweeps").glob("*.json")):
        try:
            planned = [summary for summary in read_manifest(path) if summary["id"] not in seen]
        except (CorruptError, OSError, KeyError, TypeError):
            found.corrupt.append(path)
            continue
        found.summaries += [damaged(own) if own["id"] in lost else own for own in planned]
        seen.update(summary["id"] for summary in planned)
    if not found.summaries and not found.corrupt and not may_be_empty:
        raise InputError(
            f"There are no runs in {results}. Make some first, as in `sweep optimizer=sgdm,adagrad seeds=5`, "
            "or point results= at another folder."
        )
    return found


def damaged(heading: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary that stands for a damaged run: its seeds are missing, and its cause names it."""
    return pending(heading) | {"cause": f"runs/{heading['id']} {DAMAGED}"}


def _check(summary: dict[str, Any]) -> None:
    is_whole = isinstance(summary.get("objective"), str) and isinstance(summary.get("command"), list)
    if not is_whole or not {"steps", "epochs"} <= summary["config"].keys():
        raise CorruptError

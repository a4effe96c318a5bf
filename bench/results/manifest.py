"""`<results>/sweeps/<id>.json`: the runs that a sweep planned, so that readers can count the missing ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from bench.config.identity import Run, digest, with_seeds
from bench.results.files import write_json
from bench.results.folder import FORMAT, read_document


def sweep_id(runs: Sequence[Run]) -> str:
    return digest(sorted(run.id for run in runs))


def manifest_path(results: Path, sweep: str) -> Path:
    return results / "sweeps" / f"{sweep}.json"


def write_manifest(results: Path, runs: Sequence[Run], sweep: str | None = None) -> None:
    groups: dict[str, dict[str, Any]] = {}
    for run in runs:
        if run.configuration.group not in groups:
            groups[run.configuration.group] = {"heading": run.heading(), "runs": []}
        groups[run.configuration.group]["runs"].append([run.id, run.seed, run.seeds])
    path = manifest_path(results, sweep or sweep_id(runs))
    write_json(path, {"format": FORMAT, "groups": list(groups.values())})


def read_manifest(path: Path) -> Iterator[dict[str, Any]]:
    """Yields a summary with the status `pending` for each run of the plan."""
    for group in read_document(path)["groups"]:
        yield from (pending(with_seeds(group["heading"], *run)) for run in group["runs"])


def pending(heading: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary of a run that has not started."""
    return {"format": FORMAT, **heading, "status": "pending", "steps": 0, "metrics": {}, "timing": {}}

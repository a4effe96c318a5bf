"""`<results>/sequential/<id>.json`: the settings whose number of seeds depends on their results."""

from collections.abc import Iterable
from pathlib import Path

from bench.config.identity import digest
from bench.results.files import write_json
from bench.results.folder import FORMAT, CorruptError, read_document


def record_sequential(results: Path, trainings: Iterable[str]) -> None:
    """Records that these settings, named by their `training` hashes, need an anytime-valid test."""
    hashes = sorted(set(trainings))
    write_json(results / "sequential" / f"{digest(hashes)}.json", {"format": FORMAT, "trainings": hashes})


def read_sequential(results: Path, trainings: Iterable[str], corrupt: list[Path]) -> set[str]:
    """Returns the recorded hashes. A damaged record is added to `corrupt`, and stands for all `trainings`."""
    recorded: set[str] = set()
    for path in sorted((results / "sequential").glob("*.json")):
        try:
            recorded.update(read_document(path)["trainings"])
        except (CorruptError, OSError, KeyError, TypeError):
            corrupt.append(path)
            recorded.update(trainings)
    return recorded

"""The records that `tune` leaves in `<results>/tuning/`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.results.folder import CorruptError, read_document


@dataclass(frozen=True)
class TuningRecord:
    """One optimizer's search."""

    winner: str
    trial_groups: frozenset[str]
    stopped_groups: frozenset[str]  # the trials that halving did not run to the end
    trial_seeds: frozenset[int]
    repeat_seeds: frozenset[int]  # which only the finalists ran on
    fresh_seeds: frozenset[int]
    edge: tuple[str, ...]
    no_effect: tuple[str, ...]
    method: str
    budget_steps: int | None  # older records have none
    ranges: dict[str, str]  # by a setting's role or, where it has none, its name


def read_tunings(results: Path, corrupt: list[Path]) -> list[TuningRecord]:
    """Returns a folder's records, and adds those that are damaged to `corrupt`."""
    tunings = []
    for path in sorted((results / "tuning").glob("*.json")):
        try:
            tunings.append(_parse(read_document(path)))
        except (CorruptError, OSError, KeyError, TypeError, ValueError, AttributeError):
            corrupt.append(path)
    return tunings


def _parse(record: dict[str, Any]) -> TuningRecord:
    trials = frozenset(record["trial_groups"])
    return TuningRecord(
        winner=str(record["winner"]),
        trial_groups=trials,
        stopped_groups=trials - frozenset(record.get("finished_groups", trials)),
        trial_seeds=frozenset(record["trial_seeds"]),
        repeat_seeds=frozenset(record.get("repeat_seeds", ())),
        fresh_seeds=frozenset(record["fresh_seeds"]),
        edge=tuple(record["edge"]),
        no_effect=tuple(record.get("no_effect", ())),
        method=str(record.get("method", "full")),
        budget_steps=int(record["budget_steps"]) if record.get("budget_steps") else None,
        ranges=_ranges(record),
    )


def _ranges(record: dict[str, Any]) -> dict[str, str]:
    """Returns the ranges as text. One procedure finds every step size's range, unless the user gave it."""
    roles, ranges = record.get("roles", {}), {}
    for name, span in record.get("search", {}).items():
        is_found = roles.get(name) == "step_size" and name not in record.get("given", ())
        ranges[roles.get(name) or name] = "found" if is_found else _spell(span)
    return ranges


def _spell(span: dict[str, list[Any]]) -> str:
    def spell(value: Any) -> str:
        return f"{value:.15g}" if isinstance(value, float) else str(value)

    return " ".join(f"{form} [{', '.join(map(spell, values))}]" for form, values in span.items())

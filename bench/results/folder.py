"""`<results>/runs/<id>/`: the one record of a run. docs/results-format.md describes its files."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from bench.config.identity import Run
from bench.errors import InputError
from bench.metrics import Metrics, from_stored, to_stored
from bench.results.files import replacing, retrying_if_stale, to_json, write_json
from bench.results.lease import live_owner
from bench.results.migrations import FORMAT_1_METRICS
from bench.wording import plural

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 2
DONE = ("finished", "diverged")
RAISED = "the optimizer raised an exception"  # how the cause of such a diverged run begins
SILENT_DEATH = "its process died without a word"
STATUSES = ("running", *DONE, "paused", "interrupted", "crashed", "pending")
TRIAL_SEEDS = range(1_000_000_000, 1_000_010_000)  # of `tune`; its fresh seeds count from 0
SUMMARY_TYPES = {
    "id": str,
    "group": str,
    "status": str,
    "task": str,
    "optimizer": str,
    "seed": int,
    "seeds": int,
    "config": dict,
    "metrics": dict,
    "timing": dict,
}


class CorruptError(InputError):
    """A file in a results folder is damaged."""


def read_document(path: Path) -> dict[str, Any]:
    """Reads a JSON file of the results folder, unless its format is newer than this version."""
    try:
        document = from_json(retrying_if_stale(path.read_bytes))
        is_newer = document["format"] > FORMAT
    except (ValueError, KeyError, TypeError, RecursionError):
        raise CorruptError(f"{path} is damaged. Delete it, and run its command again.") from None
    if is_newer:
        raise InputError(
            f"{path} has format {document['format']}, and this version reads up to format {FORMAT}. "
            "Upgrade adabench."
        )
    return document


@dataclass(frozen=True)
class RunFolder:
    """Reads and writes the files of one run."""

    path: Path

    @classmethod
    def of(cls, results: Path, run_id: str) -> RunFolder:
        return cls(results.joinpath("runs", run_id))

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.pt"

    @property
    def log(self) -> Path:
        return self.path / "log.txt"

    def read_summary(self) -> dict[str, Any] | None:
        """Returns the summary, if there is one. A running run whose process is gone reads as crashed."""
        summary = self._stored_summary()
        if summary and summary["status"] == "running" and not live_owner(self.path):
            summary = self._stored_summary()  # it may have ended just now
            if summary and summary["status"] == "running":
                summary |= {"status": "crashed", "cause": SILENT_DEATH}
        if summary and summary["status"] not in DONE:
            for mark in self._marks():
                number, step = map(int, mark.name.split(".")[1:])
                cause = (
                    f"Cannot write {self.path}: {os.strerror(number)}. "
                    "Make room, then run the same command again."
                )
                summary |= {"status": "crashed", "cause": cause, "checkpoint_step": step or None}
                summary["steps"] = max(step, summary["steps"])
        return summary

    def mark_unwritten(self, error: BaseException | None, checkpoint_step: int | None) -> None:
        """Records why the summary could not be written, as the name of an empty file, which needs no room."""
        while error and not isinstance(error, OSError):
            error = error.__context__
        with contextlib.suppress(OSError):
            self._remove_marks()
            if isinstance(error, OSError) and error.errno:
                (self.path / f"unwritten.{error.errno}.{checkpoint_step or 0}").touch()

    def _marks(self) -> list[Path]:
        found = self.path.glob("unwritten.*")
        return [path for path in found if re.fullmatch(r"unwritten\.\d{1,4}\.\d+", path.name)]

    def _remove_marks(self) -> None:
        for mark in self._marks():
            mark.unlink(missing_ok=True)

    def _stored_summary(self) -> dict[str, Any] | None:
        path = self.path / "summary.json"
        try:
            summary = read_document(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        is_whole = all(isinstance(summary.get(key), kind) for key, kind in SUMMARY_TYPES.items())
        if not is_whole or summary["status"] not in STATUSES:
            raise CorruptError(f"{path} is damaged. Delete it, and run its command again.")
        return summary

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_json(self.path / "summary.json", {"format": FORMAT} | summary)
        self._remove_marks()

    def read_declared(self) -> Metrics:
        """Returns the metrics that the run declared when it started."""
        path = self.path / "metrics.json"
        try:
            return from_stored(retrying_if_stale((path if path.exists() else FORMAT_1_METRICS).read_bytes))
        except (ValueError, TypeError, AttributeError):
            raise CorruptError(f"{path} is damaged. Delete its folder, and run its command again.") from None

    def write_declared(self, metrics: Metrics) -> None:
        write_json(self.path / "metrics.json", to_stored(metrics))

    def read_history(self) -> list[dict[str, Any]]:
        path = self.path / "history.jsonl"
        try:
            return [from_json(line) for line in retrying_if_stale(path.read_bytes).splitlines()]
        except FileNotFoundError:
            return []
        except ValueError:
            raise CorruptError(f"{path} is damaged. Delete its folder, and run its command again.") from None

    def write_history(self, rows: list[dict[str, Any]]) -> None:
        with replacing(self.path / "history.jsonl") as file:
            file.writelines(f"{to_json(row)}\n".encode() for row in rows)

    def read_seeds(self) -> pd.DataFrame:
        """Returns the table of a batch of seeds: `seed`, `status`, `steps` and a column a metric."""
        import pandas as pd

        path = self.path / "seeds.parquet"
        try:
            return pd.read_parquet(path)
        except (OSError, ValueError):
            raise CorruptError(f"{path} is damaged. Delete its folder, and run its command again.") from None

    def write_seeds(self, table: pd.DataFrame) -> None:
        with replacing(self.path / "seeds.parquet") as file:
            table.to_parquet(file, index=False)


def folder_of(run: Run) -> RunFolder:
    return RunFolder.of(run.placement.results, run.id)


def has_ended(run: Run, summary: dict[str, Any] | None) -> bool:
    """Whether a run is done, or has got as far as the evaluation at which it is to pause."""
    if not summary or summary["status"] in DONE:
        return bool(summary)
    pause_at = run.configuration.pause_at
    return pause_at is not None and len(summary.get("training_seconds_at", ())) >= pause_at


def warnings_of(runs: Sequence[Run], summaries: Sequence[dict[str, Any]]) -> list[str]:
    """Returns what the user must hear of runs that were just made or reused, each thing once."""
    by_task = {summary["task"]: summary["warnings"] for summary in summaries if summary.get("warnings")}
    lines = [line for own in by_task.values() for line in own]
    unkept = [
        folder_of(run).path
        for run, summary in zip(runs, summaries, strict=True)
        if run.placement.checkpoint.keep
        and summary["status"] == "finished"
        and not folder_of(run).checkpoint.exists()
    ]
    if unkept:
        lines.append(
            f"There is no checkpoint to keep: {plural(len(unkept), 'run')} had finished without "
            f"checkpoint.keep=true. To get the weights, give another results=, or delete {unkept[0]}"
            f"{' and the like' * (len(unkept) > 1)} and run the command again."
        )
    return lines

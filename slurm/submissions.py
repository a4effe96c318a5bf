"""`<results>/slurm/<token>/`: what was submitted, and which of it is still in the queue.

Jobs are found by their names, which are on record before they are submitted. So a command that dies between
sbatch and its next line leaves no job unaccounted for, and a recycled job id is never taken for ours.
"""

import uuid
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from bench.errors import InputError
from bench.results.files import write_json
from bench.results.folder import FORMAT, read_document
from slurm import client

LAST = "last"  # the part that follows the arrays, whose parts are numbers
RECORD = "submission.json"


@dataclass(frozen=True)
class Queued:
    task: client.QueueLine
    sweep: str
    runs: list[str]
    concludes: str | None  # for a last job: what it will conclude


def new_folder(results: Path) -> Path:
    return results / "slurm" / f"{datetime.now():%Y%m%d}-{uuid.uuid4().hex[:8]}"


def job_name(folder: Path, part: str) -> str:
    return f"adabench-{folder.name}-{part}"


def record(folder: Path, sweep: str, concludes: str, arrays: dict[str, list[list[str]]]) -> None:
    """`arrays` has the ids of each task's runs."""
    fields = {"sweep": sweep, "concludes": concludes, "folder": str(folder.resolve()), "arrays": arrays}
    write_json(folder / RECORD, {"format": FORMAT} | fields)


def queued(results: Path) -> list[Queued]:
    """This folder's jobs that are waiting or running, from one call to squeue."""
    folders = {job_name(path.parent, ""): path.parent for path in (results / "slurm").glob(f"*/{RECORD}")}
    found, records = [], {}
    for task in client.queue() if folders else []:
        part = task.name.rpartition("-")[2]
        folder = folders.get(task.name.removesuffix(part))
        if folder is None or task.state == "COMPLETING":
            continue
        if folder not in records:
            records[folder] = read_document(folder / RECORD)
        stored = records[folder]
        if stored["folder"] == str(folder.resolve()):  # a copy of the results has no jobs
            runs = [] if part == LAST else stored["arrays"][part][task.index]
            found.append(Queued(task, stored["sweep"], runs, stored["concludes"] if part == LAST else None))
    return found


def job_ids(entries: list[Queued]) -> list[str]:
    return sorted({entry.task.job for entry in entries}, key=int)


def cancel_sweep(results: Path, wanted: str | None) -> list[str]:
    """The ids of the jobs that were cancelled."""
    if not results.is_dir():
        raise InputError(f"There is no folder {results}. Point results= at the sweep's.")
    entries = queued(results)
    sweeps = sorted({entry.sweep for entry in entries})
    chosen = [sweep for sweep in sweeps if wanted in (None, "all") or sweep.startswith(str(wanted))]
    if sweeps and len(chosen) != 1 and wanted != "all":
        raise InputError(
            f"The queued sweeps are {', '.join(sweeps)}. Name one with sweep=, or use sweep=all."
        )
    entries = [entry for entry in entries if entry.sweep in chosen]
    for job in reversed(job_ids(entries)):  # the end of an earlier job would start a later one
        client.cancel(job)
    return job_ids(entries)

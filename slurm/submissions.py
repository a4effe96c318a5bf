"""`<results>/slurm/<token>/`: what was submitted, and which of it is still in the queue.

Jobs are found by their names, which are on record before they are submitted. So a command that dies between
sbatch and its next line leaves no job unaccounted for, and a recycled job id is never taken for ours.
"""

import os
import uuid
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from bench.errors import InputError
from bench.results.files import write_json, writing
from bench.results.folder import FORMAT, read_document
from slurm import client

LAST = "last"  # the part that follows the arrays, whose parts are numbers
CHECKUP = "checkup"  # the one part of `doctor`
RECORD = "submission.json"
CLUSTER = "cluster.txt"  # the name of the cluster that has the jobs; empty for the local one
WARNINGS = "warnings.txt"  # what its jobs want the user to know, a line each


@dataclass(frozen=True)
class Queued:
    task: client.QueueLine
    sweep: str
    runs: list[str]
    concludes: str | None  # for a last job: what it will conclude
    cluster: str | None


def new_folder(results: Path) -> Path:
    return results / "slurm" / f"{datetime.now():%Y%m%d}-{uuid.uuid4().hex[:8]}"


def job_name(folder: Path, part: str) -> str:
    return f"adabench-{folder.name}-{part}"


def record(
    folder: Path, cluster: str | None, sweep: str, concludes: str, arrays: dict[str, list[list[str]]]
) -> None:
    """Writes down what is about to be submitted. `arrays` has the ids of each task's runs."""
    with writing(folder):
        (folder / CLUSTER).write_text(cluster or "")
    fields = {"sweep": sweep, "concludes": concludes, "folder": str(folder.resolve()), "arrays": arrays}
    write_json(folder / RECORD, {"format": FORMAT} | fields)


def queued(results: Path) -> list[Queued]:
    """Returns this folder's jobs that are waiting or running, from one call to squeue for each cluster."""
    by_cluster: dict[str | None, list[Path]] = {}
    for path in (results / "slurm").glob(f"*/{RECORD}"):
        by_cluster.setdefault(_cluster_of(path.parent), []).append(path.parent)
    return [entry for cluster, folders in by_cluster.items() for entry in _queued_on(cluster, folders)]


def _cluster_of(folder: Path) -> str | None:
    if (folder / CLUSTER).exists():
        return (folder / CLUSTER).read_text() or None
    return os.environ.get("SLURM_CLUSTERS")  # an older submission, whose commands all heeded this


def _queued_on(cluster: str | None, folders: list[Path]) -> list[Queued]:
    by_name = {job_name(folder, ""): folder for folder in folders}
    found, records = [], {}
    for task in client.Controller(cluster).queue():
        part = task.name.rpartition("-")[2]
        if not (folder := by_name.get(task.name.removesuffix(part))):
            continue
        if folder not in records:
            records[folder] = read_document(folder / RECORD)
        stored = records[folder]
        if stored["folder"] == str(folder.resolve()):  # a copy of the results has no jobs
            runs = [] if part == LAST else stored["arrays"][part][task.index]
            found.append(
                Queued(task, stored["sweep"], runs, stored["concludes"] if part == LAST else None, cluster)
            )
    return found


def warn(folder: Path, warning: str) -> None:
    """Puts a job's warning in its log, and where `status` and the last job find it."""
    print(f"warning: {warning}", flush=True)
    with writing(folder), (folder / WARNINGS).open("a") as file:
        print(warning, file=file)


def warnings(results: Path) -> list[str]:
    files = sorted((results / "slurm").glob(f"*/{WARNINGS}"))
    return list(dict.fromkeys(f"warning: {line}" for file in files for line in file.read_text().splitlines()))


def cancel(entries: list[Queued]) -> None:
    """Cancels the latest job first, since the end of an earlier one would start it."""
    for job, cluster in sorted(
        {(int(entry.task.job), entry.cluster or "") for entry in entries}, reverse=True
    ):
        client.Controller(cluster or None).cancel(str(job))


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
    cancel(entries)
    return job_ids(entries)

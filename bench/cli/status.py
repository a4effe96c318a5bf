"""Shows which runs are running, finished, diverged, paused, interrupted, crashed or pending, with their jobs.

Examples:
  adabench status
  adabench status results=/scratch/me/results --json
"""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.table import Table

from bench.cli import Result
from bench.config.overrides import parse_single
from bench.config.settings import FolderOptions as Options
from bench.config.settings import build
from bench.errors import InputError, WorkError
from bench.results.folder import DONE, STATUSES, RunFolder
from bench.results.scan import scan
from slurm.submissions import Queued, queued, warnings

MOST_ROWS = 50
URGENCY = ("crashed", "running", "interrupted", "diverged", "pending", "paused", "finished")


def main(arguments: list[str]) -> Result:
    results = build(Options, parse_single(arguments)).results
    found = scan(results)
    queue, queue_notes = _ask_slurm(results)
    jobs = {run: f"{entry.task.id} {entry.task.state.lower()}" for entry in queue for run in entry.runs}
    runs = [_row(results, summary, jobs) for summary in found.summaries]
    runs.sort(key=lambda run: (URGENCY.index(run["status"]), run["task"], run["optimizer"], run["seed"]))
    tally = Counter(run["status"] for run in runs)
    counts = {status: tally[status] for status in STATUSES}
    notes = [", ".join(f"{count} {status}" for status, count in counts.items()), *queue_notes]
    notes += warnings(results)
    if len(runs) > MOST_ROWS:
        notes.append(f"The table shows {MOST_ROWS} of {len(runs)} runs; --json lists them all.")
    if found.corrupt:
        notes.append(f"{len(found.corrupt)} damaged, first {found.corrupt[0]}")
    document = {"counts": counts, "runs": runs, "corrupt": [str(path) for path in found.corrupt]}
    document["queue"] = [{"sweep": entry.sweep, **asdict(entry.task), "runs": entry.runs} for entry in queue]
    return Result(document, Group(_table(runs[:MOST_ROWS]), *notes))


def _ask_slurm(results: Path) -> tuple[list[Queued], list[str]]:
    """The queue, and a line on each sweep in it. The folder can be read where Slurm does not answer."""
    try:
        queue = queued(results)
    except (InputError, WorkError) as error:
        return [], [f"The queue is unknown. {error}"]
    states: dict[str, Counter[str]] = {}
    for entry in queue:
        states.setdefault(entry.sweep, Counter())[entry.task.status] += 1
    return queue, [
        f"Slurm jobs of sweep {sweep}: {', '.join(f'{count} {state}' for state, count in tally.items())}"
        for sweep, tally in states.items()
    ]


def _row(results: Path, summary: dict[str, Any], jobs: dict[str, str]) -> dict[str, Any]:
    keys = ("id", "status", "task", "optimizer", "seed", "seeds", "steps", "planned_steps", "cause")
    log = None if summary["status"] == "pending" else str(RunFolder.of(results, summary["id"]).log)
    job = None if summary["status"] in DONE else jobs.get(summary["id"])
    return {key: summary.get(key) for key in (*keys, "checkpoint_step")} | {"log": log, "job": job}


def _table(runs: list[dict[str, Any]]) -> Table:
    table = Table("run", "task", "optimizer", "seed", "status", "steps", box=None, pad_edge=False)
    table.add_column("job, cause and log", overflow="fold")
    for run in runs:
        seeds = f"{run['seed']}–{run['seed'] + run['seeds'] - 1}" if run["seeds"] > 1 else str(run["seed"])
        steps = f"{run['steps']}/{run['planned_steps']}" if run["planned_steps"] else ""
        saved = run["checkpoint_step"] and f"checkpoint at step {run['checkpoint_step']}"
        details = [] if run["status"] == "finished" else [run["job"], run["cause"], saved, run["log"]]
        detail = "\n".join(filter(None, details))
        table.add_row(run["id"], run["task"], run["optimizer"], seeds, run["status"], steps, detail)
    return table

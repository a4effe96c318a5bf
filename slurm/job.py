"""What a submitted job does. It runs from the submission's snapshot."""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

from bench.config.settings import from_plain
from bench.errors import InputError, WorkError
from bench.launch.pool import Pool, Slot
from bench.launch.signals import Stop
from bench.results.folder import DONE
from bench.revision import ROOT
from bench.sweeps.local import single_threaded
from bench.sweeps.plan import Plan
from bench.sweeps.result import Launch, SweepResult
from bench.sweeps.study import Progress, Study
from slurm import client
from slurm.cluster import Cluster
from slurm.launcher import Slurm
from slurm.snapshot import Snapshot
from slurm.submissions import LAST

IDLE_RESTARTS = 5  # after this many, a task that reaches its time limit without a step gives up


def main(folder: str, part: str) -> int:
    orders = json.loads((Path(folder) / f"{part}.json").read_bytes())
    try:
        return _conclude(orders) if part == LAST else _make_runs(orders)
    except (InputError, WorkError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _make_runs(orders: dict[str, Any]) -> int:
    index, array = int(os.environ["SLURM_ARRAY_TASK_ID"]), Plan.from_json(orders["plan"])
    plan = Plan(array.runs[index * orders["pack"] :][: orders["pack"]], array.seeds)
    with Stop().listening(then_ignore=True) as stop:
        before = _progress(plan)
        pool = Pool([single_threaded(run) for run in plan.missing()], [_job_step(plan)], stop)
        pool.drain(lambda _: None, is_strict=False)
        for summary in SweepResult(plan, Launch(pool.crashes)).summaries:
            print(summary["id"], summary["status"], summary.get("cause") or "", flush=True)
        if not stop.signal or all(run.id in pool.crashes for run in plan.missing()):
            return int(bool(pool.crashes))
        is_stuck = stop.signal == signal.SIGUSR1 and _progress(plan) == before
        if is_stuck and int(os.environ.get("SLURM_RESTART_COUNT", "0")) >= IDLE_RESTARTS:
            raise WorkError("The time limit comes before the first step. Raise launcher.time.")
        client.requeue_unless_cancelled(f"{os.environ['SLURM_ARRAY_JOB_ID']}_{index}")
        return 128 + stop.signal


def _progress(plan: Plan) -> list[tuple[bool, int]]:
    return [(summary["status"] in DONE, summary["steps"]) for summary in plan.summaries()]


def _job_step(plan: Plan) -> Slot:
    """Workers are job steps, since only those hear of a preemption's grace time."""
    ranks = plan.placement.nodes * plan.placement.devices
    cpus = os.environ["SLURM_CPUS_PER_TASK"]  # srun does not inherit it
    srun = ("srun", f"--ntasks={ranks}", f"--cpus-per-task={cpus}", "--export=ALL", "--kill-on-bad-exit=1")
    # srun passes SIGUSR1 on, and answers SIGTERM with SIGKILL. Ranks meet on a port that follows the step.
    return Slot(prefix=srun, relay=signal.SIGUSR1, is_reused=ranks == 1)


def _conclude(orders: dict[str, Any]) -> int:
    """Submits the study's next plan or, after its last, writes the quantiles and the report."""
    from bench.reports import write_report

    progress = Progress(study := from_plain(Study, orders["study"]))
    launcher = Slurm(
        Cluster.model_validate(orders["cluster"]), orders["sweep"], Snapshot(ROOT), orders["past"]
    )
    progress.advance(lambda plan: launcher.launch(plan, lambda *_: None, study))
    print(progress, flush=True)
    if progress.waiting:
        return progress.status
    if progress.scored:
        progress.scored.publish()
        print(f"Wrote {write_report(progress.scored.plan.results)['folder']}")
    return int(not progress.is_whole)

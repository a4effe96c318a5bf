"""What a submitted job does. It runs from the submission's snapshot."""

import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any

from bench.config.hardware import has_gpu_hardware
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
from slurm import client, submissions
from slurm.admission import NoRoomError
from slurm.checkup_job import examine
from slurm.cluster import Cluster
from slurm.job_step import srun
from slurm.launcher import Handover, Slurm
from slurm.snapshot import Snapshot
from slurm.submissions import CHECKUP, LAST

IDLE_RESTARTS = 5  # after this many, a task that reaches its time limit without a step gives up


def main(folder: str, part: str) -> int:
    orders = json.loads((Path(folder) / f"{part}.json").read_bytes())
    try:
        if part == LAST:
            return _conclude(orders)
        return (examine if part == CHECKUP else _make_runs)(Path(folder), orders)
    except (InputError, WorkError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _make_runs(folder: Path, orders: dict[str, Any]) -> int:
    index, array = int(os.environ["SLURM_ARRAY_TASK_ID"]), Plan.from_json(orders["plan"])
    plan = Plan(array.runs[index * orders["pack"] :][: orders["pack"]], array.seeds)
    if plan.placement.accelerator == "cuda" and not orders["insists_on_gpu"] and not has_gpu_hardware():
        # As accelerator=auto does anywhere. A GPU that is there, but that torch cannot use, fails the run.
        warning = f"{socket.gethostname()} has no GPU and no driver for one, so its runs train on CPUs."
        submissions.warn(folder, f"{warning} With accelerator=cuda they would fail instead.")
        plan = plan.changed(lambda configuration: configuration.placed(accelerator="cpu"))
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
        client.Controller().requeue_unless_cancelled(f"{os.environ['SLURM_ARRAY_JOB_ID']}_{index}")
        return 128 + stop.signal


def _progress(plan: Plan) -> list[tuple[bool, int]]:
    return [(summary["status"] in DONE, summary["steps"]) for summary in plan.summaries()]


def _job_step(plan: Plan) -> Slot:
    """Workers are job steps, since only those hear of a preemption's grace time."""
    ranks = plan.placement.nodes * plan.placement.devices
    # srun passes SIGUSR1 on, and answers SIGTERM with SIGKILL. Ranks meet on a port that follows the step.
    return Slot(prefix=srun(ranks), relay=signal.SIGUSR1, is_reused=ranks == 1)


def _conclude(orders: dict[str, Any]) -> int:
    """Submits the study's next plan or, after its last, writes the quantiles and the report."""
    from bench.reports import write_report

    progress = Progress(study := from_plain(Study, orders["study"]))
    handover = from_plain(Handover, orders["handover"])
    launcher = Slurm(Cluster.model_validate(orders["cluster"]), handover, Snapshot(ROOT))
    try:
        progress.advance(lambda plan: launcher.launch(plan, lambda *_: None, study))
    except NoRoomError as error:
        print(f"{error} This job requeues itself to try again.", flush=True)
        client.Controller().requeue_unless_cancelled(os.environ["SLURM_JOB_ID"])
        return 1
    results = study.all_configurations()[0].placement.results
    print(progress, *submissions.warnings(results), sep="\n", flush=True)
    if progress.waiting:
        return progress.status
    if progress.scored:
        progress.scored.publish()
        print(f"Wrote {write_report(progress.scored.plan.results)['folder']}")
    return int(not progress.is_whole)

"""Submits `doctor`'s one tiny job, waits for it, and collects what it has found."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from bench.config.identity import Configuration
from bench.config.settings import to_plain
from bench.launch.findings import CHECKS, MARK, Finding, findings_in
from bench.launch.signals import Stop
from bench.results.files import write_json, writing
from slurm import client, submissions
from slurm.admission import Admission
from slurm.checkup_job import FOLDER_FIX
from slurm.cluster import Cluster
from slurm.limits import Accounting
from slurm.resources import Directives, Shape
from slurm.scripts import Scripts
from slurm.snapshot import Snapshot
from slurm.submissions import CHECKUP

MINUTES = 10  # a short job fits into the queue's gaps
LAST_LINES = 3


@dataclass(frozen=True)
class Checkup:
    slurm: str  # its version, and the cluster's name
    directives: Directives  # that a run's job would have
    findings: list[Finding]
    log: Path | None  # kept if a check has failed


def check_up(cluster: Cluster, configuration: Configuration, tell: Callable[[str], None]) -> Checkup:
    """Runs the checks in a job of a run's size. `tell` gets a sentence whenever the job's state changes."""
    controller, shape = client.Controller(client.chosen_cluster()), Shape.of(configuration.placement)
    folder = submissions.new_folder(configuration.placement.results)
    snapshot = Snapshot(folder / "code")
    scripts = Scripts(folder, snapshot.path)
    fit = Admission(controller, Accounting.read(controller), scripts).fit(cluster, {shape: 1})
    resources, log = fit.resources[shape], folder / "logs" / f"{CHECKUP}.txt"
    brief = resources.cluster.model_copy(update={"time": str(MINUTES), "warning": None})
    script = scripts.checkup(
        replace(resources, cluster=min(resources.cluster, brief, key=lambda each: each.seconds))
    )
    orders = {
        "configuration": to_plain(snapshot.pointed(configuration)),
        "bf16": cluster.bf16,
        "last_script": scripts.last(fit.resources[None], []).text,
    }
    findings: list[Finding] = []
    try:
        with writing(folder):
            log.parent.mkdir(parents=True)
            (folder / f"{CHECKUP}.sbatch").write_text(script.text)
        snapshot.take([configuration])
        write_json(folder / f"{CHECKUP}.json", orders)
        _run(controller, folder / f"{CHECKUP}.sbatch", tell)
        accepted = " ".join(["Slurm accepts the runs' jobs and the last job.", *fit.notes])
        findings = _completed([Finding("submission", "", "passed", accepted)], log)
    finally:
        keeps_log = log.exists() and any(each.result == "FAILED" for each in findings)
        shutil.rmtree(snapshot.path if keeps_log else folder, ignore_errors=True)
    number = controller.settings.get("SLURM_VERSION", "of an unknown version")
    version = f"Slurm {number} on the cluster {controller.cluster_name or '(unnamed)'}"
    return Checkup(version, resources.directives, findings, log if keeps_log else None)


def _run(controller: client.Controller, script: Path, tell: Callable[[str], None]) -> None:
    """Submits a job and waits for its end. If the wait is cut short, the job is cancelled."""
    with Stop().listening() as stop:
        job, start, told = controller.submit(script), time.monotonic(), ""
        try:
            while line := next((line for line in controller.queue() if line.job == job), None):
                if (state := line.status) != told:
                    tell(f"Job {job} is {(told := state)}.")
                # A job that stays in the queue is asked after ever more seldom, to spare the controller.
                until = time.monotonic() + min(10, 0.5 + (time.monotonic() - start) / 20)
                while time.monotonic() < until and not stop.signal:
                    time.sleep(0.1)
                if stop.signal:
                    raise KeyboardInterrupt
        except BaseException:
            controller.cancel(job)
            raise


def _completed(findings: list[Finding], log: Path) -> list[Finding]:
    """Adds the job's findings, why it ended if that was early, and the checks that it did not get to."""
    if not log.exists():
        findings.append(
            Finding("shared folder", "", "FAILED", f"the job wrote no log in {log.parent}", FOLDER_FIX)
        )
    else:
        output = log.read_text(errors="replace")
        findings += findings_in(output)
        is_early = not {"data", "environment"} <= {each.check for each in findings}
        if is_early and not any(each.result == "FAILED" and each.check != "GPU" for each in findings):
            last = [line for line in output.splitlines() if line.strip() and MARK not in line][-LAST_LINES:]
            fix = "Mend the lines of `setup`, or give the right `python`. If it was killed, raise `memory`."
            detail = f"the job ended early: {' / '.join(last) or 'it printed nothing'}"
            findings.append(Finding("environment", "", "FAILED", detail, fix))
    made = {each.check for each in findings}
    findings += [
        Finding(check, "", "not run", "another check failed") for check in CHECKS if check not in made
    ]
    return sorted(
        dict.fromkeys(findings), key=lambda each: (CHECKS.index(each.check), len(each.where), each.where)
    )

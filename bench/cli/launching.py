"""What `sweep` and `tune` both do with a plan: carry it out, or show it."""

import sys
from collections import Counter

from bench.cli import Result, console
from bench.cli.progress import progress_bar
from bench.config.catalog import find_optimizer
from bench.errors import InputError
from bench.results.folder import warnings_of
from bench.sweeps.launcher import Launcher
from bench.sweeps.local import Local
from bench.sweeps.options import SweepOptions
from bench.sweeps.plan import Plan
from bench.sweeps.result import SweepResult
from bench.sweeps.scoreboard import MOST_CONFIGURATIONS, labels
from bench.sweeps.tuning import Tuning


def choose_launcher(options: SweepOptions, cluster: dict[str, object]) -> Launcher:
    if options.launcher == "local":
        for key in cluster:
            raise InputError(f"launcher.{key} is for Slurm. Add launcher=slurm, or leave it out.")
        return Local(options.workers)
    from slurm.cluster import read_cluster
    from slurm.launcher import Slurm

    return Slurm(read_cluster(options.launcher, cluster))


def warn_of_failed_checks(plan: Plan) -> None:
    """Says which quick checks each plug-in optimizer fails. One may be written for its task alone."""
    for source in dict.fromkeys(each.sources["optimizer"] for each in plan.configurations.values()):
        spec = find_optimizer(source)
        for line in spec.warnings:
            print(f"warning: {spec.name} {line}", file=sys.stderr)


def carry_out(title: str, plan: Plan, launcher: Launcher, tuning: Tuning | None = None) -> SweepResult:
    with progress_bar(title, "runs") as on_progress:
        outcome = SweepResult(plan, launcher.launch(plan, on_progress, tuning))
    for warning in warnings_of(plan.runs, outcome.summaries):
        console(stderr=True).print(f"warning: {warning}", soft_wrap=True)
    return outcome


def dry_run(plan: Plan, launcher: Launcher, tuning: Tuning | None = None) -> Result:
    missing = plan.missing()
    planned, to_do = (Counter(run.configuration.group for run in runs) for runs in (plan.runs, missing))
    lines = [
        f"{plan.configurations[group].config.task.name} {label}: "
        f"{planned[group] - to_do[group]:,} of {planned[group]:,} done"
        for group, label in list(labels(plan.configurations).items())[:MOST_CONFIGURATIONS]
    ]
    lines += [f"… and {len(planned) - len(lines):,} more"] * (len(planned) > len(lines))
    sentence, scripts = launcher.preview(plan, tuning)
    done = len(plan.runs) - len(missing)
    lines += ["", f"{len(plan.runs):,} runs planned, {done:,} done, {len(missing):,} to go.", sentence]
    if tuning:
        lines.append(f"Then each winner is scored on {tuning.fresh_seeds:,} fresh seeds.")
    document = {"planned": len(plan.runs), "done": done, "seeds": len(plan.seeds), "scripts": scripts}
    shown = scripts if len(scripts) <= 3 else [scripts[0], "…\n", scripts[-1]]
    return Result(document, "\n".join([*shown, *lines]).rstrip())

"""What `sweep` and `tune` both do with a study: carry it out, or show it."""

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict

from bench.cli import Result
from bench.cli.progress import progress_bar
from bench.cli.warner import Warner
from bench.config.catalog import find_optimizer
from bench.config.identity import Configuration, Run
from bench.errors import InputError
from bench.results.inputs import refuse_changed_inputs
from bench.sweeps.cost import estimate_cost
from bench.sweeps.launcher import Launcher
from bench.sweeps.local import Local
from bench.sweeps.options import REPEATS, SweepOptions
from bench.sweeps.plan import Plan
from bench.sweeps.result import Launch
from bench.sweeps.scoreboard import MOST_CONFIGURATIONS, labels
from bench.sweeps.search import finalists
from bench.sweeps.study import Progress, Study
from bench.wording import plural


def choose_launcher(options: SweepOptions, cluster: dict[str, object]) -> Launcher:
    if options.launcher == "local":
        for key in cluster:
            raise InputError(f"launcher.{key} is for Slurm. Add launcher=slurm, or leave it out.")
        return Local(options.workers)
    from slurm.cluster import read_cluster
    from slurm.launcher import Slurm

    return Slurm(read_cluster(options.launcher, cluster))


def carry_out(study: Study, launcher: Launcher, is_dry: bool) -> Result:
    """Takes a study as far as it goes without waiting for a queue, or shows what that would run."""
    for warning in dict.fromkeys(_warnings(study.all_configurations())):
        print(f"warning: {warning}", file=sys.stderr)
    for configuration in {tuple(each.files): each for each in study.all_configurations()}.values():
        refuse_changed_inputs(configuration)
    if is_dry:
        return _dry_run(study, launcher)
    progress, warner = Progress(study), Warner()

    def launch(plan: Plan) -> Launch:
        launcher.prepare(plan, study, progress_bar)
        title = "fresh seeds" if progress.is_scoring else f"trials, round {len(progress.rounds) + 1}"
        with progress_bar(title if study.tuning else "sweep", "runs") as on_progress:
            return launcher.launch(plan, warner.early(plan.runs, on_progress), study)

    with contextlib.closing(launcher):
        progress.advance(launch)
    scored, outcomes = progress.scored, [*progress.rounds, *filter(None, [progress.scored])]
    for each in outcomes:
        warner.finish(each.plan.runs, each.summaries)
    if scored:
        scored.publish()
    document = {
        "sweep": outcomes[0].plan.id,
        "jobs": outcomes[-1].launch.jobs,
        "runs": scored.summaries if scored else [],
        "quantiles": scored.quantiles if scored else [],
    }
    if study.tuning:
        document |= {
            "trials": progress.trials(),
            "repeats": progress.trials(are_repeats=True),
            "tuning": [each.record for each in progress.decisions if each.record],
        }
    return Result(document, str(progress), progress.status)


def _warnings(configurations: list[Configuration]) -> Iterator[str]:
    """Yields the quick checks that a plug-in fails, and where a task's weight decay may not reach one."""
    specs = {
        source: find_optimizer(source)
        for source in dict.fromkeys(each.sources["optimizer"] for each in configurations)
    }
    for spec in specs.values():
        yield from (f"{spec.name} {line}" for line in spec.warnings)  # it may be written for its task alone
    decayed = {each.config.task.name for each in configurations if each.weight_decay["value"]}
    for each in configurations:
        spec, task, decay = specs[each.sources["optimizer"]], each.config.task.name, each.weight_decay
        if task in decayed and "weight_decay" not in spec.roles:
            yield f"{spec.name} has no weight_decay, so it trains {task} without the decay that others get."
        elif decay["value"] and decay["kind"] not in ("coupled", "decoupled"):
            seen = (
                "is coupled for some weights only" if decay["kind"] else "was not seen to act on a toy model"
            )
            yield f"{spec.name}'s weight decay {seen}. By default it gets {task}'s coupled strength."


def _dry_run(study: Study, launcher: Launcher) -> Result:
    progress, missing = Progress(study, is_dry=True), list[Run]()

    def look_at(plan: Plan) -> Launch | None:
        missing[:] = plan.missing()
        return None if missing else Launch()

    progress.advance(look_at)
    plans = [each.plan for each in (*progress.rounds, progress.scored) if each]
    configurations = {group: found for plan in plans for group, found in plan.configurations.items()}
    planned = Counter({run.id: run.configuration.group for plan in plans for run in plan.runs}.values())
    to_do = Counter(run.configuration.group for run in missing)
    lines = [
        f"{configurations[group].config.task.name} {label}: "
        f"{planned[group] - to_do[group]:,} of {planned[group]:,} done"
        for group, label in list(labels(configurations).items())[:MOST_CONFIGURATIONS]
    ]
    lines += [f"… and {len(planned) - len(lines):,} more"] * (len(planned) > len(lines))
    sentence, scripts = launcher.preview(plans[-1], missing, study) if missing else ("", [])
    cost = estimate_cost(progress, missing) if missing else None
    total, done, later = planned.total(), planned.total() - len(missing), []
    if (tuning := study.tuning) and not progress.is_scoring:
        runs_of_a_trial = [
            1 if each.base.has_known_answers else tuning.trial_seeds for each in tuning.entrants
        ]
        if more := max(0, tuning.trials * sum(runs_of_a_trial) - total):
            total += more
            later.append(f"{plural(more, 'run')} of these will follow from the results of the first.")
        seeds = f"{'up to ' * study.adds_seeds}{len(study.seed_list):,}"
        if best := finalists(tuning.trials):
            later.append(f"The best {best} trials of each search are repeated on {REPEATS} more seeds.")
        later.append(f"Then each winner is scored on {seeds} fresh seeds.")
    elif study.adds_seeds:
        later.append(f"Rows that stay undecided then get more seeds, up to {len(study.seed_list):,}.")
    lines += [
        "",
        f"{total:,} runs planned, {done:,} done, {total - done:,} to go.",
        *filter(None, [sentence]),
        *later,
        *([str(cost)] if cost else []),
    ]
    document = {"planned": total, "done": done, "seeds": len(plans[-1].seeds), "scripts": scripts}
    document["cost"] = asdict(cost) if cost and cost.runs else None
    shown = scripts if len(scripts) <= 3 else [scripts[0], "…\n", scripts[-1]]
    return Result(document, "\n".join([*shown, *lines]).rstrip())

"""Tunes each optimizer on the same number of quasi-random trials, then scores the winners on fresh seeds.

The choice is made on validation data. Settings are written as for `sweep`, and a hyperparameter that is
given a value is not searched. `search.lr.log=[low,high]` changes a range, and `sgdm.search.lr.log=` does
so for one optimizer; the other forms are linear, log_complement and choice. Raising `trials` keeps the
earlier trials.

Examples:
  adabench tune optimizer=sgdm,adamw trials=20 seeds=10
  adabench tune optimizer=my.py:Mine search.lr.log=[1e-4,0.1] optimizer.beta=0.9
  adabench tune experiment=cifar_leaderboard launcher=slurm_gpu
"""

from bench.cli import Result
from bench.cli.launching import carry_out, choose_launcher, dry_run, warn_of_failed_checks
from bench.sweeps.options import TuneOptions as Options
from bench.sweeps.request import read_request
from bench.sweeps.scoreboard import describe_crashes, scoreboard, standing
from bench.sweeps.tuning import plan_tuning


def main(arguments: list[str]) -> Result:
    request = read_request(arguments, Options)
    launcher = choose_launcher(request.options, request.cluster)
    tuning = plan_tuning(request.settings, request.options, launcher.configure)
    plan = tuning.trial_plan()
    warn_of_failed_checks(plan)
    if request.options.dry_run:
        return dry_run(plan, launcher, tuning)
    trials = carry_out("trials", plan, launcher, tuning)
    document = {"sweep": plan.id, "jobs": trials.launch.jobs, "trials": trials.summaries}
    document |= {"tuning": [], "runs": [], "quantiles": []}
    if trials.launch.signal or trials.launch.jobs:
        return Result(document, standing(trials), trials.status)

    choices = tuning.choose(trials)
    document["tuning"] = [choice.record for choice in choices if choice.record]
    parts = ["\n".join(choice.sentence for choice in choices), describe_crashes(trials)]
    status = int(not all(choice.winner for choice in choices))
    if fresh_plan := tuning.fresh_plan(choices):
        fresh = carry_out("fresh seeds", fresh_plan, launcher)
        fresh.publish()
        document |= {"jobs": fresh.launch.jobs, "runs": fresh.summaries, "quantiles": fresh.quantiles}
        parts.append(scoreboard(fresh))
        status = max(status, fresh.status)
    return Result(document, "\n\n".join(filter(None, parts)), status)

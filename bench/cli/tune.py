"""Tunes each optimizer by one protocol on one budget, then scores the winners on fresh seeds.

The choice is made on validation data. The step size's range is found for each optimizer, and its momentum,
second moment, epsilon and weight decay get the same ranges as every other's. Settings are written as for
`sweep`, and a hyperparameter that is given a value is not searched. `search.lr.log=[low,high]` gives a range,
and `sgdm.search.lr.log=` does so for one optimizer; the other forms are linear, log_complement and choice.
Raising `trials` keeps the earlier trials.

Examples:
  adabench tune optimizer=sgdm,adamw trials=20 seeds=10
  adabench tune optimizer=my.py:Mine,adamw method=halving seeds=auto
  adabench tune optimizer=adamw search.clip.log=[0.1,10] search.schedule.warmup.linear=[0,200]
  adabench tune experiment=cifar_leaderboard launcher=slurm_gpu
"""

from bench.cli import Result
from bench.cli.launching import carry_out, choose_launcher
from bench.errors import InputError
from bench.sweeps.grid import blocks, check_size
from bench.sweeps.options import TuneOptions as Options
from bench.sweeps.request import read_request
from bench.sweeps.study import Study
from bench.sweeps.tuning import plan_tuning


def main(arguments: list[str]) -> Result:
    request = read_request(arguments, Options)
    if "seed" in request.settings:
        raise InputError("`tune` chooses its own seeds. Give seeds= for how many fresh ones, and no seed=.")
    options, launcher = request.options, choose_launcher(request.options, request.cluster)
    grid = blocks(request.settings)
    check_size(grid, options.most_seeds)
    tuning = plan_tuning(grid, options, launcher.configure)
    return carry_out(Study([], tuning, options.most_seeds, options.adds_seeds), launcher, options.dry_run)

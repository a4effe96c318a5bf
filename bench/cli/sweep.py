"""Runs every combination of some settings over several seeds, and prints quantiles with their bounds.

Any setting of a run takes a list a,b,c or range(start,stop,step). `optimizer.lr=` is for every optimizer,
and `sgdm.lr=` for one. The same command again runs only what is missing.

Examples:
  adabench sweep optimizer=sgdm,adagrad seeds=5
  adabench sweep optimizer=sgdm,adagrad sgdm.lr=1,2 adagrad.lr=0.1 dry_run=true
  adabench sweep task=quadratic optimizer=adagrad_norm seeds=10000
  adabench sweep experiment=zhou_table2 launcher=slurm_gpu launcher.partition=gpu
"""

from bench.cli import Result
from bench.cli.launching import carry_out, choose_launcher
from bench.sweeps.grid import blocks, check_size, chosen_seeds
from bench.sweeps.options import SweepOptions as Options
from bench.sweeps.request import read_request
from bench.sweeps.study import Study


def main(arguments: list[str]) -> Result:
    request = read_request(arguments, Options)
    options, launcher = request.options, choose_launcher(request.options, request.cluster)
    grid, seeds = blocks(request.settings), chosen_seeds(request.settings) or options.most_seeds
    check_size(grid, seeds if isinstance(seeds, int) else len(seeds))
    configurations = [launcher.configure(point) for block in grid for point in block.points()]
    return carry_out(Study(configurations, None, seeds, options.adds_seeds), launcher, options.dry_run)

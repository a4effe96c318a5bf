"""Seeds a second on `nonconvex`, against the same f as a user would write it, for one point.

    python benchmarks/own_problem.py [--seeds 10000] [--dim 100] [--steps 200] [--repeats 3]

Each figure is of a whole batch with its measurements, in processor time, and the fastest of the repeats.
"""

import argparse
import sys
import time
from pathlib import Path

import torch
from torch import Tensor

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.config.hardware import processor
from bench.lab import Problem
from bench.lab.batch import simulate
from bench.lab.experiment import Experiment
from bench.lab.problems.nonconvex import Nonconvex
from bench.launch.process_setup import keeping_freed_memory


class OnlyF(Problem):
    def f(self, x: Tensor) -> Tensor:
        return torch.log1p(x * x).sum()


class WithGradient(OnlyF):
    def grad(self, x: Tensor) -> Tensor:
        return 2 * x / (1 + x * x)


def seconds(experiment: Experiment, seeds: int) -> float:
    start = time.process_time()
    simulate(experiment, range(seeds))
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, default in {"seeds": 10_000, "dim": 100, "steps": 200, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    torch.set_num_threads(1)
    settings = {"dim": options.dim, "noise": 0.5, "distribution": "bounded", "distance": 20.0}
    print(f"{processor()}, 1 thread, torch {torch.__version__}, {vars(options)}\n")
    print("| step | problem | seeds a second | time, against the built-in |\n|---|---|---|---|")
    for how in ("eager", "compiled"):
        experiments = {
            kind.__name__: Experiment(
                kind(**settings), "amsgrad", {"lr": 0.01}, options.steps, compiled=how == "compiled"
            )
            for kind in (Nonconvex, OnlyF, WithGradient)
        }
        rounds = [
            {name: seconds(each, options.seeds) for name, each in experiments.items()}
            for _ in range(options.repeats)
        ]
        best = {name: min(each[name] for each in rounds) for name in experiments}
        for name, taken in best.items():
            print(f"| {how} | {name} | {options.seeds / taken:,.0f} | {taken / best['Nonconvex']:.2f} |")


if __name__ == "__main__":
    with keeping_freed_memory():  # as a run does
        main()

"""Seeds a second on the quadratic: a run of many seeds, against a loop of `torch.optim` over single seeds.

    python benchmarks/seeds.py [--seeds 10000] [--dim 100] [--steps 1000] [--distribution gaussian]

The batch is a whole run, with its measurements, history and files. The loop measures nothing, and has its
gradient in closed form. Compilation starts from an empty cache, and is reported apart. The target is 200
times the loop.
"""

import argparse
import dataclasses
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.config.hardware import processor
from bench.config.resolve import resolve
from bench.lab.engine import experiment_of
from bench.launch.execute import execute

LOOP_SEEDS = 10
NAMESAKES: dict[str, Any] = {
    "adagrad": torch.optim.Adagrad,
    "amsgrad": lambda params, lr: torch.optim.Adam(params, lr, amsgrad=True),
}


def loop_seconds(overrides: dict[str, Any]) -> float:
    """For one seed: the fastest of several, with Gaussian noise."""
    experiment, times = experiment_of(resolve(overrides)), []
    for seed in range(LOOP_SEEDS):
        torch.manual_seed(seed)
        x, start = experiment.problem.start.clone(), time.perf_counter()
        optimizer = NAMESAKES[experiment.optimizer]([x], experiment.hyper["lr"])
        for _ in range(experiment.steps):
            x.grad = experiment.problem.gradient(x) + torch.randn(len(x))
            optimizer.step()
        times.append(time.perf_counter() - start)
    return min(times)


def batch_summary(overrides: dict[str, Any], seeds: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as results:
        summary = execute(dataclasses.replace(resolve(overrides | {"results": results}), seeds=seeds))
    if summary["status"] != "finished" or summary["diverged"]:  # it would have stopped early
        sys.exit(summary.get("cause", "Some seeds diverged."))
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name, default in {"seeds": 10_000, "dim": 100, "steps": 1000, "distribution": "gaussian"}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    options = parser.parse_args()
    task = {"task": "quadratic", "task.dim": options.dim, "task.distribution": options.distribution}
    shared = task | {"steps": options.steps, "accelerator": "cpu", "wandb.mode": "disabled"}
    print(f"{processor()}, {torch.get_num_threads()} threads, torch {torch.__version__}, {vars(options)}\n")
    print("| optimizer | how | seeds a second | times the loop | compilation, s | peak memory, MB |")
    print("|---|---|---|---|---|---|")
    for name in NAMESAKES:
        overrides = shared | {"optimizer": name}
        loop = 1 / loop_seconds(overrides)
        print(f"| {name} | torch.optim, seed by seed | {loop:,.1f} | 1 | | |", flush=True)
        for how in ("eager", "compiled"):
            summary = batch_summary(overrides | {"compile": how == "compiled"}, options.seeds)
            compilation = summary["timing"].pop("compilation")
            speed, memory = options.seeds / sum(summary["timing"].values()), summary["peak_memory"] / 1e6
            print(
                f"| {name} | {how} | {speed:,.0f} | {speed / loop:.0f} | {compilation:.1f} | {memory:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
        main()

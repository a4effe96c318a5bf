"""What a process of its own adds to a run, as Markdown.

    python -m benchmarks.isolation [--repeats 5]

Each short run is made in turns in this process, which keeps what earlier runs left, and in a worker's fork.
"""

import argparse
import tempfile
import time

from bench.config.hardware import processor
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.launch.execute import execute
from bench.launch.from_python import execute_apart
from benchmarks.timing import ROOT, header, row, spread

CASES = {
    "`ptb_small`, 10 steps": "task=ptb_small steps=10 evaluations=1",
    "100 steps of `quadratic`": "task=quadratic steps=100",
    "a task and an optimizer of your own, 100 steps": (
        f"task={ROOT}/examples/my_task.py:Spirals optimizer={ROOT}/examples/my_optimizer.py:Signum steps=100"
    ),
}


def seconds(make, settings: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as results:
        overrides = [
            *settings.split(),
            f"seed={seed}",
            f"results={results}",
            "threads=1",
            "wandb.mode=disabled",
        ]
        run = resolve(parse_single(overrides), planning=True)
        start = time.perf_counter()
        assert make(run)["status"] == "finished"
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print(f"{processor()}, one thread. Median (least–most) of {repeats}, after two runs that import.")
    header("run", "in one process, s", "in a fork, s", "added, s")
    for name, settings in CASES.items():
        pairs = [
            [seconds(make, settings, seed) for make in (execute, execute_apart)]
            for seed in range(repeats + 2)
        ]
        shared, forked = map(list, zip(*pairs[2:], strict=True))
        row(
            name, spread(shared, 2), spread(forked, 2), spread([apart - here for here, apart in pairs[2:]], 2)
        )


if __name__ == "__main__":
    main()

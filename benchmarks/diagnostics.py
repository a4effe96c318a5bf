"""What the measurements cost: a run's own clock with and without them, as Markdown.

    python -m benchmarks.diagnostics TASK STEPS [KEY=VALUE ...] [--repeats 3]

A short run makes more probes for its length than the task's full recipe, so it is also timed with the
recipe's share of them.
"""

import argparse
import tempfile

from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.launch.execute import execute
from bench.probes.budget import default_strata
from benchmarks.timing import header, row, spread

RECIPE_STEPS = {"ptb": 200 * 663, "cifar10": 200 * 351, "cifar100": 200 * 351}


def seconds(*overrides: str) -> float:
    with tempfile.TemporaryDirectory() as results:
        return sum(execute(resolve(parse_single([f"results={results}", *overrides])))["timing"].values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task")
    parser.add_argument("steps", type=int)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    shared = [f"task={options.task}", "optimizer=sgdm", *options.overrides]
    sides = {"none": ["growth=false", "probes.strata=0"], "the defaults": []}
    if full := RECIPE_STEPS.get(options.task):
        shared.append("evaluations=1")  # the recipe's many would dwarf a few steps
        strata = max(1, round(default_strata(full, draws=2) * options.steps / full))
        sides[f"the recipe's share of probes, `probes.strata={strata}`"] = [f"probes.strata={strata}"]
    seconds(*shared, "steps=4")  # libraries load their kernels in a process's first run
    rounds = [
        [seconds(*shared, f"steps={options.steps}", *more) for more in sides.values()]
        for _ in range(options.repeats)
    ]
    header(f"diagnostics of `{options.task}`, {options.steps:,} steps", "seconds", "% more")
    for index, side in enumerate(sides):
        more = [100 * (times[index] / times[0] - 1) for times in rounds]
        row(side, spread([times[index] for times in rounds], 2), spread(more) if index else "")


if __name__ == "__main__":
    main()

"""Time and memory of planning a sweep for Slurm, and of `status` on its runs.

    python -m benchmarks.planning 10000      targets: a plan in 20 s and 500 MB, `status` in 5 s
    python -m benchmarks.planning 100000     target: ten times that, or less

Planning is timed as a dry run, which checks every setting and makes every job script, once with 100 seeds of
each configuration and once with one. `status` is timed with all runs pending, then with all finished.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.metrics import from_stored
from bench.results.files import to_json
from bench.results.folder import folder_of
from bench.results.manifest import pending, write_manifest
from bench.results.migrations import FORMAT_1_METRICS
from bench.sweeps.local import Local
from bench.sweeps.plan import make_plan

COMMAND = "import sys; from bench.cli import main; sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
METRICS = from_stored(FORMAT_1_METRICS.read_bytes())  # those of a usual run
GROWTH = [[step, 0.123456789] for step in range(40)]
LAYERS = {f"layer{index}": {"s": 0.123456789, "growth": GROWTH} for index in range(4)}


def measure(title: str, results: Path, *arguments: str) -> None:
    start = time.perf_counter()
    command = [sys.executable, "-c", COMMAND, *arguments, f"results={results}"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"PATH": ""})
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{title}: it failed, or imported torch")
    print(f"{title:<32}{time.perf_counter() - start:7.1f} s{usage.ru_maxrss / 1024:7.0f} MB")


def main(count: int, results: Path) -> None:
    for seeds in (100, 1):
        grid = [
            "optimizer=sgdm,adagrad",
            f"optimizer.lr=range(1,{count // seeds // 2 + 1})",
            f"seeds={seeds}",
        ]
        measure(
            f"plan, {count // seeds:,} configurations",
            results,
            "sweep",
            *grid,
            "launcher=slurm",
            "dry_run=true",
        )

    settings = ({"optimizer.lr": lr, "results": results} for lr in range(1, count // 100 + 1))
    plan = make_plan(map(Local(1).configure, settings), range(100))
    write_manifest(results, plan.runs)
    measure("status, all pending", results, "status")
    ending = {"status": "finished", "metrics": dict.fromkeys(METRICS, 0.123456789), "layers": LAYERS}
    for run in plan.runs:
        folder_of(run).path.mkdir(parents=True)
        (folder_of(run).path / "summary.json").write_text(to_json(pending(run.heading()) | ending))
    measure("status, all finished", results, "status")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", type=int, nargs="?", default=10_000, help="a multiple of 200")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().runs, Path(folder))

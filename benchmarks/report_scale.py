"""Time, memory and page size of `report` on a folder of made-up runs, 1% of them damaged.

    python -m benchmarks.report_scale 100        target: 10 s
    python -m benchmarks.report_scale 100000     target: 60 s, 2 GB, and a page under 10 MB

A fifth of the runs are one-seed settings, as a search leaves them; the rest are seeds of up to 25 optimizers
on up to three tasks. 100,000 runs take about 2.5 GB of temporary disk.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from bench.config.builtin_names import names
from bench.config.identity import Run
from bench.results.files import to_json
from bench.results.folder import FORMAT, folder_of
from tests.reports.made_up import Results, history_of, summary_of


def planned_runs(results: Results, count: int) -> Iterator[Run]:
    optimizers = names("optimizer")[: 5 if count < 1000 else 25]
    tasks = ["ptb_small", "ptb", "cifar10"][: 2 if count < 1000 else 3]
    rows = [results.configure(optimizer, f"task={task}") for task in tasks for optimizer in optimizers]
    for index in range(count):
        turn, row = index // len(rows), rows[index % len(rows)]
        if turn % 5 == 4:
            settings = row.config.optimizer.settings | {"lr": 10 ** (-4 * (turn * math.sqrt(2) % 1))}
            optimizer = replace(row.config.optimizer, settings=settings)
            yield Run(replace(row, config=row.config.model_copy(update={"optimizer": optimizer})), 0)
        else:
            yield Run(row, turn)


def make_folder(path: Path, count: int) -> None:
    """Plain writes, and a linked history a task, since `RunFolder` waits for the disk after each file."""
    rng = np.random.default_rng(0)
    histories: dict[str, Path] = {}
    for index, run in enumerate(planned_runs(Results(path), count)):
        task = run.config.task.name
        value = rng.uniform(0.8, 0.9) if task == "cifar10" else rng.uniform(250, 300)
        value = math.nan if index > 100 and rng.random() < 0.02 else value
        text = to_json({"format": FORMAT} | summary_of(run, value, value), indent=1)
        folder_of(run).path.mkdir(parents=True)
        (folder_of(run).path / "summary.json").write_text(text[:100] if index % 100 == 99 else text)
        if task in histories:
            os.link(histories[task], folder_of(run).path / "history.jsonl")
        else:
            folder_of(run).write_history(history_of(run, value, value))
            histories[task] = folder_of(run).path / "history.jsonl"


def measure(path: Path) -> dict[str, float]:
    start = time.perf_counter()
    command = [sys.executable, "-m", "bench", "report", f"results={path}"]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("report failed")
    return {
        "seconds": round(time.perf_counter() - start, 1),
        "cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "peak_mb": round(usage.ru_maxrss / 1024),
        "page_mb": round((path / "report" / "index.html").stat().st_size / 1e6, 2),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=int)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        make_folder(Path(folder), runs)
        print(json.dumps({"runs": runs} | measure(Path(folder))))

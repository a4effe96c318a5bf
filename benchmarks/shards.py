"""The time and memory of opening token shards, at first and again, as Markdown.

    python -m benchmarks.shards [--gigabytes 20]

The shards are random tokens, 200 MB each as FineWeb's are, in the scratch folder that TMPDIR chooses. Each
row is a process of its own. A run's row leaves out the import of torch and Lightning, in time and in memory.
"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.timing import adabench, header, row, timed
from datamodules import fingerprints, shards

TOKENS = 10**8
FIRST_BATCHES = """
import json, sys, time, psutil
from datamodules.windows import WindowData

start, before = time.perf_counter(), psutil.Process().memory_info().rss
data = WindowData("tokens", sys.argv[1], 512, 0, context=1024, vocabulary=50304, validation_tokens=10485760,
                  in_order=True)
data.setup()
batches = data.batch(0, slice(None)), next(data.evaluation("val"))
print(json.dumps([time.perf_counter() - start, (psutil.Process().memory_info().rss - before) / 2**20]))
"""


def write_shards(folder: Path, count: int) -> None:
    heading = np.zeros(shards.HEADER_BYTES // 4, "<i4")
    heading[:3] = shards.MAGIC, shards.VERSION, TOKENS
    tokens = np.random.default_rng(0).integers(50257, size=TOKENS // 100, dtype=np.uint16)
    for number in range(count):
        with (folder / f"random_{'train' if number else 'val'}_{number:06}.bin").open("wb") as file:
            file.writelines([heading, *[tokens if number else tokens[::-1].copy()] * 100])
    time.sleep(fingerprints.SETTLING_SECONDS + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--gigabytes", type=int, default=20)
    gigabytes = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "shards")).mkdir()
        write_shards(folder, 5 * gigabytes)
        variables = os.environ | {"ADABENCH_CACHE": f"{scratch}/cache"}
        plan = adabench("sweep", "task=gpt", f"data={folder}", "dry_run=true", f"results={scratch}/results")
        header(f"{gigabytes} GB of shards", "seconds", "peak MB")
        for title in ("planning, the first time", "planning again"):
            seconds, megabytes, _ = timed(plan, variables)
            row(title, f"{seconds:.1f}", f"{megabytes:.0f}")
        *_, (seconds, megabytes) = timed([sys.executable, "-c", FIRST_BATCHES, folder], variables)
        row("a run, up to its first batches", f"{seconds:.2f}", f"{megabytes:.0f}")


if __name__ == "__main__":
    main()

"""What the checks before a Slurm submission add to a sweep. The target is 3 s for 10,000 runs.

    python -m benchmarks.submission 10000

It starts a test site of its own, which needs root, with Slurm's usual MaxArraySize. A dry run makes the same
checks as a submission, so their time is that of a dry run less that of one which finds no Slurm.
"""

import argparse
import os
import subprocess
import tempfile

from benchmarks.timing import ROOT, adabench, header, row, spread, timed

SITE = ROOT / "tests/slurm/cluster.sh"
PARTITIONS = {"no submit limit": "anything", "a submit limit of 4": "gpu"}


def main(runs: int, repeats: int, folder: str) -> None:
    with_slurm, without = os.environ | {"SLURM_CONF": f"{folder}/slurm.conf"}, os.environ | {"PATH": ""}
    grid = [
        "optimizer=sgdm",
        f"optimizer.lr=range(1,{runs // 100 + 1})",
        "seeds=100",
        f"results={folder}/results",
    ]
    header("the partition has", "scripts tested", "a dry run with no Slurm, s", "the checks add, s")
    for title, partition in PARTITIONS.items():
        command = adabench(
            "sweep", *grid, "launcher=slurm_gpu", f"launcher.partition={partition}", "dry_run=true"
        )
        plain, added = [], []
        for _ in range(repeats):
            plain.append(timed(command, without)[0])
            seconds, _, document = timed(command, with_slurm)
            added.append(seconds - plain[-1])
        row(title, str(len(document["scripts"])), spread(plain, 2), spread(added, 2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("runs", type=int, nargs="?", default=10_000, help="a multiple of 100")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as site:
        subprocess.run([SITE, "start", site, "MaxArraySize=1001", "MaxJobCount=1000000"], check=True)
        try:
            main(options.runs, options.repeats, site)
        finally:
            subprocess.run([SITE, "stop", site], check=True)

"""All that only a GPU can show, in one file of Markdown: its tests, then the benchmarks.

    python -m benchmarks.gpu figures.md [--images FOLDER] [--set wandb.mode=disabled]

Further options go to `benchmarks.against_plain`. The file grows as the parts end.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks.timing import ROOT

AGAINST_PLAIN = ["benchmarks.against_plain", "--device=cuda"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    options, further = parser.parse_known_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    parts = {
        "Tests": ["pytest", "-m", "gpu", "-n", "6", "-q", "-rs"],
        "Against the plain scripts": [*AGAINST_PLAIN, "resnet", "lstm", "--repeats=2", *further],
        "Many seeds": [*AGAINST_PLAIN, "seeds", "--repeats=1", *further],
        "A rule's step": ["benchmarks.optimizer_steps", "--device=cuda", "--paper-rules"],
    }
    failures = 0
    with options.file.open("w", buffering=1) as file:
        print(f"# {torch.cuda.get_device_name()}, torch {torch.__version__}", file=file)
        for title, command in parts.items():
            print(f"\n## {title}\n\n`python -m {' '.join(command)}`\n", file=file)
            start = time.perf_counter()
            status = subprocess.run([sys.executable, "-m", *command], cwd=ROOT, stdout=file).returncode
            print(f"\nExit status {status}, after {time.perf_counter() - start:.0f} s.", file=file)
            failures += status != 0
    return min(failures, 1)


if __name__ == "__main__":
    raise SystemExit(main())

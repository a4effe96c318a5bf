"""All that only a GPU can show, in one file of Markdown: its tests, then the benchmarks.

    python -m benchmarks.gpu figures.md [--images FOLDER] [--set wandb.mode=disabled]

Its parts add up to more than eight minutes on an H100, and the file grows as the parts end.
`--images` is a folder for `data=`, where CIFAR-10 cannot be downloaded.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import torch

from benchmarks.timing import ROOT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--images", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="for every run")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    images = [str(options.images.absolute())] if options.images else []
    against_plain = ["benchmarks.against_plain", "--device=cuda", *(f"--set={each}" for each in options.set)]
    diagnostics = ["benchmarks.diagnostics", "--repeats=1"]
    # Only these files are collected, since others import what a GPU node may lack, such as wandb.
    tests = [
        str(path.relative_to(ROOT))
        for path in ROOT.glob("tests/**/test_*.py")
        if "mark.gpu" in path.read_text()
    ]
    parts = {
        "Tests": ["pytest", "-m", "gpu", "-n", "6", "-q", "-rfEs", *tests],
        "ResNet-18": [*against_plain, "resnet", "--repeats=2", *(f"--images={each}" for each in images)],
        "The LSTM": [*against_plain, "lstm", "--repeats=2"],
        "The GPT": [*against_plain, "gpt", "wide_gpt", "--repeats=1"],
        "Many seeds": [*against_plain, "seeds", "--repeats=1"],
        "ResNet-18's diagnostics": [
            *diagnostics,
            "cifar10",
            "702",
            *options.set,
            *(f"data={each}" for each in images),
        ],
        "The LSTM's diagnostics": [*diagnostics, "ptb", "663", *options.set],
        "Fast paths": ["benchmarks.fast_paths", "--device=cuda", "--repeats=2"],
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

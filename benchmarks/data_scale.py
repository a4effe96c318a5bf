"""CPU time and memory of loading a corpus and an image folder, at their own size and at ten times that.

    python benchmarks/data_scale.py --images FOLDER

The corpus is Penn Treebank, repeated. The images are hard links, so the scratch folder, which TMPDIR chooses,
must be on their file system. Each figure is of a process of its own, without the time of its imports.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import treebank

ROOT = Path(__file__).parents[1]
STAGES = ("fingerprint", "fingerprint again", "load", "load again")
STAGE = """
import re, sys, time
from pathlib import Path
from datamodules import pixels, tokens
from datamodules.sources import identify

stage, dataset, folder = sys.argv[1:]
start = time.process_time()
source = identify(dataset, Path(folder))
if stage.startswith("load"):
    (tokens if dataset == "ptb" else pixels).load(source)
# getrusage would give the parent's peak where that is higher.
megabytes = int(re.search(r"VmHWM:(.*)kB", Path("/proc/self/status").read_text())[1]) / 1024
print(f"{time.process_time() - start:8.2f} s{megabytes:7.0f} MB")
"""


def repeat_text(folder: Path, times: int) -> None:
    folder.mkdir()
    for split, text in treebank.penn.items():
        (folder / f"{split}.txt").write_text(f"{text}\n" * times)


def repeat_images(images: Path, folder: Path, times: int) -> None:
    for original in images.glob("*/*/"):
        names = [image.name for image in original.iterdir()]
        for number in range(times):
            (copy := folder / original.relative_to(images) / str(number)).mkdir(parents=True)
            for name in names:
                os.link(f"{original}/{name}", f"{copy}/{name}")


def measure(title: str, dataset: str, folder: Path) -> None:
    time.sleep(4)  # fingerprints of files that were just written are not remembered
    variables = os.environ | {"ADABENCH_CACHE": f"{folder}-cache"}
    for stage in STAGES:
        print(f"{title:<14}{stage:<18}", end="", flush=True)
        subprocess.run(
            [sys.executable, "-c", STAGE, stage, dataset, folder], cwd=ROOT, env=variables, check=True
        )


def main(images: Path | None, scratch: Path) -> None:
    for times in (1, 10):
        repeat_text(scratch / f"text-{times}", times)
        measure(f"text × {times}", "ptb", scratch / f"text-{times}")
    for times in (1, 10) if images else ():
        repeat_images(images, scratch / f"images-{times}", times)
        measure(f"images × {times}", "cifar10", scratch / f"images-{times}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--images", type=Path, help="a folder with train/<class>/ and test/<class>/")
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args().images, Path(folder))

"""The default run as a whole command, the quick answers, and the cost of checkpoints, as Markdown.

python benchmarks/one_run.py [--images FOLDER]

`--images` is a folder for `data=`, where CIFAR-10 cannot be downloaded.
"""

import argparse
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.config.settings import Checkpoints
from benchmarks.timing import adabench, timed


def commands(results: str) -> None:
    print("| command | seconds | peak MB | share in diagnostics |\n|---|---|---|---|")
    cases = {
        "the default run": [results],
        "the same again": [results],
        "without diagnostics": [results, "growth=false", "probes.strata=0"],
        "`--help`": ["--help"],
        "a typo": ["optimizer=adagrad_nrom"],
    }
    for name, arguments in cases.items():
        seconds, megabytes, summary = timed(adabench(*arguments), expected=2 * (name == "a typo"))
        timing = summary.get("timing")
        share = f"{timing['diagnostics'] / sum(timing.values()):.1%}" if name == "the default run" else ""
        print(f"| {name} | {seconds:.1f} | {megabytes:.0f} | {share} |", flush=True)


def checkpoints(results: str, corpus: Path, images: str | None) -> None:
    """Each run has all its state from its first evaluation on, and saves after every step but the last."""
    print("\n| checkpoint of | seconds | share at the default interval |\n|---|---|---|")
    words = " ".join(f"w{number}" for number in range(9_998))  # Penn Treebank's vocabulary, in a short text
    for split, text in {"train": f"{words} <unk>", "valid": "w1 w2", "test": "w1 w2"}.items():
        (corpus / f"{split}.txt").write_text(text)
    short = [results, "optimizer=amsgrad", "batch_size=2", "steps=3", "evaluations=3", "checkpoint.seconds=0"]
    for task, data in {"ptb": corpus, "cifar10": images}.items():
        folder = [f"data={data}"] if data else []
        *_, summary = timed(adabench(f"task={task}", *short, "wandb.mode=disabled", *folder))
        seconds = summary["timing"]["checkpoints"] / 2
        print(
            f"| `{task}` with `amsgrad` | {seconds:.2f} | {seconds / Checkpoints().seconds:.2%} |", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        commands(f"results={scratch}/results")
        checkpoints(f"results={scratch}/results", Path(scratch), options.images)

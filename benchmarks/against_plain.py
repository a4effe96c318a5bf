"""Whole commands of the suite, with every measurement on, against plain PyTorch scripts, as Markdown.

    python -m benchmarks.against_plain [work ...] [--device cuda] [--images FOLDER] [--repeats 3]

The works are resnet, lstm, seeds, gpt and wide_gpt. Each side is a command of its own, timed from start to
exit, and the sides take turns. Both train by SGD with momentum, whose mathematics they share. On a CPU the
plain script is in fp32, and on a GPU in bf16 autocast. The plain GPT is compiled. `--images` is a folder for
`data=`, where CIFAR-10 cannot be downloaded.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.config.hardware import cores, cpu_has_bf16, processor
from benchmarks import inputs
from benchmarks.timing import ROOT, adabench, header, row, spread, timed

SEEDS = 16
STEPS = {
    "cpu": {"resnet": 40, "lstm": 40, "seeds": 1200, "gpt": 600, "wide_gpt": 100},
    "cuda": {"resnet": 2106, "lstm": 1989, "seeds": 1200, "gpt": 600, "wide_gpt": 600},
}
TITLES = {"resnet": "ResNet-18", "lstm": "the full LSTM", "seeds": "seeds of `ptb_small`"}
TITLES |= {"gpt": "`gpt_small`", "wide_gpt": "`gpt_small` at width 256 and context 128"}
SCORES = ("test_perplexity", "test_accuracy", "test_loss")


@dataclass
class Timing:
    seconds: float  # of the whole command
    training: float  # seconds a step, after the first evaluation
    step: float  # the same with the run's share of diagnostics
    megabytes: float  # of the largest process, or of its tensors on a GPU
    score: float


def steady_step(report: dict) -> float:
    (first, start), *_, (last, end) = report["training_seconds_at"]
    return (end - start) / (last - first)


class Work:
    def __init__(self, name: str, options: argparse.Namespace, scratch: Path) -> None:
        self.scratch, self.on_gpu = scratch, options.device == "cuda"
        self.seeds = options.seeds if name == "seeds" else 1
        self.steps = options.steps or STEPS[options.device][name]
        # A CPU takes as long to score all the data as to make these few steps; in a full run it is under 4%.
        is_cut = not self.on_gpu and name != "seeds"
        if name == "resnet":
            folder, arrays = inputs.images(scratch, options.images, is_cut)
            self.ours, self.plain = (
                ["task=cifar10", *([f"data={folder}"] if folder else [])],
                ["resnet.py", arrays],
            )
        elif name.endswith("gpt"):
            sizes = {"width": 256, "context": 128} if name == "wide_gpt" else {}
            folder = inputs.text(scratch, is_cut and bool(sizes))
            self.ours = ["task=gpt_small", f"data={folder}", *(f"task.{key}={sizes[key]}" for key in sizes)]
            self.ours += ["optimizer.lr=0.1", "optimizer.momentum=0.9"]
            self.plain = ["gpt.py", folder, *(f"--{key}={size}" for key, size in sizes.items())]
        else:
            folder, small = inputs.text(scratch, is_cut), ["--small"] * (name == "seeds")
            self.ours = ["task=ptb_small" if small else "task=ptb", *[f"data={folder}"] * is_cut]
            self.plain = ["lstm.py", folder, *small]
        shared = {"steps": self.steps, "evaluations": 4 if name in ("seeds", "gpt") else 2}
        shared |= {"batch_size": options.batch_size} if options.batch_size else {}
        self.ours += ["optimizer=sgdm", f"accelerator={options.device}", *options.set]
        self.ours += [f"{key}={value}" for key, value in shared.items()]
        self.plain += [f"--{key.replace('_', '-')}={value}" for key, value in shared.items()]
        self.plain += ["--device=cuda", "--mixed"] * self.on_gpu + ["--channels-last"] * options.channels_last

    def time_ours(self, *more: str) -> Timing:
        results = f"results={tempfile.mkdtemp(dir=self.scratch)}"
        command = ["sweep", f"seeds={self.seeds}", f"workers={cores()}"] if self.seeds > 1 else []
        seconds, megabytes, output = timed(adabench(*command, *self.ours, results, *more))
        runs = output.get("runs", [output])
        share = statistics.median(run["timing"]["diagnostics"] / run["timing"]["training"] for run in runs)
        scores = [next(filter(None, map(run["metrics"].get, SCORES))) for run in runs]
        return self._timing(seconds, share, megabytes, runs, scores)

    def time_plain(self) -> Timing:
        """With several seeds, a process for each, and as many at once as there are cores."""
        script, *arguments = self.plain
        command = [sys.executable, ROOT / "benchmarks" / "plain" / script, *arguments]
        variables = os.environ | ({"OMP_NUM_THREADS": "1"} if self.seeds > 1 else {})
        start = time.perf_counter()
        with ThreadPoolExecutor(cores()) as pool:
            ends = list(
                pool.map(lambda seed: timed([*command, f"--seed={seed}"], variables), range(self.seeds))
            )
        seconds, runs = time.perf_counter() - start, [output for *_, output in ends]
        megabytes, scores = max(end[1] for end in ends), [run["score"] for run in runs]
        return self._timing(seconds, 0, megabytes, runs, scores)

    def _timing(self, seconds: float, share: float, megabytes: float, runs: list, scores: list) -> Timing:
        megabytes = max(run["peak_memory"] for run in runs) / 2**20 if self.on_gpu else megabytes
        training = statistics.median(map(steady_step, runs))
        return Timing(seconds, training, training * (1 + share), megabytes, statistics.median(scores))


def compare(name: str, options: argparse.Namespace, scratch: Path) -> None:
    work = Work(name, options, scratch)
    sides = {"plain": work.time_plain, "adabench": work.time_ours}
    if not work.on_gpu and name == "resnet" and cpu_has_bf16():
        sides["adabench, `precision=32`"] = lambda: work.time_ours("precision=32")
    found: dict[str, list[Timing]] = {side: [] for side in sides}
    for _, side in itertools.product(range(options.repeats), sides):
        found[side].append(sides[side]())
    title = f"{f'{work.seeds} ' * (work.seeds > 1)}{TITLES[name]}, {work.steps:,} steps"
    header(
        title,
        "whole command, s",
        "speed-up",
        "a step, ms",
        "speed-up",
        "of training alone",
        "peak MB",
        "test score",
    )
    for side, timings in found.items():
        ratios = {
            name: spread(
                [
                    getattr(plain, name) / getattr(own, name)
                    for plain, own in zip(found["plain"], timings, strict=True)
                ],
                2,
            )
            * (side != "plain")
            for name in ("seconds", "step", "training")
        }
        row(
            side,
            spread([each.seconds for each in timings]),
            ratios["seconds"],
            spread([1000 * each.step for each in timings]),
            ratios["step"],
            ratios["training"],
            f"{max(each.megabytes for each in timings):,.0f}",
            f"{timings[0].score:.4g}",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", default=list(TITLES), metavar="work")
    parser.add_argument("--device", default="cpu", choices=list(STEPS))
    parser.add_argument("--images", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--channels-last", action="store_true", help="for the plain ResNet on a CPU")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="for the suite's runs"
    )
    options = parser.parse_args()
    if unknown := set(options.works) - TITLES.keys():
        parser.error(f"there is no work {unknown.pop()}; choose from {', '.join(TITLES)}")
    print(f"{processor()}, {cores()} cores, {options.device}. Median (least–most) of {options.repeats}.")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.works:
            compare(name, options, Path(scratch))


if __name__ == "__main__":
    main()

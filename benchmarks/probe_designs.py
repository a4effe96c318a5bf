"""The error of one seed's gradient norm: records dense draws on `ptb_small`, and replays designs on them.

    python -m benchmarks.probe_designs FOLDER [--seeds 103] [--replays 300]

Recording takes about three minutes of a core for each optimizer and seed, and what FOLDER has is reused.
The truth is the mean of U over all steps, from four draws at each. So `probes.error` is held to four
draws a probe, and a spike that asks for more is charged for them all, and gets the four.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import bench
from bench.probes.budget import Budget
from bench.probes.estimate import Reading
from bench.probes.readings import reading_of
from bench.probes.schedule import split
from bench.probes.survey import Survey
from bench.results.folder import RunFolder
from bench.results.scan import scan
from benchmarks.dense_draws import DRAWS
from benchmarks.timing import header, row

TUNED = {  # as in configs/experiment/ptb_small_tuned.yaml
    "adagrad_norm": {"lr": 281.2, "beta": 316.2},
    "sgdm": {"lr": 7.208, "momentum": 0.812},
    "adamw": {"lr": 0.004472, "beta1": 0.475, "beta2": 0.996838},
}
EARLY_STEPS = 256

Outcome = tuple[float, float, float, int]  # the estimate, the ends of its interval, and the draws


@dataclass(frozen=True)
class Recording:
    sq_norms: np.ndarray  # ‖g_t‖², from t = 1
    products: np.ndarray  # [step, draw, draw]

    @property
    def truth(self) -> float:
        across = self.products.sum(axis=(1, 2)) - np.trace(self.products, axis1=1, axis2=2)
        return float(across[1:].mean()) / (DRAWS * (DRAWS - 1))

    def read(self, t: int, draws: int, rng: np.random.Generator) -> Reading:
        chosen = rng.permutation(DRAWS)[:draws]
        products = self.products[t - 1][np.ix_(chosen, chosen)]
        return reading_of(products.sum(), products.trace(), products)._replace(draws=draws)


def recording(folder: Path, optimizer: str, seed: int) -> Recording:
    for summary in scan(folder, may_be_empty=True).summaries:
        if (summary["optimizer"], summary["seed"]) == (optimizer, seed) and "dense_draws" in summary:
            break
    else:
        settings = [f"optimizer.{key}={value}" for key, value in TUNED[optimizer].items()]
        settings += [
            f"measure=[{Path(__file__).with_name('dense_draws.py')}:DenseDraws]",
            f"results={folder}",
        ]
        settings += ["task=ptb_small", "threads=1", "evaluations=1", "growth=false", "wandb.mode=disabled"]
        made = bench.run(f"optimizer={optimizer}", f"seed={seed}", *settings)
        summary = RunFolder.of(folder, made["id"]).read_summary() or {}
    return Recording(**{key: np.array(values) for key, values in summary["dense_draws"].items()})


def surveyed(run: Recording, seed: int, error: float | None = None) -> Outcome:
    survey, rng = Survey(Budget(len(run.sq_norms), None, 2, error), seed), np.random.default_rng(seed)
    for t, sq_norm in enumerate(run.sq_norms.tolist(), start=1):
        if visit := survey.offer(t, sq_norm):
            survey.record(visit, run.read(t, visit.draws, rng))
    estimate = survey.estimate()
    assert estimate
    value, _, low, high = estimate.as_metrics("").values()
    return value, low, high, sum(visit.draws for visit, _ in survey.sample)


def fixed_strata(run: Recording, seed: int) -> Outcome:
    """The design of 0.2.0: two steps of each stratum, and the early spikes of ‖g_t‖² as a control variate."""
    rng, steps, excess = np.random.default_rng(seed), len(run.sq_norms), np.zeros(len(run.sq_norms) + 1)
    early = run.sq_norms[:EARLY_STEPS]
    excess[1 : EARLY_STEPS + 1] = np.maximum(0, early - 2 * np.median(early))
    spans = split(steps, Budget(steps, None, 2).pairs)
    pairs = [[run.read(t, 2, rng).sq_norm - excess[t] for t in rng.choice(span, 2)] for span in spans]
    first, second = np.array(pairs).T * [len(span) / (steps - 1) / 2 for span in spans]
    value, error = (first + second).sum() + excess[2:].mean(), np.linalg.norm(first - second)
    return value, value - 2 * error, value + 2 * error, 4 * len(spans)


DESIGNS: dict[str, Callable[[Recording, int], Outcome]] = {
    "fixed strata, as in 0.2.0": fixed_strata,
    "the default": surveyed,
    "`probes.error=0.05`": partial(surveyed, error=0.05),
}


def cell(design: Callable[[Recording, int], Outcome], runs: list[Recording], replays: int) -> str:
    outcomes = [(*design(run, seed), run.truth) for run in runs for seed in range(replays)]
    value, low, high, draws, truth = np.array(outcomes).T
    error, covered = np.sqrt(np.mean((value / truth - 1) ** 2)), np.mean((low <= truth) & (truth <= high))
    return f"{error:.1%}, {covered:.0%}, {draws.mean():.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[103])
    parser.add_argument("--replays", type=int, default=300)
    options = parser.parse_args()
    runs = {name: [recording(options.folder, name, seed) for seed in options.seeds] for name in TUNED}
    header("error, coverage, draws", *(f"`{name}`" for name in runs))
    with mock.patch("bench.probes.target.MOST_DRAWS", DRAWS):
        for name, design in DESIGNS.items():
            row(name, *(cell(design, own, options.replays) for own in runs.values()))


if __name__ == "__main__":
    main()

"""How often `seeds=auto` errs, and how many runs it takes, in simulation.

    python -m benchmarks.auto_seeds        targets: errors in 5% of ties; two thirds of the runs of 29 seeds

The ties are rows of one distribution. The gaps are those of docs/study.csv on `ptb_small`: its 29 seeds of
seven optimizers are drawn with replacement, each with all of its rows. Rounds and ranks are the product's.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench.metrics import USUAL_SCORES
from bench.reports.groups import Group
from bench.reports.ranking import rank
from bench.reports.rows import Row
from bench.reports.seeds import Seeds
from bench.sweeps.auto_seeds import more_seeds, round_sizes
from benchmarks.timing import ROOT, header, row

METRIC = USUAL_SCORES["test_loss"]
Scores = NDArray[np.float64]  # a row for each seed and a column for each optimizer; NaN has diverged

TIES: dict[str, Callable[[np.random.Generator, tuple[int, int]], Scores]] = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "Cauchy, a fifth diverged": lambda rng, shape: np.where(
        rng.random(shape) < 0.2, np.nan, rng.standard_cauchy(shape)
    ),
}


@dataclass(frozen=True)
class Simulated:
    runs: int
    rounds: int
    behind: int  # rows, at the end
    was_ever_behind: bool  # any row, after any round


def ranked(scores: Scores, counts: dict[str, int], is_sequential: bool = True) -> list[Row]:
    rows = []
    for label, count in counts.items():
        values = scores[:count, int(label)]
        columns = {"seed": np.arange(count), "done": np.ones(count, bool), "finished": ~np.isnan(values)}
        seeds = Seeds(columns | {METRIC.name: values}, np.arange(count))
        rows.append(Row(label, METRIC, [Group({"training": label}, seeds, {}, is_sequential=is_sequential)]))
    return rank(rows, METRIC, 0.5)


def simulate(scores: Scores) -> Simulated:
    max_seeds, optimizers = scores.shape
    counts = more = dict.fromkeys(map(str, range(optimizers)), round_sizes(optimizers, max_seeds)[0])
    behind = []
    while more:
        rows = ranked(scores, counts)
        behind.append(sum(each.is_behind for each in rows))
        more = more_seeds(rows, counts, max_seeds)
        counts = counts | more
    return Simulated(sum(counts.values()), len(behind), behind[-1], any(behind))


def study_scores() -> Scores:
    study = pd.read_csv(ROOT / "docs" / "study.csv")
    fresh = study[(study["part"] == "ptb_small") & ~study["trial"]]
    return fresh.pivot(index="seed", columns="optimizer", values="test_perplexity").to_numpy()


def resampled(scores: Scores, rng: np.random.Generator) -> Scores:
    return scores[rng.integers(len(scores), size=len(scores))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=1000)
    repeats, rng = range(parser.parse_args().repeats), np.random.default_rng(0)

    header("ties", "rows", "`max_seeds`", "some row is ever called behind")
    for name, draw in TIES.items():
        for rows, max_seeds in ((2, 29), (7, 29), (2, 1000), (7, 1000)):
            errors = np.mean([simulate(draw(rng, (max_seeds, rows))).was_ever_behind for _ in repeats])
            row(name, str(rows), f"{max_seeds:,}", f"{errors:.1%}")

    header(
        "the study's gaps",
        "runs",
        "share of 29 seeds each",
        "rounds",
        "rows decided, of 6",
        "by 29 seeds each",
    )
    study = study_scores()
    everything = dict.fromkeys(map(str, range(study.shape[1])), len(study))
    for name, samples in {
        "its seeds in order": [study],
        "resampled": [resampled(study, rng) for _ in repeats],
    }.items():
        found = pd.DataFrame(map(simulate, samples)).mean()
        fixed = np.mean([sum(each.is_behind for each in ranked(own, everything, False)) for own in samples])
        cells = (f"{value:.1f}" for value in (found["rounds"], found["behind"], fixed))
        row(name, f"{found['runs']:.0f}", f"{found['runs'] / study.size:.0%}", *cells)


if __name__ == "__main__":
    main()

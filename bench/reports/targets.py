"""Steps and time to a validation target, and the tables that can be scored together."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bench.reports.boards import Board
from bench.reports.histories import Histories, History
from bench.reports.ranking import Pairing
from bench.stats import median, quantile_interval, time_to_target
from bench.stats.comparisons import ROUNDING, paired_differences
from bench.stats.quantiles import nan_as_worst


@dataclass(frozen=True)
class Race:
    """Medians over seeds, by row label. A row with no curves is absent; one that falls short has inf."""

    target: float
    is_given: bool
    steps: dict[str, float]
    seconds: dict[str, float]  # NaN where the runs kept no times
    gradients: dict[str, float]  # evaluations of the gradient; NaN where the runs did not count them
    scored_seconds: dict[str, float]  # for the score across tasks, in which a tie must score as one


def race(board: Board, histories: dict[str, Histories], target: float | None) -> Race | None:
    """Returns how soon each row reaches `target` or, without one, a value that half of the rows reach."""
    name, sign = board.objective.name, board.objective.sign
    entrants = {
        label: own.runs
        for label, own in histories.items()
        if own.runs and all(run.diverged or name in run.curves for run in own.runs)
    }
    goal = _default_goal(board, entrants) if target is None else sign * target
    if not entrants or goal is None:
        return None
    steps, seconds, gradients = {}, {}, {}
    for label, runs in entrants.items():
        arrivals = [
            math.inf
            if run.diverged
            else time_to_target(run.curve(name)[0], sign * run.curve(name)[1], goal + ROUNDING * abs(goal))
            for run in runs
        ]
        seconds[label] = [
            step if step == math.inf else run.seconds_at.get(int(step), math.nan) / run.seeds
            for run, step in zip(runs, arrivals, strict=True)
        ]
        counts = [
            step if step == math.inf else run.gradients_at.get(int(step), math.nan)
            for run, step in zip(runs, arrivals, strict=True)
        ]
        steps[label], gradients[label] = _known_median(arrivals), _known_median(counts)
    medians = {label: _known_median(own) for label, own in seconds.items()}
    return Race(sign * goal, target is not None, steps, medians, gradients, _scored_seconds(steps, seconds))


def _default_goal(board: Board, entrants: dict[str, list[History]]) -> float | None:
    """Returns the best value that the middle row's median run reaches, and those of the rows tied with it.

    A target at the middle row's own best would be missed by its equal half of the time, which scores 0.
    """
    objective, bests = board.objective, {}
    for label, runs in entrants.items():
        curves = (math.inf if run.diverged else objective.sign * run.curve(objective.name)[1] for run in runs)
        own = sorted(nan_as_worst(np.atleast_1d(curve)).min() for curve in curves)
        if (best := own[len(own) // 2]) < math.inf:  # of two middle runs, both must arrive
            bests[label] = float(best)
    if not bests:
        return None
    seeds = {row.label: row.seeds for row in board.rows}
    middle = sorted(bests, key=bests.__getitem__)[(len(bests) - 1) // 2]
    return max(
        best
        for label, best in bests.items()
        if _is_tie(*Pairing(seeds[middle], seeds[label], objective).values)
    )


def _scored_seconds(steps: dict[str, float], seconds: dict[str, list[float]]) -> dict[str, float]:
    """Returns the median times, made equal where rows need equal steps and differ by the clock's noise."""
    scored: dict[str, float] = {}
    for label in sorted(seconds, key=lambda label: median(seconds[label])):
        own = seconds[label]
        tied = (
            time
            for other, time in scored.items()
            if steps[other] == steps[label]
            and _is_tie(own[: len(seconds[other])], seconds[other][: len(own)])
        )
        time = _known_median(own)
        scored[label] = next(tied, time) if math.isfinite(time) else time
    return scored


def _is_tie(a: ArrayLike, b: ArrayLike) -> bool:
    """Returns whether the paired differences' interval holds zero. Under six seeds, it is their range."""
    differences = paired_differences(a, b)
    low, high = quantile_interval(differences) or (differences.min(), differences.max())
    return bool(low <= 0 <= high)


def common_times(races: list[tuple[Board, Race]]) -> dict[str, pd.DataFrame]:
    """Optimizer by table, in steps and, where the clocks can be compared, in seconds.

    An optimizer that was not run on a task has not failed on it. So this takes one table's optimizers and the
    tables that have them all, choosing the table that gives the most entries.
    """

    def holding(labels: list[str]) -> list[tuple[Board, Race]]:
        return [(board, own) for board, own in races if own.steps.keys() >= set(labels)]

    fields = [list(own.steps) for _, own in races if len(own.steps) > 1]
    if not fields:
        return {}
    labels = max(fields, key=lambda labels: len(labels) * len(holding(labels)))
    steps = pd.DataFrame({board.title: own.steps for board, own in holding(labels)}).loc[labels]
    seconds = pd.DataFrame({board.title: own.scored_seconds for board, own in holding(labels)}).loc[labels]
    one_clock = all(board.has_one_clock for board, _ in holding(labels))
    return {"steps": steps} | ({"seconds": seconds} if one_clock and seconds.notna().all(axis=None) else {})


def _known_median(values: list[float]) -> float:
    return math.nan if any(map(math.isnan, values)) else median(values)

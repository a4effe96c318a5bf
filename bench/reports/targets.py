"""Steps and time to a validation target, and the tables that can be scored together."""

import math
from dataclasses import dataclass

import pandas as pd

from bench.reports.boards import Board
from bench.reports.histories import Histories
from bench.stats import quantile, time_to_target
from bench.stats.quantiles import nan_as_worst


@dataclass(frozen=True)
class Race:
    """Medians over seeds, by row label. A row with no curves is absent; one that falls short has inf."""

    target: float
    is_given: bool
    steps: dict[str, float]
    seconds: dict[str, float]  # NaN where the runs kept no times
    gradients: dict[str, float]  # evaluations of the gradient; NaN where the runs did not count them


def race(board: Board, histories: dict[str, Histories], target: float | None) -> Race | None:
    """Without a `target`, it is the best value of the middle row's median run: half of the rows reach it."""
    name, sign = board.objective.name, board.objective.sign
    entrants = {
        label: own.runs
        for label, own in histories.items()
        if own.runs and all(run.diverged or name in run.curves for run in own.runs)
    }
    bests = [
        [math.inf if run.diverged else nan_as_worst(sign * run.curve(name)[1]).min() for run in runs]
        for runs in entrants.values()
    ]
    reached = [median for median in map(_median, bests) if median < math.inf]
    if not entrants or (target is None and not reached):
        return None
    goal = _median(reached) if target is None else sign * target
    steps, seconds, gradients = {}, {}, {}
    for label, runs in entrants.items():
        arrivals = [
            math.inf if run.diverged else time_to_target(run.curve(name)[0], sign * run.curve(name)[1], goal)
            for run in runs
        ]
        times = [
            step if step == math.inf else run.seconds_at.get(int(step), math.nan) / run.seeds
            for run, step in zip(runs, arrivals, strict=True)
        ]
        counts = [
            step if step == math.inf else run.gradients_at.get(int(step), math.nan)
            for run, step in zip(runs, arrivals, strict=True)
        ]
        steps[label], seconds[label], gradients[label] = map(_known_median, (arrivals, times, counts))
    return Race(sign * goal, target is not None, steps, seconds, gradients)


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
    seconds = pd.DataFrame({board.title: own.seconds for board, own in holding(labels)}).loc[labels]
    one_clock = all(len(board.hardware) <= 1 for board, _ in holding(labels))
    return {"steps": steps} | ({"seconds": seconds} if one_clock and seconds.notna().all(axis=None) else {})


def _known_median(values: list[float]) -> float:
    return math.nan if any(map(math.isnan, values)) else _median(values)


def _median(values: list[float]) -> float:
    return quantile(values, 0.5).value

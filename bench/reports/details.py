"""The tables behind a leaderboard: comparisons, measurements, tuning, and the time to a target."""

import math
from dataclasses import replace
from functools import partial

import pandas as pd

from bench.metrics import is_interval_end
from bench.reports.assumptions import SHOWN, rows_with_assumptions
from bench.reports.boards import Board
from bench.reports.grids import EMPTY, Cell, Grid, column, filled, metric_cell
from bench.reports.groups import Group
from bench.reports.leaderboard import has_extra_gradients, median_column, name_column, time_cell
from bench.reports.notes import hardware_notes
from bench.reports.rows import Row, Verdict, hyperparameters, is_number
from bench.reports.targets import Race
from bench.stats import expected_best, profile_score, step_size_range, trial_score


def comparisons(board: Board) -> Grid | None:
    rows = [row for row in board.rows if row.verdict]
    if not rows:
        return None
    verdicts = [row.verdict for row in rows]
    test = "sign test" if board.delta == 0.5 else "test of the seeds in the tail"
    test = "anytime-valid " * board.is_sequential + test
    columns = [
        name_column(replace(board, rows=rows)),
        column("pairs", verdicts, lambda verdict: _number(verdict.paired.pairs, ",")),
        column("behind by", verdicts, partial(_difference_cell, board), "median, 95% interval"),
        column("P(leader better)", verdicts, lambda v: _number(v.paired.probability_of_improvement, ".2f")),
        column("p", verdicts, lambda verdict: _number(verdict.p_value, ".2g"), f"{test}, corrected"),
        column("seeds to tell", verdicts, _forecast_cell, "in all, for 80% power"),
    ]
    return Grid(f"Against the leader, {board.rows[0].label}", columns)


def measurements(board: Board) -> Grid | None:
    shown = {
        board.metric.name,
        "s",
        "s_normalized",
        "s_slope",
        "s_ceiling",
        "avg_sq_grad_norm_se",
        "min_sq_grad_norm_se",
        *filter(is_interval_end, board.declared),
        "skipped_steps",
        *(SHOWN if rows_with_assumptions(board) else ()),
    }
    columns = [
        median_column(board, name) for name in board.declared if name not in shown and board.measured(name)
    ]
    noise = column(
        "probe noise",
        board.rows,
        lambda row: _number(row.probe_noise["probe_noise_share"], ".0%"),
        "share of variance",
    )
    if not columns:
        return None
    return Grid("Other measurements, as medians over seeds", [name_column(board), *columns, *filled([noise])])


def search_results(row: Row) -> list[tuple[Group, float]]:
    """Each setting that was tried, with its median on validation data, oriented so that larger is worse."""
    tried = [found for found in row.scored if found.search_seeds.done]
    return [(found, trial_score(found.search_seeds.oriented(row.objective))) for found in tried]


def step_size_results(row: Row) -> list[tuple[float, float]]:
    """The same by step size, in order; empty unless several step sizes were tried."""
    pairs = [(found.settings.get("optimizer.lr", 0), value) for found, value in search_results(row)]
    usable = sorted((lr, value) for lr, value in pairs if is_number(lr) and lr > 0)
    return usable if len({lr for lr, _ in usable}) > 1 else []


def tuning(board: Board) -> Grid:
    results = list(map(_random_trials, board.rows))
    most = max(map(len, results))
    budgets = [n for n in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000) if n < most][-4:]
    columns = [
        name_column(board),
        column("setting", board.rows, lambda row: Cell(hyperparameters(row.settings)), is_text=True),
        column("good step sizes", board.rows, _step_sizes_cell, "within 10% of the best"),
        *(column(f"best of {n}", results, partial(_best_cell, board, n), "expected") for n in budgets),
    ]
    return Grid(f"Settings and tuning, by {board.objective.label}", filled(columns))


def _random_trials(row: Row) -> list[float]:
    """Returns the results from which the best of fewer trials follows. Halving's survivors would flatter."""
    if row.tuning and row.tuning.stopped_groups:
        return []
    return [value for found, value in search_results(row) if found.trial_in or not row.tuning]


def time_to_target(board: Board, race: Race) -> Grid:
    labels, rows = list(race.steps), [row for row in board.rows if row.label in race.steps]
    origin = "as given" if race.is_given else "the best that the middle row, and any tied with it, reach"
    columns = [
        name_column(replace(board, rows=rows)),
        column("steps", labels, lambda label: _steps_cell(race.steps[label]), "median"),
        *[column("gradient evaluations", race.gradients.values(), _steps_cell, "median")]
        * has_extra_gradients(board),
        column("training time", rows, lambda row: time_cell(board, row, race.seconds[row.label]), "median"),
    ]
    caption = f"Time to a {board.objective.label} of {board.objective.show(race.target)}"
    notes = [f"The target is {origin}. It is checked at evaluations only.", *hardware_notes(board)]
    return Grid(caption, filled(columns), notes)


def profile_scores(times: dict[str, pd.DataFrame]) -> Grid:
    scores = pd.DataFrame({unit: profile_score(own) for unit, own in times.items()})
    scores = scores.sort_values(list(scores.columns[::-1]), ascending=False, kind="stable")
    columns = [
        column("optimizer", scores.index, Cell, is_text=True),
        *(
            column("score", scores[unit], lambda score: Cell(f"{score:.3f}", order=-score), f"by {unit}")
            for unit in scores
        ),
    ]
    notes = [f"Over the optimizers that ran in all of: {'; '.join(times['steps'].columns)}."]
    if "seconds" not in times:
        notes.append("There is no score by time, since not all runs shared their hardware and fast paths.")
    return Grid("AlgoPerf's score; 1 is the fastest to every target", columns, notes)


def _number(value: float | None, spec: str) -> Cell:
    return EMPTY if value is None else Cell(format(value, spec), order=value)


def _difference_cell(board: Board, verdict: Verdict) -> Cell:
    def show(value: float) -> str:
        return board.metric.show(value).replace("inf%", "inf").replace("inf", "∞")

    interval = verdict.paired.difference_interval
    detail = f"[{show(interval[0])}, {show(interval[1])}]" if interval else ""
    return Cell(show(verdict.paired.difference), detail, verdict.paired.difference)


def _forecast_cell(verdict: Verdict) -> Cell:
    if verdict.is_behind:
        return Cell("told", order=0)
    if verdict.p_value is None:
        return Cell("no test", "seeds are missing", math.inf)
    if verdict.is_sequential:
        return Cell("undecided", order=math.inf)
    if verdict.seeds_needed is None:
        reason = "no gap in the leader's favour" if verdict.paired.pairs > 1 else "one seed shows no spread"
        return Cell("no forecast", reason, math.inf)
    return Cell(f"about {verdict.seeds_needed:,}", order=verdict.seeds_needed)


def _step_sizes_cell(row: Row) -> Cell:
    results = step_size_results(row)
    found = step_size_range([lr for lr, _ in results], [value for _, value in results]) if results else None
    if found is None:
        return EMPTY
    if found.low == found.high:
        return Cell(f"{found.low:.3g}", "no other that was tried", 0)
    detail = f"{found.decades:.1f} decades{' or more' * found.open_ended}"
    return Cell(f"{found.low:.3g} to {found.high:.3g}", detail, -found.decades)


def _best_cell(board: Board, trials: int, values: list[float]) -> Cell:
    if len(values) < max(2, trials):
        return EMPTY
    best = expected_best(values, trials)
    return (
        Cell("may diverge", order=best)
        if best == math.inf
        else metric_cell(board.objective, board.objective.sign * best)
    )


def _steps_cell(steps: float) -> Cell:
    if math.isnan(steps):
        return EMPTY
    return Cell("not reached" if steps == math.inf else f"{steps:,.0f}", order=steps)

"""The leaderboard's columns."""

import math
from dataclasses import replace
from functools import partial

from bench import stats
from bench.metrics import Metric
from bench.reports.boards import Board
from bench.reports.grids import (
    EMPTY,
    Cell,
    Column,
    Grid,
    column,
    filled,
    metric_cell,
    seconds_cell,
    show,
)
from bench.reports.notes import measurement_notes, score_notes
from bench.reports.rows import Row
from bench.results.quantiles import DELTAS
from bench.stats import seeds_for_quantile
from bench.stats.estimates import TrueQuantile


def leaderboard(board: Board) -> Grid:
    """Everything about a row in one wide table."""
    columns = [*_scores(board), *_measurements(board), *_effort(board)]
    return Grid(board.title, columns, [*score_notes(board), *measurement_notes(board)])


def leaderboard_halves(board: Board) -> list[Grid]:
    """The same in two tables that fit a printed page."""
    scores = Grid(board.title, [*_scores(board), *_effort(board)], score_notes(board))
    measurements = [name_column(board), *_measurements(board)]
    notes = ["Medians over seeds.", *measurement_notes(board)]
    return [scores, Grid(f"Measurements, {board.title}", measurements, notes)]


def name_column(board: Board) -> Column:
    return column("optimizer", board.rows, lambda row: Cell(row.label, board.recipe(row)), is_text=True)


def median(board: Board, row: Row, metric: Metric) -> float:
    return row.seeds.having(metric).median(metric) if board.has(row, metric) else math.nan


def median_column(board: Board, name: str, heading: str = "") -> Column:
    metric = board.metric_named(name)
    return column(heading or metric.label, board.rows, lambda row: median_cell(board, row, metric))


def median_cell(board: Board, row: Row, metric: Metric, detail: str = "") -> Cell:
    if not board.has(row, metric) or not (seeds := row.seeds.having(metric)).done:
        return EMPTY
    if len(seeds.done) < len(row.seeds.done):
        detail = ", ".join(filter(None, [detail, f"{len(seeds.done):,} of {len(row.seeds.done):,} seeds"]))
    return _value_cell(metric, seeds.quantile(metric, 0.5), detail)


def _value_cell(metric: Metric, found: TrueQuantile, detail: str) -> Cell:
    if found.at_most is None:
        return metric_cell(metric, metric.sign * found.value, detail)
    return Cell(metric.show_below(found.at_most), detail, found.at_most)


def s_column(board: Board) -> Column:
    return column("s", board.rows, partial(_annotated_cell, board, "s", "ceiling", "s_ceiling"))


def typical(row: Row, name: str) -> float:
    """The median over finished seeds, for costs: a run that diverged early is not a fast one."""
    values = row.seeds.finished[name]
    return stats.median(values[values == values])


def gpu_memory(row: Row) -> float:
    """Returns the median peak of a run's tensors on a GPU. What a process gains on a CPU is mostly noise."""
    peaks = row.seeds.finished["peak_memory"][row.seeds.finished["accelerator"] == "cuda"]
    return stats.median(peaks[peaks == peaks])


def time_cell(board: Board, row: Row, seconds: float) -> Cell:
    """Returns a time, which names its path and does not sort unless all rows' times compare."""
    cell = seconds_cell(seconds)
    if board.has_one_clock or cell == EMPTY:
        return cell
    return replace(cell, detail="" if board.has_one_path else "; ".join(sorted(row.seeds.plans)), order=None)


def seeds_cell(row: Row) -> Cell:
    count, diverged, missing = len(row.seeds.done), row.seeds.diverged, row.chosen.missing
    faults = [f"{diverged} of {count} diverged"] * bool(diverged) + [f"{missing} missing"] * bool(missing)
    return Cell(str(count), ", ".join(faults), -count)


def _scores(board: Board) -> list[Column]:
    most = max(len(row.seeds.done) for row in board.rows)
    tails = {0.1, board.delta, *(delta for delta in DELTAS if most >= seeds_for_quantile(delta))} - {0.5}
    return [
        column("rank", board.rows, _rank_cell),
        name_column(board),
        column(board.metric.label, board.rows, partial(_quantile_cell, board, 0.5), "median, 95% interval"),
        *(
            column(
                f"{100 * (1 - delta):g}% quantile",
                board.rows,
                partial(_quantile_cell, board, delta),
                "95% bound",
            )
            for delta in sorted(tails, reverse=True)
        ),
    ]


def _measurements(board: Board) -> list[Column]:
    norm = partial(_annotated_cell, board, "avg_sq_grad_norm", "probe SE", "avg_sq_grad_norm_se")
    return filled(
        [
            s_column(board),
            median_column(board, "s_normalized", "s, normalized"),
            median_column(board, "s_slope", "s, slope"),
            column("average ‖∇f‖²", board.rows, norm),
            column("time", board.rows, lambda row: time_cell(board, row, typical(row, "timing.training"))),
            column(
                "memory",
                board.rows,
                lambda row: _bytes_cell(typical(row, "optimizer_memory")),
                "optimizer's state",
            ),
            column("memory", board.rows, lambda row: _bytes_cell(gpu_memory(row)), "peak on the GPU"),
        ]
    )


def _effort(board: Board) -> list[Column]:
    gradients = [column("gradient evaluations", board.rows, _gradients_cell)] * has_extra_gradients(board)
    return [
        *gradients,
        column("seeds", board.rows, seeds_cell),
        column("settings tried", board.rows, _budget_cell),
    ]


def has_extra_gradients(board: Board) -> bool:
    """Returns whether any row's count of gradient evaluations differs from its steps."""
    return any(abs(typical(row, "gradient_evaluations") - typical(row, "steps")) > 0 for row in board.rows)


def _gradients_cell(row: Row) -> Cell:
    count, steps = typical(row, "gradient_evaluations"), typical(row, "steps")
    return EMPTY if math.isnan(count) else Cell(f"{count:,.0f}", f"in {steps:,.0f} steps", count)


def _rank_cell(row: Row) -> Cell:
    return EMPTY if row.rank is None else Cell(f"{'≈ ' * row.is_tied}{row.rank}", order=row.rank)


def _quantile_cell(board: Board, delta: float, row: Row) -> Cell:
    metric = board.metric
    if not board.has(row, metric):
        return EMPTY
    found = row.seeds.quantile(metric, delta)
    if delta == 0.5 and (interval := row.seeds.median_interval(metric)):
        detail = f"[{show(metric, interval[0])}, {show(metric, interval[1])}]"
    elif found.bound is None:
        detail = f"needs {found.seeds_needed - len(row.seeds.done)} more"
    elif found.bound == math.inf:
        detail = "unbounded"
    else:
        detail = f"{'≤' if metric.larger_is_worse else '≥'} {show(metric, metric.sign * found.bound)}"
    return _value_cell(metric, found, "" if found.value == math.inf else detail)


def _annotated_cell(board: Board, name: str, word: str, companion: str, row: Row) -> Cell:
    value = typical(row, companion)
    detail = "" if math.isnan(value) or value == 0 else f"{word} {board.metric_named(companion).show(value)}"
    return median_cell(board, row, board.metric_named(name), detail)


def _bytes_cell(size: float) -> Cell:
    if math.isnan(size):
        return EMPTY
    units = ((1e9, "GB"), (1e6, "MB"), (1e3, "kB"))
    scale, unit = next(((scale, unit) for scale, unit in units if size >= scale), (1, "B"))
    return Cell(f"{size / scale:.4g} {unit}", order=size)


def _budget_cell(row: Row) -> Cell:
    edge = f"edge: {', '.join(row.edge)}" if row.edge else ""
    mark = " †" if row.seeds_chose else " ‡" if row.tuning else ""
    return Cell(f"{row.budget}{mark}", edge, row.budget)

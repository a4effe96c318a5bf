"""The leaderboard's columns and the notes under it."""

import math
from collections.abc import Iterator
from functools import partial

from bench.metrics import METRICS, Metric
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
from bench.reports.ranking import fewest_pairs, seeds_to_rank
from bench.reports.rows import Row, brief, hyperparameters
from bench.runs.quantiles import DELTAS
from bench.stats import quantile, quantile_interval, seeds_for_quantile
from bench.wording import plural

MOST_NAMED = 5


def leaderboard(board: Board) -> Grid:
    """Everything about a row in one wide table."""
    columns = [*_scores(board), *_measurements(board), *_effort(board)]
    return Grid(board.title, columns, [*_score_notes(board), *_measurement_notes(board)])


def leaderboard_halves(board: Board) -> list[Grid]:
    """The same in two tables that fit a printed page."""
    scores = Grid(board.title, [*_scores(board), *_effort(board)], _score_notes(board))
    measurements = [name_column(board), *_measurements(board)]
    notes = ["Medians over seeds.", *_measurement_notes(board)]
    return [scores, Grid(f"Measurements, {board.title}", measurements, notes)]


def name_column(board: Board) -> Column:
    return column("optimizer", board.rows, lambda row: Cell(row.label, board.recipe(row)), is_text=True)


def median(board: Board, row: Row, metric: Metric) -> float:
    return row.seeds.median(metric) if board.has(row, metric) else math.nan


def median_column(board: Board, name: str, heading: str = "") -> Column:
    metric = METRICS[name]
    return column(
        heading or metric.label, board.rows, lambda row: metric_cell(metric, median(board, row, metric))
    )


def s_column(board: Board) -> Column:
    return column("s", board.rows, partial(_annotated_cell, board, "s", "ceiling", "s_ceiling"))


def typical(row: Row, name: str) -> float:
    """The median over finished seeds, for costs: a run that diverged early is not a fast one."""
    values = row.seeds.finished[name]
    return quantile(values[values == values], 0.5).value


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
            column("time", board.rows, lambda row: seconds_cell(typical(row, "timing.training"))),
            column("memory", board.rows, _memory_cell),
        ]
    )


def _effort(board: Board) -> list[Column]:
    return [column("seeds", board.rows, seeds_cell), column("settings tried", board.rows, _budget_cell)]


def _rank_cell(row: Row) -> Cell:
    return EMPTY if row.rank is None else Cell(f"{'≈ ' * row.is_tied}{row.rank}", order=row.rank)


def _quantile_cell(board: Board, delta: float, row: Row) -> Cell:
    metric = board.metric
    if not board.has(row, metric):
        return EMPTY
    values = row.seeds.oriented(metric)
    found = quantile(values, delta)
    if delta == 0.5 and (interval := quantile_interval(values)):
        low, high = sorted(metric.sign * end for end in interval)
        detail = f"[{show(metric, low)}, {show(metric, high)}]"
    elif found.bound is None:
        detail = f"needs {found.seeds_needed - len(values)} more"
    elif found.bound == math.inf:
        detail = "unbounded"
    else:
        detail = f"{'≤' if metric.larger_is_worse else '≥'} {show(metric, metric.sign * found.bound)}"
    return metric_cell(metric, metric.sign * found.value, "" if found.value == math.inf else detail)


def _annotated_cell(board: Board, name: str, word: str, companion: str, row: Row) -> Cell:
    value = typical(row, companion)
    detail = "" if math.isnan(value) or value == 0 else f"{word} {METRICS[companion].show(value)}"
    return metric_cell(METRICS[name], median(board, row, METRICS[name]), detail)


def _memory_cell(row: Row) -> Cell:
    size = typical(row, "peak_memory")
    return EMPTY if math.isnan(size) else Cell(f"{size / 1e9:.3g} GB", order=size)


def _budget_cell(row: Row) -> Cell:
    edge = f"edge: {', '.join(row.edge)}" if row.edge else ""
    mark = " †" if row.seeds_chose else " ‡" if row.tuning else ""
    return Cell(f"{row.budget}{mark}", edge, row.budget)


def _score_notes(board: Board) -> list[str]:
    rows = board.rows
    direction = "lower" if board.metric.larger_is_worse else "higher"
    notes = {
        f"Ranked by the {board.ranked_by}; {direction} is better. Quantiles are on the bad side, and a "
        "diverged seed counts as the worst value. A bound that needs more seeds says how many.": True,
        f"A row needs {seeds_to_rank(board.delta)} seeds to be ranked by this quantile.": board.delta < 0.5
        and any(row.rank is None for row in rows),
        f"≈ Not shown to be worse than the leader by an exact paired test at 5%, with Holm's correction. "
        f"{_forecast(board)}": any(row.is_tied for row in rows),
        f"† The best setting by {board.objective.label}, chosen on the seeds that also score it, "
        "which flatters it.": any(row.seeds_chose for row in rows),
        "‡ Tuned on other seeds than those that score it.": any(
            row.tuning and not row.seeds_chose for row in rows
        ),
        "Edge: the winning value lies at an end of the range tried, so a better one may lie beyond.": any(
            row.edge for row in rows
        ),
        "Tuning was unequal, which favours the rows with more settings tried.": len(
            {row.budget for row in rows if row.budget}
        )
        > 1,
        "Missing seeds are planned, running, interrupted, crashed or damaged. They are not scored, and "
        "diverging runs end first, so these rows may still change.": any(row.chosen.missing for row in rows),
    }
    general = [note for note, applies in notes.items() if applies]
    return general + [note for row in rows for note in _setting_notes(row)]


def _setting_notes(row: Row) -> Iterator[str]:
    if better := row.passed_over:
        yield (
            f"{row.label} did better on validation data with {hyperparameters(better.settings)}, but on "
            f"only {plural(len(better.seeds.done), 'seed')}. Run more to let that setting compete."
        )
    if winner := row.awaited_winner:
        yield (
            f"The row of {row.label} is not yet its tuned setting, {hyperparameters(winner.settings)}, "
            "whose fresh seeds have not ended."
        )
    if winner := row.beaten_winner:
        own = {key: row.settings.get(key) for key in winner.differences(row.chosen)}
        yield (
            f"The row of {row.label} is not its tuned setting, but one with {brief(own)}. "
            f"For a row each, give by=[{','.join(own)}]."
        )


def _forecast(board: Board) -> str:
    needed = [(row.label, row.verdict.seeds_needed) for row in board.rows if row.verdict and row.is_tied]
    named = [f"about {seeds:,} for {label}" for label, seeds in needed if seeds][:MOST_NAMED]
    ranked = sum(row.rank is not None for row in board.rows)
    fewest = fewest_pairs(max(2, ranked), board.delta)
    is_hopeless = any(row.verdict and row.verdict.paired.pairs < fewest for row in board.rows)
    unless = " for this quantile, unless runs diverge" * (board.delta < 0.5)
    sentences = [f"Among {ranked} rows, fewer than {fewest} seeds never suffice{unless}."] * is_hopeless
    return " ".join(sentences + [f"Seeds that would tell: {'; '.join(named)}."] * bool(named))


def clipping_notes(board: Board) -> list[str]:
    notes = []
    if board.measured("s_ceiling"):
        notes.append("Clipping caps s at the ceiling shown, whatever the optimizer does.")
    if "clip" in board.recipe_keys and board.measured("s"):
        notes.append("The rows are not clipped alike, and s is measured after clipping.")
    return notes


def _measurement_notes(board: Board) -> list[str]:
    notes = clipping_notes(board)
    if noisy := [row.label for row in board.rows if (row.probe_noise_share or 0) > 0.5]:
        names = ", ".join(noisy) if len(noisy) <= MOST_NAMED else plural(len(noisy), "row")
        notes.append(f"Probe noise is most of the spread of the average ‖∇f‖² between seeds for {names}.")
    return notes + hardware_notes(board)


def hardware_notes(board: Board) -> list[str]:
    if len(board.hardware) > 1:
        kinds = "; ".join(board.hardware[:MOST_NAMED])
        return [f"Time and memory cannot be compared: the runs had different hardware or batches ({kinds})."]
    return [f"Time is a seed's training time, on {kind}." for kind in board.hardware]

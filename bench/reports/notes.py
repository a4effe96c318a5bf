"""The notes under a leaderboard: what its marks mean, and what not to conclude from it."""

import math
import re
from collections.abc import Iterator

from bench.reports.boards import Board
from bench.reports.differences import search_note
from bench.reports.ranking import fewest_pairs, seeds_to_rank
from bench.reports.rows import Row, hyperparameters
from bench.results.scan import DAMAGED
from bench.wording import plural

MOST_NAMED = 5


def score_notes(board: Board) -> list[str]:
    rows = board.rows
    direction = "lower" if board.metric.larger_is_worse else "higher"
    test = (
        "an anytime-valid paired test at 5%, corrected for every pair of rows"
        if board.is_sequential
        else "an exact paired test at 5%, with Holm's correction"
    )
    notes = {
        f"Ranked by the {board.ranked_by}; {direction} is better. Quantiles are on the bad side, and a "
        "diverged seed counts as the worst value. A bound that needs more seeds says how many.": True,
        f"A row needs {seeds_to_rank(board.delta)} seeds to be ranked by this quantile.": board.delta < 0.5
        and any(row.rank is None for row in rows),
        f"≈ Not shown to be worse than the leader by {test}. {_forecast(board)}".strip(): any(
            row.is_tied for row in rows
        ),
        "Each seed's value is an estimate. Bounds and tests hold for the true values, and rows that the "
        "probes cannot tell apart share a rank. A value after < is only an upper end.": any(
            row.seeds.estimates(board.metric) for row in rows
        ),
        "Seeds were added until rows were decided, so the comparisons with the leader are anytime-valid. A "
        "row with fewer seeds is ranked by its gap on the seeds that it has. A row's own interval and bounds "
        "take its number of seeds as fixed.": board.is_sequential,
        f"† The best setting by {board.objective.label}, chosen on the seeds that also score it, "
        "which flatters it.": any(row.seeds_chose for row in rows),
        "‡ Tuned on other seeds than those that score it.": any(
            row.tuning and not row.seeds_chose for row in rows
        ),
        "Edge: the winning value lies at an end of the range tried, so a better one may lie beyond.": any(
            row.edge for row in rows
        ),
        "Tuning was unequal, which favours the rows with more settings tried.": _is_unequal(rows),
        "Missing seeds are planned, running, interrupted, crashed or damaged. They are not scored, and "
        "diverging runs end first, so these rows may still change. A leader with missing seeds wins no "
        "test.": any(row.chosen.missing for row in rows),
    }
    general = [note for note, applies in notes.items() if applies]
    of_rows = [note for row in rows for note in (*_setting_notes(row), *_seed_notes(row))]
    of_task = [f"Warning: {text}" for row in rows for text in row.seeds["warning"] if isinstance(text, str)]
    return of_task[:1] + general + search_notes(board) + of_rows


def search_notes(board: Board) -> list[str]:
    note = search_note([row.label for row in board.rows], [row.search for row in board.rows])
    return [note] if note else []


def _is_unequal(rows: list[Row]) -> bool:
    """Returns whether the budgets differ: in steps, if all searches recorded them, or else in trials."""
    steps = {row.tuning and row.tuning.budget_steps for row in rows}
    return len(steps if None not in steps else {row.budget for row in rows if row.budget}) > 1


def _seed_notes(row: Row) -> Iterator[str]:
    if exceptions := row.seeds.exceptions:
        first = re.sub(r" \([^(]*, line \d+: .*", "", exceptions[0])  # a paper should show no local path
        yield f"{row.label} counts as diverged on {plural(len(exceptions), 'seed')}. On the first, {first}."
    if rivals := row.unscored_rivals:
        missing = sum(found.missing for found in rivals)
        yield f"{row.label} has {missing:,} missing in {plural(len(rivals), 'other setting')}."
    causes = (cause for found in (row.chosen, *rivals) for cause in found.seeds.causes)
    if damage := list(dict.fromkeys(cause for cause in causes if cause.endswith(DAMAGED))):
        yield f"{row.label}: {', '.join(damage[:MOST_NAMED])}. Delete it, and run its command again."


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
    if sides := row.side_experiments:
        keys = dict.fromkeys(key for found in sides for key in found.differences(row.chosen))
        yield (
            f"The row of {row.label} is its tuned setting, and leaves out {plural(len(sides), 'other')} "
            f"that no search chose. For a row each, give by=[{','.join(keys)}]."
        )
    if row.tuning and row.tuning.no_effect:
        yield f"In the search of {row.label}, {', '.join(row.tuning.no_effect)} had no effect."


def _forecast(board: Board) -> str:
    needed = [(row.label, row.verdict.seeds_needed) for row in board.rows if row.verdict and row.is_tied]
    named = [f"about {seeds:,} for {label}" for label, seeds in needed if seeds][:MOST_NAMED]
    ranked = sum(row.rank is not None for row in board.rows)
    fewest = fewest_pairs(max(2, ranked), board.delta, board.is_sequential)
    is_hopeless = any(row.verdict and row.verdict.paired.pairs < fewest for row in board.rows)
    unless = " for this quantile, unless runs diverge" * (board.delta < 0.5)
    sentences = [f"Among {ranked} rows, fewer than {fewest} seeds never suffice{unless}."] * is_hopeless
    sentences += [f"Seeds that would tell: {'; '.join(named)}."] * bool(named)
    return " ".join(sentences + _hidden_gaps(board) * board.is_sequential)


def _hidden_gaps(board: Board) -> list[str]:
    intervals = {
        row.label: row.verdict.paired.difference_interval for row in board.rows if row.verdict and row.is_tied
    }
    named = [
        f"{board.metric.show(interval[1])} for {label}"
        for label, interval in intervals.items()
        if interval and math.isfinite(interval[1])
    ]
    return [f"The leader's median lead is at most {'; '.join(named[:MOST_NAMED])}."] * bool(named)


def clipping_notes(board: Board) -> list[str]:
    notes = []
    if board.measured("s_ceiling"):
        notes.append("Clipping caps s at the ceiling shown, whatever the optimizer does.")
    if any("clip" in row.recipe for row in board.rows) and board.measured("s"):
        notes.append("The rows are not clipped alike, and s is measured after clipping.")
    return notes


def probe_notes(board: Board) -> list[str]:
    """Says which rows' gradient norms are mostly noise or were not measured in full, and what mends that."""

    def named(rows: list[Row]) -> str:
        return ", ".join(row.label for row in rows) if len(rows) <= MOST_NAMED else plural(len(rows), "row")

    notes, errors = [], {row.label: row.probe_noise["tighter_probe_error"] for row in board.rows}
    if noisy := [row for row in board.rows if errors[row.label]]:
        notes.append(
            f"Probe noise is most of the spread of the average ‖∇f‖² between seeds for {named(noisy)}. To "
            f"tighten its bounds, run them again with probes.error={min(filter(None, errors.values())):g}."
        )
    if old := [row for row in board.rows if (row.seeds.finished["estimator"] == 1).any()]:
        notes.append(
            f"Seeds of {named(old)} have the gradient norm of estimator 1, which can miss a spike, with "
            "widened intervals. Run them again with probes.error=0.05."
        )
    if partial := [row for row in board.rows if row.seeds.measured("probed_from")]:
        notes.append(
            f"Seeds of {named(partial)} were begun by an earlier version, and their gradient norm covers "
            "the steps from probed_from on, with widened intervals. Run them again with probes.error=0.05."
        )
    return notes


def measurement_notes(board: Board) -> list[str]:
    notes = clipping_notes(board) + probe_notes(board)
    if len({row.settings.get("versions.measures") for row in board.rows}) > 1:
        notes.append("The rows were measured by different versions of the estimators. Their scores compare.")
    return notes + hardware_notes(board)


def hardware_notes(board: Board) -> list[str]:
    if len(board.hardware) > 1:
        kinds = "; ".join(board.hardware[:MOST_NAMED])
        notes = [f"Times cannot be compared: the runs had different hardware or batches ({kinds})."]
    else:
        notes = [f"Time is a seed's training time, on {kind}." for kind in board.hardware]
    paths = (
        "Times cannot be compared: the runs took different or unrecorded fast paths, named beside each time. "
        "With fast=false and another results=, all take the plain one."
    )
    return notes + [paths] * (not board.has_one_path)

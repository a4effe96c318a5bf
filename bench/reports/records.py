"""The leaderboards for programs: unrounded, and with None for what is unknown."""

import math
from typing import Any

import numpy as np

from bench.metrics import is_interval_end
from bench.reports.boards import Board
from bench.reports.differences import brief
from bench.reports.leaderboard import gpu_memory, median, typical
from bench.reports.rows import Row, hyperparameters
from bench.results.quantiles import DELTAS, metric_quantiles

MEDIANS = (
    "s",
    "s_normalized",
    "s_slope",
    "s_ceiling",
    "avg_sq_grad_norm",
    "avg_sq_grad_norm_se",
    "avg_sq_minibatch_grad_norm",
)


def row_record(board: Board, row: Row) -> dict[str, Any]:
    verdict = row.verdict
    gap = verdict.paired.difference_interval if verdict else None
    return {
        "rank": row.rank,
        **_heading(row),
        **_scores(board, row),
        **{name: median(board, row, board.metric_named(name)) for name in MEDIANS},
        "steps": typical(row, "steps"),
        "gradient_evaluations": typical(row, "gradient_evaluations"),
        "training_seconds": typical(row, "timing.training"),
        "times_compare": board.has_one_clock,
        "optimizer_memory": typical(row, "optimizer_memory"),
        "peak_memory": gpu_memory(row),
        "hardware": "; ".join(sorted(row.seeds.hardware)),
        "plan": "; ".join(sorted(row.seeds.plans)),
        "recipe": brief(row.recipe),
        "search": row.search,
        "raised": len(row.seeds.exceptions),
        "cause": next(iter(row.seeds.exceptions or row.seeds.causes), None),
        "settings_tried": row.budget,
        "edge": " ".join(row.edge),
        "seeds_chose_setting": row.seeds_chose,
        "behind": row.is_behind,
        "tied_with_leader": row.is_tied if verdict else None,
        "test": ("sequential" if verdict.is_sequential else "fixed") if verdict else None,
        "p_value": verdict.p_value if verdict else None,
        "behind_by": verdict.paired.difference if verdict else None,
        "behind_by_low": gap[0] if gap else None,
        "behind_by_high": gap[1] if gap else None,
        "probability_leader_better": verdict.paired.probability_of_improvement if verdict else None,
        "seeds_to_tell": verdict.seeds_needed if verdict else None,
        "setting": hyperparameters(row.settings),
        "command": row.command,
    }


def board_heading(board: Board) -> dict[str, Any]:
    return {"task": board.task, "table": board.title}


def quantile_records(board: Board) -> list[dict[str, Any]]:
    """For each row, metric and δ."""
    records = []
    for row in board.rows:
        heading = board_heading(board) | _heading(row) | row.probe_noise
        for metric in (board.declared | {board.score.name: board.score}).values():
            if board.has(row, metric) and not is_interval_end(metric.name):
                seeds = row.seeds.having(metric)
                values = metric.sign * seeds.oriented(metric)
                found = metric_quantiles(metric, values, estimates=seeds.estimates(metric))
                counts = {"seeds": len(seeds.done), "diverged": seeds.diverged}
                records += [heading | counts | one for one in found]
    return records


def setting_records(board: Board) -> list[dict[str, Any]]:
    """Every setting of every row, with the validation result by which it won or lost."""
    return [
        board_heading(board)
        | {
            "label": row.label,
            "group": found.group,
            "chosen": found.group == row.chosen.group,
            "seeds": len(found.seeds.done),
            "diverged": found.seeds.diverged,
            "missing": found.missing,
            "stopped_early": found.was_stopped,
            "objective": board.objective.name,
            "median": found.seeds.median(board.objective),
            "overrides": " ".join(map(str, found.settings["command"])),
        }
        for row in board.rows
        for found in row.tried
    ]


def _heading(row: Row) -> dict[str, Any]:
    return {
        "optimizer": row.settings["optimizer"],
        "label": row.label,
        "group": row.chosen.group,
        "seeds": len(row.seeds.done),
        "diverged": row.seeds.diverged,
        "missing": row.chosen.missing,
    }


def _scores(board: Board, row: Row) -> dict[str, Any]:
    metric = board.metric
    seeds = row.seeds if board.has(row, metric) else row.seeds.where(np.zeros(len(row.seeds), bool))
    low, high = seeds.median_interval(metric) or (math.nan, math.nan)
    scores: dict[str, Any] = {"metric": metric.name, "ranked_by_delta": board.delta}
    for delta in sorted({*DELTAS, board.delta}, reverse=True):
        found = seeds.quantile(metric, delta)
        name = "median" if delta == 0.5 else f"q{100 * (1 - delta):g}"
        scores[name] = metric.sign * found.value
        scores[f"{name}_bound"] = None if found.bound is None else metric.sign * found.bound
        scores[f"{name}_at_most"] = found.at_most
    return scores | {"median_low": low, "median_high": high}

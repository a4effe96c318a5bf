"""What a round's trials scored on validation data."""

import math
from collections import defaultdict
from typing import Any

from bench.config.identity import Run
from bench.results.folder import DONE, folder_of, has_ended
from bench.sweeps.result import SweepResult
from bench.sweeps.search import DIVERGED, Score


def trial_scores(outcome: SweepResult) -> dict[str, Score]:
    """Returns the score of each trial whose seeds have all got as far as the plan asks, by its group."""
    from bench.stats import trial_score

    runs = defaultdict(list)
    for run, summary in zip(outcome.plan.runs, outcome.summaries, strict=True):
        runs[run.configuration.group].append((run, summary))
    tables = dict(iter(outcome.table.groupby("group")))
    scores = {}
    for group, own in runs.items():
        if not all(has_ended(run, summary) for run, summary in own):
            continue
        trial = outcome.plan.configurations[group]
        names = (trial.objective, "val_loss")
        if trial.pause_at:
            rows = [_evaluation(run, summary, trial.pause_at) for run, summary in own]
            columns = [[row.get(name) for row in rows] for name in names]
        elif (seeds := tables[group])["status"].isin(DONE).all():
            finished = seeds.reindex(columns=names).where(seeds["status"] == "finished", axis=0)
            columns = finished.T.to_numpy().tolist()
        else:
            continue
        declared = folder_of(own[0][0]).read_declared()  # a trial that was never built declared little
        sign = declared[trial.objective].sign if trial.objective in declared else 1
        objective, loss = (
            trial_score([math.nan if value is None else way * value for value in values])
            for way, values in zip((sign, 1), columns, strict=True)
        )
        scores[group] = DIVERGED if objective == math.inf else (objective, loss)
    return scores


def _evaluation(run: Run, summary: dict[str, Any], count: int) -> dict[str, Any]:
    """Returns the history's row of a run's `count`-th evaluation, or nothing if it diverged before that.

    What the run did later is left out, so that a search takes the same turns each time that it is replayed.
    """
    rows = [row for row in folder_of(run).read_history() if "val_loss" in row][:count]
    is_reached = len(rows) == count or (rows and rows[-1]["step"] == summary["planned_steps"])
    return rows[-1] if is_reached else {}

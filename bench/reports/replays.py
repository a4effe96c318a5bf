"""Configurations that differ only in their probes, as one: each seed from the run that measured it best."""

from dataclasses import replace
from typing import Any

import numpy as np

from bench.config.settings import DEFAULT_DRAWS
from bench.metrics import AVERAGE_NORM
from bench.probes.budget import Budget
from bench.reports.groups import Group, partition
from bench.reports.seeds import Seeds


def most_thorough(twins: list[Group]) -> Group:
    """Returns one group for those of one `training` hash: the one with most seeds, then most measurements.

    Those with other measurements are not pooled, since their seeds would lack some of the row's values.
    """
    if len(twins) == 1:
        return twins[0]
    pooled = [_pooled(same) for same in partition(twins, _measurements).values()]
    return max(pooled, key=lambda one: (len(one.seeds.done), *_measurements(one)[:3], _budget(one)))


def _measurements(group: Group) -> tuple[Any, ...]:
    own = tuple(group.settings.get("measure", ()))
    return bool(group.settings.get("growth")), group.settings.get("probes.strata") != 0, len(own), own


def _budget(group: Group) -> tuple[int, float]:
    """Returns the minibatches that it plans, then how small an error. What a run drew depends on luck."""
    strata, error = group.settings.get("probes.strata"), group.settings.get("probes.error")
    steps, draws = int(group.all_seeds["steps"].max()), group.settings.get("probes.draws", DEFAULT_DRAWS)
    budget = Budget(steps, strata, draws, error)
    return budget.minibatches, 1 / error if error else 0


def _pooled(same: list[Group]) -> Group:
    """Takes each seed whole from one run, so a replay whose losses differ replaces them too.

    A run's reported error has no say: the smallest errors are those of the runs that missed something.
    """
    best: dict[int, tuple[tuple[Any, ...], int]] = {}
    for group in same:
        seeds, version, budget = group.all_seeds, group.settings.get("versions.measures", 0), _budget(group)
        is_whole, estimators = np.isnan(seeds["probed_from"]), np.nan_to_num(seeds["estimator"])
        is_exact = seeds[f"{AVERAGE_NORM}_low"] == seeds[f"{AVERAGE_NORM}_high"]  # ∇f itself, at every step
        for seed, row, *merits in zip(
            seeds["seed"], seeds.rows, seeds["done"], is_whole, estimators, is_exact, strict=True
        ):
            entry = (*merits, version, budget, group.group), row
            best[seed] = max(best.get(seed, entry), entry)
    rows = np.array([best[seed][1] for seed in sorted(best)], dtype=np.intp)
    return replace(
        max(same, key=lambda group: (bool(group.seeds.done), _budget(group))),
        all_seeds=Seeds(same[0].all_seeds.columns, rows),
        trial_in=[tuning for group in same for tuning in group.trial_in],
        won=[tuning for group in same for tuning in group.won],
    )

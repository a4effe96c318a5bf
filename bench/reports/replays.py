"""Configurations that differ only in what they measure, as one: each seed from the run that did so best."""

from dataclasses import replace
from typing import Any

import numpy as np

from bench.config.settings import DEFAULT_DRAWS
from bench.metrics import AVERAGE_NORM, LEAST_NORM
from bench.probes.budget import Budget
from bench.reports.groups import Group, partition
from bench.reports.seeds import RUN_COLUMNS, Seeds, source_column


def most_thorough(twins: list[Group]) -> Group:
    """Returns one group for those of one `training` hash, in which each seed stands once.

    Those that differ in `growth`, or in having probes at all, are not pooled: the one with the most seeds
    stands, then the one that measures most. What `measure=` adds to a seed is kept, whichever run has it.
    """
    if len(twins) == 1:
        return twins[0]
    twins = _of_one_version(twins)
    pooled = [(_pooled(same), same) for same in partition(twins, _built_in).values()]
    chosen, same = max(pooled, key=lambda pair: _thoroughness(pair[0]))
    return _with_optional_metrics(chosen, same, [twin for twin in twins if _optional(twin)])


def _built_in(group: Group) -> tuple[bool, bool]:
    return bool(group.settings.get("growth")), group.settings.get("probes.strata") != 0


def _optional(group: Group) -> tuple[str, ...]:
    return tuple(group.settings.get("measure", ()))


def _thoroughness(group: Group) -> tuple[Any, ...]:
    version = group.settings.get("versions.measures", 0)
    return (
        len(group.seeds.done),
        *_built_in(group),
        len(_optional(group)),
        version,
        _budget(group),
        group.group,
    )


def _of_one_version(twins: list[Group]) -> list[Group]:
    """Leaves out those with another version of a measurement than a more thorough one has."""
    versions: dict[str, str] = {}
    kept = []
    for twin in sorted(twins, key=_thoroughness, reverse=True):
        own = {name.partition("@")[0]: name for name in _optional(twin)}
        if all(versions.get(name, version) == version for name, version in own.items()):
            versions |= own
            kept.append(twin)
    return kept


def _with_optional_metrics(chosen: Group, pooled: list[Group], measured: list[Group]) -> Group:
    """Gives each seed the metrics that not all of `pooled` have, from its best run in `measured`."""
    declared = {name: metric for twin in (*pooled, *measured) for name, metric in twin.declared.items()}
    optional = [
        name
        for name in declared
        if any(name in twin.declared for twin in measured)
        and any(twin.declared and name not in twin.declared for twin in pooled)
        and not name.startswith((AVERAGE_NORM, LEAST_NORM, "probed_from"))  # they belong with their run
    ]
    if not optional:
        return chosen
    seeds = chosen.all_seeds
    columns = {name: seeds[name] for name in seeds.columns}
    for name in optional:
        names = {name: name} | {source_column(name, own): own for own in RUN_COLUMNS}
        columns |= {
            key: np.full(len(seeds), np.nan, object if own == "id" else float) for key, own in names.items()
        }
        having = [twin for twin in (*measured, *pooled) if name in twin.declared]
        for twin in sorted(having, key=lambda twin: (_budget(twin), len(_optional(twin)), twin.group)):
            done = twin.all_seeds.done
            _, here, there = np.intersect1d(seeds["seed"], done["seed"], return_indices=True)
            agrees = seeds["status"][here] == done["status"][there]  # on other hardware, one may diverge
            for key, own in names.items():
                columns[key][here[agrees]] = done[own][there[agrees]]
    return replace(chosen, all_seeds=Seeds(columns, np.arange(len(seeds))), declared=declared)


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
        max(same, key=lambda group: (bool(group.seeds.done), _budget(group), _thoroughness(group))),
        all_seeds=Seeds(same[0].all_seeds.columns, rows),
        trial_in=[tuning for group in same for tuning in group.trial_in],
        won=[tuning for group in same for tuning in group.won],
    )

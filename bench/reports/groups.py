"""The configurations in a results folder, each with the seeds that may score it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from bench.config.settings import ROLE_SCALES
from bench.metrics import Metrics
from bench.reports.seeds import Seeds, as_columns
from bench.reports.tunings import TuningRecord, read_tunings
from bench.results.folder import TRIAL_SEEDS
from bench.results.sequential import read_sequential
from bench.results.table import Results, read_results

NAMING = ("group", "training", "command", "task", "optimizer", "data")
DERIVED = ("weight_decay.value", "weight_decay.kind")  # from the optimizer and its settings

Item = TypeVar("Item")
Key = TypeVar("Key")


@dataclass
class Group:
    """A configuration as the folder has it: its settings, its seeds, and the searches that it was in."""

    settings: dict[str, Any]
    all_seeds: Seeds
    declared: Metrics
    trial_in: list[TuningRecord] = field(default_factory=list)
    won: list[TuningRecord] = field(default_factory=list)
    is_sequential: bool = False  # whether its results decided how many seeds it got

    @property
    def group(self) -> str:
        return str(self.settings["group"])

    @property
    def training(self) -> str:
        """Equal for those that differ only in what they measure, and so reach the same weights."""
        return str(self.settings["training"])

    def differences(self, other: Group) -> list[str]:
        """The settings in which the two differ, less their names."""
        keys = (key for key in self.settings | other.settings if key not in (*NAMING, *DERIVED))
        return [key for key in keys if self.settings.get(key) != other.settings.get(key)]

    @cached_property
    def _is_trial(self) -> NDArray[np.bool_]:
        """A search that is under way has no record yet, and is known by its seeds alone."""
        seeds = self.all_seeds["seed"]
        recorded = [seed for tuning in (*self.trial_in, *self.won) for seed in tuning.trial_seeds]
        return np.isin(seeds, recorded) | ((seeds >= TRIAL_SEEDS.start) & (seeds < TRIAL_SEEDS.stop))

    @cached_property
    def seeds(self) -> Seeds:
        """The seeds that score it. Trial seeds would flatter a winner, and are never pooled with others."""
        is_mere_trial = self._is_trial.all() and not self.won
        return self.all_seeds if is_mere_trial else self.all_seeds.where(~self._is_trial)

    @cached_property
    def search_seeds(self) -> Seeds:
        """The seeds on which it was compared with the optimizer's other settings."""
        return self.all_seeds.where(self._is_trial) if self._is_trial.any() else self.all_seeds

    @property
    def tuning(self) -> TuningRecord | None:
        """The largest search that it won, unless a longer run of that search chose another."""
        standing = [
            tuning
            for tuning in self.won
            if not any(tuning.trial_groups < other.trial_groups for other in self.trial_in)
        ]
        return max(standing, key=lambda tuning: len(tuning.trial_groups), default=None)

    @property
    def is_candidate(self) -> bool:
        """Whether it may stand for its optimizer. A search's losers may not."""
        if self.won:
            return self.tuning is not None
        return not (self.trial_in and self._is_trial.all())

    @property
    def was_stopped(self) -> bool:
        """Whether it is a trial that every search stopped early, so that its score is of a shorter run."""
        is_stopped = [self.group in tuning.stopped_groups for tuning in self.trial_in]
        return bool(is_stopped) and all(is_stopped)

    @cached_property
    def missing(self) -> int:
        """Its planned seeds that have no result. With `seeds=auto`, a search cannot know its fresh ones."""
        fresh = {seed for tuning in self.won for seed in tuning.fresh_seeds if not self.is_sequential}
        due = self.seeds.where(self.seeds["status"] != "paused") if self.was_stopped else self.seeds
        return len(fresh.union(due["seed"].tolist())) - len(self.seeds.done)


def read_groups(results: Path) -> tuple[list[Group], list[Path]]:
    """Every configuration that was run or planned, and the damaged files and folders."""
    stored = read_results(results)
    return groups_of(results, stored, stored.corrupt), stored.corrupt


def groups_of(results: Path, stored: Results, corrupt: list[Path]) -> list[Group]:
    """Returns the configurations of `stored` with their searches. Damaged records are added to `corrupt`."""
    columns = as_columns(stored.seeds)
    # A scale of 1 is not stored. Beside another value, it is one to show, to split by and to plot.
    ones = {key: 1.0 for key in ROLE_SCALES if any(key in own for own in stored.groups.values())}
    found = {
        group: Group(ones | stored.groups[group], Seeds(columns, rows), stored.declared.get(group, {}))
        for group, rows in stored.seeds.groupby("group").indices.items()
    }
    for tuning in read_tunings(results, corrupt):
        if tuning.winner in found:
            found[tuning.winner].won.append(tuning)
            for group in tuning.trial_groups & found.keys():
                found[group].trial_in.append(tuning)
    sequential = read_sequential(results, [each.training for each in found.values()], corrupt)
    for each in found.values():
        # Trials are compared on the seeds that all of them have, which leaves out the finalists' repeats.
        repeats = {seed for tuning in each.trial_in for seed in tuning.repeat_seeds}
        if repeats := repeats.difference(*(tuning.trial_seeds for tuning in each.trial_in)):
            each.all_seeds = each.all_seeds.where(~np.isin(each.all_seeds["seed"], list(repeats)))
        each.is_sequential = each.training in sequential
    return list(found.values())


def partition(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    parts = defaultdict(list)
    for item in items:
        parts[key(item)].append(item)
    return parts

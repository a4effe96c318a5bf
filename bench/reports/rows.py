"""One optimizer's row: which of its settings stands for it, and what that choice cost."""

import math
import shlex
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bench.config.overrides import spell
from bench.metrics import Metric
from bench.reports.differences import brief
from bench.reports.groups import Group, partition
from bench.reports.replays import most_thorough
from bench.reports.seeds import Seeds
from bench.reports.tunings import TuningRecord
from bench.results.quantiles import probe_noise
from bench.stats import Comparison, seeds_for_quantile, trial_score


@dataclass(frozen=True)
class Verdict:
    """The leader against a row: `wins` are the leader's."""

    paired: Comparison  # of the values themselves
    p_value: float | None  # corrected for every pair of rows; None where missing seeds allow no test
    is_behind: bool
    seeds_needed: int | None
    is_sequential: bool = False  # whether the test and the interval are the anytime-valid ones


@dataclass
class Row:
    label: str
    objective: Metric
    tried: list[Group]
    rank: int | None = None
    verdict: Verdict | None = None
    recipe: dict[str, Any] = field(default_factory=dict)  # its settings in which the table's rows differ
    search: str = ""  # what sets its search apart from theirs
    ranked_on: Metric | None = None  # if not the score. Seeds that did not measure it are no part of the row

    @cached_property
    def _twins(self) -> list[list[Group]]:
        """The configurations of each setting: a run made again with more probes is no new setting."""
        return list(partition(self.tried, lambda found: found.training).values())

    @cached_property
    def _searches(self) -> dict[str, TuningRecord]:
        """The search that each tuned setting won, by the setting's `training` hash."""
        return {found.training: found.tuning for found in self.tried if found.tuning}

    @cached_property
    def _standing(self) -> list[Group]:
        """The settings but for searches' losers, best first on validation data. The unscored come last."""

        def merit(configuration: Group) -> tuple[Any, ...]:
            seeds = configuration.seeds
            if not seeds.done:
                return (True, -len(seeds))
            score = trial_score(seeds.oriented(self.objective))
            return (False, score, seeds.diverged / len(seeds.done), -len(seeds.done))

        standing = ([found for found in same if found.is_candidate] for same in self._twins)
        return sorted((most_thorough(same) for same in standing if same), key=merit)

    @cached_property
    def _candidates(self) -> list[Group]:
        """Those that compete for the row. Once a search's winner is scored, no side experiment does."""
        winners = [found for found in self._standing if found.training in self._searches]
        return winners if any(found.seeds.done for found in winners) else self._standing

    @property
    def side_experiments(self) -> list[Group]:
        """The settings that were run beside a tuned row, and do not compete with it."""
        return (
            [found for found in self._standing if found.training not in self._searches] if self.tuning else []
        )

    @property
    def unscored_rivals(self) -> list[Group]:
        """The other settings that compete for the row and have seeds missing."""
        return [found for found in self._candidates if found is not self.chosen and found.missing]

    @cached_property
    def _eligible(self) -> list[Group]:
        """Those with seeds enough to bound a median, or more than half as many as any other has."""
        most = max(len(found.seeds.done) for found in self._candidates)
        least = min(seeds_for_quantile(0.5), most // 2 + 1)
        return [found for found in self._candidates if len(found.seeds.done) >= least] or self._candidates[:1]

    @property
    def chosen(self) -> Group:
        return self._eligible[0]

    @property
    def passed_over(self) -> Group | None:
        """A setting that did better on validation data, on too few seeds to be believed."""
        return None if self._candidates[0] is self.chosen else self._candidates[0]

    @property
    def tuning(self) -> TuningRecord | None:
        """The search that the chosen setting won."""
        return self._searches.get(self.chosen.training)

    @property
    def awaited_winner(self) -> Group | None:
        """A search's winner that has no fresh seed yet, while another setting stands for the row."""
        waiting = (found for found in self._candidates if found.won and not found.seeds.done)
        return next(waiting, None) if self.seeds.done else None

    @cached_property
    def seeds_chose(self) -> bool:
        """Whether the seeds that score the row also served to choose its setting, here or by hand."""
        rivals = (found.seeds.done["seed"] for found in self._candidates if found is not self.chosen)
        return len(self._eligible) > 1 or any(np.isin(own, self.seeds.done["seed"]).any() for own in rivals)

    @cached_property
    def seeds(self) -> Seeds:
        return self.chosen.seeds.having(self.ranked_on) if self.ranked_on else self.chosen.seeds

    @property
    def settings(self) -> dict[str, Any]:
        return self.chosen.settings

    @property
    def is_tied(self) -> bool:
        return self.verdict is not None and not self.verdict.is_behind

    @property
    def is_behind(self) -> bool:
        return self.verdict is not None and self.verdict.is_behind

    @cached_property
    def scored(self) -> list[Group]:
        """One configuration for each setting that has a result: the trial, if it was one."""
        ended = ([own for own in same if own.all_seeds.done and not own.was_stopped] for same in self._twins)
        return [most_thorough([found for found in same if found.trial_in] or same) for same in ended if same]

    @cached_property
    def budget(self) -> int:
        """The number of settings tried: for a tuned row, by its searches."""
        trials = {group for found in self.tried for tuning in found.won for group in tuning.trial_groups}
        setting = {found.group: same[0].group for same in self._twins for found in same}
        others = set() if self.tuning else {found.group for found in self.scored}
        return len({setting.get(group, group) for group in trials | others})

    @cached_property
    def edge(self) -> list[str]:
        """The hyperparameters whose chosen value is at an end of those tried. Zero is a natural end."""
        if self.tuning:
            return list(self.tuning.edge)
        found = []
        for key, value in self.settings.items():
            if key.startswith("optimizer.") and is_number(value) and value != 0:
                tried = [other.settings[key] for other in self.scored if is_number(other.settings.get(key))]
                if len(set(tried)) > 1 and value in (min(tried), max(tried)):
                    found.append(key.removeprefix("optimizer."))
        return found

    @property
    def probe_noise(self) -> dict[str, float | None]:
        return probe_noise(self.seeds.finished.__getitem__)

    @property
    def command(self) -> str:
        """What makes this row's runs again, whatever `precision=auto` means on the reader's machine."""
        overrides = [str(word) for word in self.settings["command"] if not str(word).startswith("precision=")]
        overrides.append(spell("precision", self.settings.get("precision")))
        return shlex.join(["adabench", "sweep", *overrides, _spell_seeds(self.seeds["seed"].tolist())])


def hyperparameters(settings: dict[str, Any]) -> str:
    own = {key.partition(".")[2]: value for key, value in settings.items() if key.startswith("optimizer.")}
    return brief(own)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _spell_seeds(seeds: list[int]) -> str:
    if seeds == list(range(len(seeds))):
        return f"seeds={max(1, len(seeds))}"
    if len(seeds) > 2 and seeds[-1] - seeds[0] + 1 == len(seeds):
        return f"seed=range({seeds[0]},{seeds[-1] + 1})"
    return f"seed={','.join(map(str, seeds))}"

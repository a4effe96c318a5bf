"""One optimizer's row: which of its settings stands for it, and what that choice cost."""

import math
import shlex
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bench.config.overrides import spell
from bench.metrics import Metric
from bench.reports.groups import Group, TuningRecord, partition
from bench.reports.seeds import Seeds
from bench.results.quantiles import probe_noise_share
from bench.stats import Comparison, seeds_for_quantile, trial_score


@dataclass(frozen=True)
class Verdict:
    """The leader against a row: `wins` are the leader's."""

    paired: Comparison  # of the values themselves
    p_value: float  # of the test that suits the ranking, corrected for every pair of rows
    is_behind: bool
    seeds_needed: int | None


@dataclass
class Row:
    label: str
    objective: Metric
    tried: list[Group]
    rank: int | None = None
    verdict: Verdict | None = None

    @cached_property
    def _twins(self) -> list[list[Group]]:
        """The configurations of each setting: a run made again with more probes is no new setting."""
        return list(partition(self.tried, lambda found: found.training).values())

    @cached_property
    def _candidates(self) -> list[Group]:
        """Best first, by the median on validation data. Those with no result yet come last."""

        def merit(configuration: Group) -> tuple[Any, ...]:
            seeds = configuration.seeds
            if not seeds.done:
                return (True, -len(seeds))
            score = trial_score(seeds.oriented(self.objective))
            return (False, score, seeds.diverged / len(seeds.done), -len(seeds.done))

        standing = ([found for found in same if found.is_candidate] for same in self._twins)
        return sorted((_most_thorough(same) for same in standing if same), key=merit)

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

    @cached_property
    def tuning(self) -> TuningRecord | None:
        """The search that the chosen setting won."""
        same = next(same for same in self._twins if any(found is self.chosen for found in same))
        return next(filter(None, (found.tuning for found in same)), None)

    @property
    def awaited_winner(self) -> Group | None:
        """A search's winner that has no fresh seed yet, while another setting stands for the row."""
        waiting = (found for found in self._candidates if found.won and not found.seeds.done)
        return next(waiting, None) if self.seeds.done else None

    @property
    def beaten_winner(self) -> Group | None:
        """A search's scored winner, while a setting that won none stands for the row."""
        beaten = (found for found in self._candidates if found.won and found.seeds.done)
        return None if self.tuning else next(beaten, None)

    @cached_property
    def seeds_chose(self) -> bool:
        """Whether the seeds that score the row also served to choose its setting, here or by hand."""
        rivals = (found.seeds.done["seed"] for found in self._candidates if found is not self.chosen)
        return len(self._eligible) > 1 or any(np.isin(own, self.seeds.done["seed"]).any() for own in rivals)

    @property
    def seeds(self) -> Seeds:
        return self.chosen.seeds

    @property
    def settings(self) -> dict[str, Any]:
        return self.chosen.settings

    @property
    def is_tied(self) -> bool:
        return self.verdict is not None and not self.verdict.is_behind

    @cached_property
    def scored(self) -> list[Group]:
        """One configuration for each setting that has a result: the trial, if it was one."""
        ended = ([found for found in same if found.all_seeds.done] for same in self._twins)
        return [_most_thorough([found for found in same if found.trial_in] or same) for same in ended if same]

    @cached_property
    def budget(self) -> int:
        """The number of settings tried."""
        trials = {group for found in self.tried for tuning in found.won for group in tuning.trial_groups}
        setting = {found.group: same[0].group for same in self._twins for found in same}
        return len({setting.get(group, group) for group in trials | {found.group for found in self.scored}})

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
    def probe_noise_share(self) -> float | None:
        names = ("avg_sq_grad_norm", "avg_sq_grad_norm_se")
        return probe_noise_share(pd.DataFrame({name: self.seeds.finished[name] for name in names}))

    @property
    def command(self) -> str:
        """What makes this row's runs again, whatever `precision=auto` means on the reader's machine."""
        overrides = [str(word) for word in self.settings["command"] if not str(word).startswith("precision=")]
        overrides.append(spell("precision", self.settings.get("precision")))
        return shlex.join(["adabench", "sweep", *overrides, _spell_seeds(self.seeds["seed"].tolist())])


def _most_thorough(twins: list[Group]) -> Group:
    return twins[0] if len(twins) == 1 else max(twins, key=lambda found: found.thoroughness)


def hyperparameters(settings: dict[str, Any]) -> str:
    own = {key.partition(".")[2]: value for key, value in settings.items() if key.startswith("optimizer.")}
    return brief(own)


def brief(settings: dict[str, Any]) -> str:
    """Settings for a reader. Numbers keep their digits: cut to four, a β of 0.99996 would read 1."""
    return " ".join(
        spell(key, f"{value:.15g}" if isinstance(value, float) else value) for key, value in settings.items()
    )


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _spell_seeds(seeds: list[int]) -> str:
    if seeds == list(range(len(seeds))):
        return f"seeds={max(1, len(seeds))}"
    if len(seeds) > 2 and seeds[-1] - seeds[0] + 1 == len(seeds):
        return f"seed=range({seeds[0]},{seeds[-1] + 1})"
    return f"seed={','.join(map(str, seeds))}"

"""The runs of a sweep, every setting checked, before anything starts."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bench.config.identity import Configuration, Run, digest
from bench.config.settings import Placement, from_plain, to_plain
from bench.errors import InputError
from bench.results.folder import folder_of, has_ended
from bench.results.manifest import manifest_path, pending, sweep_id, write_manifest


@dataclass(frozen=True)
class Plan:
    runs: list[Run]
    seeds: Sequence[int]  # in order; a finished batch that is reused may hold others too

    @cached_property
    def id(self) -> str:
        """A sweep over a part of a reused batch has the runs of the whole, but other quantiles."""
        is_part = sum(run.seeds for run in self.runs) > len(self.seeds) * len(self.configurations)
        return digest([sweep_id(self.runs), self._seeds_json()]) if is_part else sweep_id(self.runs)

    @cached_property
    def configurations(self) -> dict[str, Configuration]:
        return {run.configuration.group: run.configuration for run in self.runs}

    @property
    def placement(self) -> Placement:
        """For what all runs share, such as the results folder."""
        return self.runs[0].placement

    @property
    def results(self) -> Path:
        return self.placement.results

    def summaries(self) -> list[dict[str, Any]]:
        """As they are now."""
        return [folder_of(run).read_summary() or pending(run.heading()) for run in self.runs]

    def missing(self) -> list[Run]:
        """Seed by seed, so that a sweep that is stopped has about as many of each configuration."""
        runs = [run for run in self.runs if not has_ended(run, folder_of(run).read_summary())]
        return sorted(runs, key=lambda run: run.seed)

    def changed(self, change: Callable[[Configuration], Configuration]) -> "Plan":
        changed = {group: change(found) for group, found in self.configurations.items()}
        return Plan(
            [Run(changed[run.configuration.group], run.seed, run.seeds) for run in self.runs], self.seeds
        )

    def _seeds_json(self) -> int | list[int]:
        return len(self.seeds) if self.seeds[-1] + 1 == len(self.seeds) else list(self.seeds)

    def to_json(self) -> dict[str, Any]:
        return {
            "configurations": {group: to_plain(found) for group, found in self.configurations.items()},
            "runs": [[run.configuration.group, run.seed, run.seeds] for run in self.runs],
            "seeds": self._seeds_json(),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Plan":
        found = {group: from_plain(Configuration, one) for group, one in fields["configurations"].items()}
        seeds = range(fields["seeds"]) if isinstance(fields["seeds"], int) else fields["seeds"]
        return cls([Run(found[group], *numbers) for group, *numbers in fields["runs"]], seeds)

    @contextlib.contextmanager
    def announced(self) -> Iterator[None]:
        """Writes the manifest. A plan that proves wrong takes it back, or its runs would stay pending."""
        path = manifest_path(self.results, self.id)
        is_new = not path.exists()
        if is_new:
            write_manifest(self.results, self.runs, self.id)
        try:
            yield
        except InputError:
            if is_new:
                path.unlink(missing_ok=True)
            raise


def make_plan(configurations: Iterable[Configuration], seeds: Sequence[int]) -> Plan:
    distinct = {configuration.group: configuration for configuration in configurations}
    runs: list[Run] = []
    known = None
    for group, configuration in distinct.items():
        if configuration.has_known_answers:
            from bench.sweeps.batches import cover, known_batches

            known = known_batches(configuration.placement.results) if known is None else known
            runs += cover(configuration, seeds, known[group])
        else:
            runs += [Run(configuration, seed) for seed in seeds]
    return Plan(runs, seeds)

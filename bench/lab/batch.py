"""All the seeds of a run, a chunk at a time. Of a chunk that is over, only its results are kept."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.lab.chunk import Chunk, chunk_size
from bench.lab.experiment import Experiment
from bench.lab.recording import Curves, Recording
from bench.training.optimizer_failure import may_be_a_result
from optimizers.registry import resolve
from optimizers.variables import Snapshot

MOST_CURVES = 100_000  # seeds whose curves are kept, for the quantiles of the history


class Batch:
    def __init__(self, experiment: Experiment, seeds: range) -> None:
        self.seeds = seeds
        # The optimizer's global, class and closure variables, as each seed must find them.
        self._shared = Snapshot({"optimizer": resolve(experiment.optimizer)})
        self._start(experiment)

    def _start(self, experiment: Experiment, size: int | None = None) -> None:
        self.experiment = experiment
        self._size = size or chunk_size(experiment, len(self.seeds))
        self.causes: dict[int, str] = {}  # of each seed whose optimizer raised
        self.state_bytes = 0  # of one seed's optimizer: the most of any seed
        self._columns: list[dict[str, Tensor]] = []
        self._curves: list[Curves] = []
        self.lrs: dict[int, float] = {}
        self._recording = self._begin()

    def _begin(self) -> Recording:
        self._shared.restore()
        first = self.seeds.start + len(self._columns) * self._size
        # A shorter last chunk would be compiled anew; the seeds that fill it up are dropped.
        stop = (
            first + self._size if self.experiment.plan.compiled else min(first + self._size, self.seeds.stop)
        )
        return Recording(Chunk(self.experiment, range(first, stop)))

    def warm_up(self) -> None:
        """Takes a step that is thrown away, so that compiling can be timed apart."""
        try:
            self._begin().chunk.step()
        except Exception as error:
            self._start_unstacked(error)

    def _start_unstacked(self, error: Exception) -> None:
        """Starts again seed by seed, to find on which of them a stacked step raised `error`."""
        if not (self.experiment.plan.stacked and may_be_a_result(error)):
            raise error
        self._start(replace(self.experiment, stacked=False))

    def _part_seeds_that_share(self) -> bool:
        """Starts again, a seed after another, if they change a variable that they share. Says if it did."""
        if not ((self._size > 1 or self.experiment.plan.stacked) and (names := self._shared.changed())):
            return False
        warnings.warn(f"The seeds run one after another, since each changes {names[0]}.", stacklevel=1)
        self._start(replace(self.experiment, stacked=False), size=1)
        return True

    def steps(self) -> Iterator[int | None]:
        """Does the work. After each step of a chunk it yields that step's number if it was evaluated."""
        while True:
            while not self._recording.is_over:
                try:
                    is_evaluated = self._recording.step()
                except Exception as error:
                    self._start_unstacked(error)
                    continue
                is_first_or_last = self._recording.chunk.t == 1 or self._recording.is_over
                if not (is_first_or_last and self._part_seeds_that_share()):
                    yield self._recording.chunk.t if is_evaluated else None
            recording, stepper = self._recording, self._recording.chunk.stepper
            if len(self._columns) * self._size < MOST_CURVES:
                self._curves.append(recording.curves)
            self._columns.append(recording.columns())
            self.lrs = recording.lrs | self.lrs
            self.causes |= stepper.causes
            self.state_bytes = max(self.state_bytes, stepper.state_bytes())
            if len(self._columns) * self._size >= len(self.seeds):
                return
            self._recording = self._begin()

    @property
    def progress(self) -> int:
        """The steps taken, on average over the seeds."""
        done, chunk = len(self._columns) * self._size, self._recording.chunk
        running = max(0, min(self._size, len(self.seeds) - done))
        return (min(done, len(self.seeds)) * self.experiment.steps + running * chunk.t) // len(self.seeds)

    @property
    def can_pause(self) -> bool:
        """Whether all seeds stand at one step before the last, as they do in a batch of one chunk."""
        return self._size >= len(self.seeds) and not self._recording.is_over

    def columns(self) -> dict[str, NDArray[Any]]:
        return {name: self._joined([part[name] for part in self._columns]) for name in self._columns[0]}

    def curves(self) -> Iterator[tuple[str, int, NDArray[Any]]]:
        """Yields a key of the history, a step, and each seed's value there: NaN once it has diverged."""
        chunks = self._curves or [self._recording.curves]  # the latter for a batch that pauses
        recorded = {(key, step) for part in chunks for key in part for step in part[key]}
        gone = torch.full((self._size,), math.nan)
        for key, step in sorted(recorded):
            parts = [part.get(key, {}).get(step, gone) for part in chunks]
            yield key, step, self._joined(parts)[:MOST_CURVES]

    def _joined(self, parts: list[Tensor]) -> NDArray[Any]:
        return np.concatenate([part.numpy() for part in parts])[: len(self.seeds)]

    def state_dict(self) -> dict[str, Any]:
        self._part_seeds_that_share()
        names = ("_size", "_columns", "_curves", "lrs", "causes", "state_bytes")
        kept = {name: getattr(self, name) for name in names}
        return {"kept": kept, "recording": self._recording.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Goes on from `state`, with its seeds stacked or not as they were: the two hold unlike states."""
        vars(self).update(state["kept"])
        if (
            stacked := "optimizers" not in state["recording"]["chunk"]["stepper"]
        ) != self.experiment.plan.stacked:
            self.experiment = replace(self.experiment, stacked=stacked)
        self._recording = self._begin()
        self._recording.load_state_dict(state["recording"])


def simulate(experiment: Experiment, seeds: range) -> dict[str, NDArray[Any]]:
    """Returns each metric for each seed, with no results folder."""
    batch = Batch(experiment, seeds)
    for _ in batch.steps():
        pass
    return batch.columns()

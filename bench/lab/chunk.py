"""Some seeds of an experiment, few enough to stay in the cache from their first step to their last."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from bench.lab.experiment import Experiment
from bench.lab.iterates import ScoredPoints
from bench.lab.noise import keys_of
from bench.lab.steppers import BatchedStepper, SeedBySeedStepper
from bench.measures.measurement import Move, Step, Subject
from bench.measures.measurements import Measurements
from bench.norms import clip_factor
from optimizers.torch_private import compile_specialized

ENTRIES_PER_THREAD = 2**18  # fewer would fit the cache better, but each call costs more than that saves
ENTRIES_ON_GPU = 2**24
DRAWS_AT_ONCE = 32
MOST_SEEDS = 2**17
MOST_KEPT = 2**25  # numbers that the measurements hold
MOST_OPTIMIZERS = 256  # stepped one by one


class Chunk:
    """Every operation treats each row alone, so a seed that diverges takes no other with it."""

    def __init__(self, experiment: Experiment, seeds: range) -> None:
        self.experiment, self.problem, self.seeds = experiment, experiment.problem, seeds
        self.x = x = self.problem.start.repeat(len(seeds), 1)
        rule = experiment.batched_rule
        self.stepper = BatchedStepper(rule, x) if rule else SeedBySeedStepper(experiment, seeds, x)
        self.iterate = ScoredPoints(experiment, seeds, x)
        subject = Subject(
            {"x": x},
            experiment.clip,
            seeds=(len(x),),
            problem=self.problem,
            steps=experiment.steps,
            lower_bound=self.problem.facts.infimum,
        )
        self.measurements = Measurements(experiment.measurement_kinds, subject)
        self._samples, self._gradient = self._draw_samples(), experiment.gradient
        self.t = 0  # steps taken
        self.alive = x.new_ones(len(x), dtype=torch.bool)
        self.taken = x.new_zeros(len(x), dtype=torch.int64)  # by each seed, before it diverged

    def step(self) -> None:
        self.stepper.begin(self.t + 1, self.experiment.lr_factor(self.t))
        self.measurements.before_step(self.t + 1)
        start, sample = self.x.clone() if self.measurements.follow_moves else None, self._minibatch()
        (_compiled_step() if self.experiment.plan.compiled else Chunk.advance)(self, sample)
        self.t += 1
        if start is not None:
            self.measurements.on_move(self.t, Move(self.problem, start, self.x, sample))
        self.measurements.after_step(self.t)

    def advance(self, sample: Tensor) -> None:
        """Takes one step of every seed: gradient, clip, measure, update."""
        x, clip, was_clipped, peak = self.x, self.experiment.clip, None, None
        gradient = self._gradient(x)
        g = self.problem.sampled_gradient(x, sample, gradient)
        true, minibatch, noise = (squared_norms(each) for each in (gradient, g, g - gradient))
        self.alive &= true + minibatch < math.inf
        if clip:
            factor, peak = clip_factor(minibatch, clip), g.abs().amax(dim=1)
            g *= factor[:, None]
            was_clipped = factor < 1
        self.measurements.observe(Step([g], minibatch, was_clipped, true, noise, peak))
        self.iterate.visit(self.taken, x, true)
        self.stepper.step(g, sample, self.alive)
        self.problem.project(x)
        self.taken += self.alive

    def _minibatch(self) -> Tensor:
        size = self.experiment.batch_size
        total = functools.reduce(torch.add, itertools.islice(self._samples, size))
        return total if size == 1 else total / size

    def _draw_samples(self) -> Iterator[Tensor]:
        """Yields the samples from the present step on. A small chunk draws those of many steps at once."""
        count = len(self.seeds)
        together = max(1, ENTRIES_PER_THREAD // (count * self.problem.width))
        for first in itertools.count(self.t * self.experiment.batch_size, DRAWS_AT_ONCE):
            keys = keys_of(self.seeds, range(first, first + DRAWS_AT_ONCE)).to(self.x.device)
            for part in keys.split(2 ** (together.bit_length() - 1)):
                yield from self.problem.sample(part.flatten(end_dim=1)).split(count)

    def value(self, x: Tensor) -> Tensor:
        """Returns f of each row. A seed whose f is not finite has diverged."""
        value = self.problem.value(x)
        self.alive &= value.isfinite()
        return value

    def state_dict(self) -> dict[str, Any]:
        parts = {"stepper": self.stepper.state_dict(), "measurements": self.measurements.state_dict()}
        return parts | {"t": self.t, "tensors": self._tensors()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.t = state["t"]
        for tensor, saved in zip(self._tensors(), state["tensors"], strict=True):
            tensor.copy_(saved)
        self.stepper.load_state_dict(state["stepper"])
        self.measurements.load_state_dict(state["measurements"])

    def _tensors(self) -> list[Tensor]:
        return [self.x, self.alive, self.taken, self.iterate.kept, self.iterate.taken, self.iterate.least]


def squared_norms(rows: Tensor) -> Tensor:
    return (rows * rows).sum(dim=1)


def chunk_size(experiment: Experiment, seeds: int) -> int:
    """Returns the size that splits `seeds` into the fewest chunks that fit, as evenly as one size can."""
    problem = experiment.problem
    entries = ENTRIES_PER_THREAD * torch.get_num_threads() if problem.start.is_cpu else ENTRIES_ON_GPU
    most = max(1, min(entries // problem.width, MOST_SEEDS if experiment.plan.stacked else MOST_OPTIMIZERS))
    kept = sum(kind.entries_kept(experiment.steps, problem.dim) for kind in experiment.measurement_kinds)
    most = max(1, min(most, MOST_KEPT // max(1, kept)))
    return math.ceil(seeds / math.ceil(seeds / most))


@functools.cache
def _compiled_step() -> Callable[[Chunk, Tensor], None]:
    return compile_specialized(Chunk.advance, dynamic=False)

"""Some seeds of an experiment, few enough to stay in the cache from their first step to their last."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

import optimizers
from bench.lab.experiment import Experiment
from bench.lab.iterates import OutputIterate
from bench.lab.noise import keys_of
from bench.lab.steppers import OneByOne, Together
from bench.measures import growth
from bench.measures.norms import clip_factor
from optimizers.compiled import VARIANTS, can_compile

ENTRIES_PER_THREAD = 2**18  # fewer would fit the cache better, but each call costs more than that saves
ENTRIES_ON_GPU = 2**24
DRAWS_AT_ONCE = 32
MOST_SEEDS = 2**17
MOST_OPTIMIZERS = 256  # stepped one by one


class Chunk:
    """Every operation treats each row alone, so a seed that diverges takes no other with it."""

    def __init__(self, experiment: Experiment, seeds: range) -> None:
        self.experiment, self.problem, self.seeds = experiment, experiment.problem, seeds
        self.x = x = self.problem.start.repeat(len(seeds), 1)
        rule = optimizers.batched(experiment.optimizer, **experiment.hyper)
        self.stepper = Together(rule, x) if rule else OneByOne(experiment, seeds, x)
        self.iterate = OutputIterate(experiment, seeds, x)
        self._samples = self._draw_samples()
        self.is_compiled = bool(rule) and experiment.compiled and can_compile(x.device.type)
        self.t = 0  # steps taken
        self.alive = x.new_ones(len(x), dtype=torch.bool)
        self.taken = x.new_zeros(len(x), dtype=torch.int64)  # by each seed, before it diverged
        self.sq_grad_norm = x.new_zeros(len(x))  # at x_t, where the latest step began
        self.least_sq_grad_norm = x.new_full((len(x),), math.inf)
        # Sums over the steps of ‖∇f‖² (from t = 2), ‖g‖², ‖g − ∇f‖², and whether g was clipped.
        self.totals = x.new_zeros(4, len(x), dtype=torch.float64)
        self.sums = growth.SquareSums([x] if experiment.growth else [])
        self.peaks = torch.zeros_like(x)  # max over t of |g_{t,i}|

    def step(self) -> None:
        self.stepper.begin(self.t + 1, self.experiment.lr_factor(self.t))
        (_compiled_step() if self.is_compiled else Chunk._step)(self, self._minibatch())
        self.t += 1
        if self.t == 1:
            self.totals[0] = 0
        if self.t % growth.FOLD_STEPS == 0:
            self.sums.fold()

    def _minibatch(self) -> Tensor:
        size = self.experiment.batch_size
        total = functools.reduce(torch.add, itertools.islice(self._samples, size))
        return total if size == 1 else total / size

    def _draw_samples(self) -> Iterator[Tensor]:
        """From the step that is next when it is first asked. A small chunk draws for many steps at once."""
        count = len(self.seeds)
        together = max(1, ENTRIES_PER_THREAD // (count * self.problem.width))
        for first in itertools.count(self.t * self.experiment.batch_size, DRAWS_AT_ONCE):
            keys = keys_of(self.seeds, range(first, first + DRAWS_AT_ONCE)).to(self.x.device)
            for part in keys.split(2 ** (together.bit_length() - 1)):
                yield from self.problem.sample(part.flatten(end_dim=1)).split(count)

    def _step(self, sample: Tensor) -> None:
        x, clip = self.x, self.experiment.clip
        gradient = self.problem.gradient(x)
        g = self.problem.sampled_gradient(x, sample, gradient)
        true, minibatch, noise = (squared_norms(each) for each in (gradient, g, g - gradient))
        self.sq_grad_norm.copy_(true)
        self.least_sq_grad_norm.clamp_max_(true)
        self.alive &= true + minibatch < math.inf
        self.totals[:3] += torch.stack([true, minibatch, noise])
        if clip:
            factor = clip_factor(minibatch, clip)
            g *= factor[:, None]
            self.totals[3] += factor < 1
        if self.experiment.growth:
            self.sums.add([g])
            self.peaks.clamp_min_(g.abs())
        self.iterate.visit(self.taken, x, true)
        self.stepper.step(g, sample, self.alive)
        self.problem.project(x)
        self.taken += self.alive

    def value(self, x: Tensor) -> Tensor:
        """f of each row. A seed whose f is not finite has diverged."""
        value = self.problem.value(x)
        self.alive &= value.isfinite()
        return value

    def state_dict(self) -> dict[str, Any]:
        return {"t": self.t, "tensors": self._tensors(), "stepper": self.stepper.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.t = state["t"]
        for tensor, saved in zip(self._tensors(), state["tensors"], strict=True):
            tensor.copy_(saved)
        self.stepper.load_state_dict(state["stepper"])

    def _tensors(self) -> list[Tensor]:
        held = [*vars(self).values(), *vars(self.iterate).values(), *self.sums.recent, *self.sums.earlier]
        return [value for value in held if isinstance(value, Tensor)]


def squared_norms(rows: Tensor) -> Tensor:
    return (rows * rows).sum(dim=1)


def chunk_size(experiment: Experiment, seeds: int) -> int:
    """The size that splits `seeds` into the fewest chunks that fit, as evenly as one size can."""
    problem = experiment.problem
    entries = ENTRIES_PER_THREAD * torch.get_num_threads() if problem.start.is_cpu else ENTRIES_ON_GPU
    is_batched = optimizers.batched(experiment.optimizer, **experiment.hyper) is not None
    most = max(1, min(entries // problem.width, MOST_SEEDS if is_batched else MOST_OPTIMIZERS))
    return math.ceil(seeds / math.ceil(seeds / most))


@functools.cache
def _compiled_step() -> Callable[[Chunk, Tensor], None]:
    configured = torch._dynamo.config.patch(recompile_limit=VARIANTS, specialize_float=True)
    return configured(torch.compile(Chunk._step, dynamic=False))

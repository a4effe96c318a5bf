"""∇f itself: from a model that knows it, or from a pass over all of a small training set."""

import math
import pickle
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn

from bench.errors import InputError
from bench.norms import add_gradients, squared_norm
from bench.probes.budget import Budget
from bench.probes.draws import draw_gradient, trainable, untouched
from bench.probes.generators import Generator
from bench.seeding import default_generator
from datamodules.streams import stream
from optimizers.torch_private import BatchNorm

MOST_DECLARED_PROBES = 10_000  # each is a row of the history
USUAL_PASSES, FEWEST_PASSES = 96, 64

# Work is counted in the numbers that a pass keeps for its backward half, so that no clock enters a result.
# A core gets through about half a million in a millisecond.
PASS_WORK = 500_000  # of any pass, however small
FETCH_WORK = 5_000  # of an example that `__getitem__` has to make
WEIGHT_WORK = 1 / 32  # of a weight for each example, in a matrix product
VECTOR_WORK = 4  # of a weight, in a gradient that is gathered, compared and folded
FREE_WORK = 500 * PASS_WORK  # beyond the budget: a small part of the time that a run takes to start
MOST_WORK_AT_ONCE = 2**24

CHECK_EVERY = 32  # probes
TOLERANCE = 1e-3


class ExactGradient(Protocol):
    def probes(self, budget: Budget) -> int:
        """Returns how many exact gradients the budget buys, or 0 if draws serve better."""

    def __call__(self, count: int) -> list[Tensor] | None:
        """Returns ∇f at the present weights for the probe after `count` others, or None if it cannot."""


def numbers_kept(module: nn.Module, run_pass: Callable[[], object]) -> int:
    """Returns how many numbers a pass keeps for its backward half, besides the weights."""
    weights, kept = {x.untyped_storage().data_ptr() for x in module.parameters()}, []

    def count(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() not in weights:
            kept.append(tensor.numel())
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
        run_pass()
    return sum(kept)


def has_true_gradient(model: nn.Module) -> bool:
    return callable(getattr(model, "true_gradient", None))


@dataclass(frozen=True)
class DeclaredGradient:
    """What the model's own method `true_gradient` returns. It is taken to be cheap."""

    model: Any
    weights: Sequence[Tensor]
    generators: Callable[[], Sequence[Generator]]

    def probes(self, budget: Budget) -> int:
        if budget.strata or budget.error:
            return budget.cap
        return min(budget.steps, MOST_DECLARED_PROBES)

    def __call__(self, count: int) -> list[Tensor] | None:
        with untouched(self.model, self.generators()), torch.enable_grad():
            given = self.model.true_gradient()
        named = dict(self.model.named_parameters())
        parts = [given] if isinstance(given, Tensor) else given
        if isinstance(parts, list | tuple) and len(parts) == len(named):
            parts = dict(zip(named, parts, strict=True))
        names, gradient = {x: name for name, x in named.items()}, []
        for x in trainable(self.weights):
            part = parts.get(names[x]) if isinstance(parts, Mapping) else None
            if not isinstance(part, Tensor) or part.shape != x.shape:
                raise InputError(
                    f"{type(self.model).__name__}.true_gradient gave no tensor of shape {tuple(x.shape)} for "
                    f"'{names[x]}'. Return one for each parameter, as a list in their order or by name."
                )
            gradient.append(part.detach().to(x.device, copy=True))
        return gradient if squared_norm(gradient).isfinite() else None


@dataclass
class FullPass:
    """The gradient of the mean loss over all examples. Each rank takes all of its own.

    That is ∇f only if the loss draws no random number, and is a plain mean over its examples. Every pass
    checks both.
    """

    module: LightningModule
    weights: Sequence[Tensor]
    generators: Callable[[], Sequence[Generator]]
    loss_of: Callable[[np.ndarray], Tensor | None]  # the training loss of these examples
    examples: int
    batch_size: int  # of one pass in training
    is_in_memory: bool  # whether examples are rows of tensors

    def probes(self, budget: Budget) -> int:
        wanted = budget.cap if budget.strata or budget.error else max(budget.minibatches, USUAL_PASSES)
        enough = min(budget.minibatches / 2, FEWEST_PASSES)
        is_coupled = any(
            (isinstance(part, BatchNorm) and part.training) or getattr(part, "batch_norm", None) is True
            for part in self.module.modules()
        )
        if is_coupled or self._affordable(budget, self._least_work) < enough:
            return 0
        affordable = self._affordable(budget, self._work)
        return min(wanted, affordable) if affordable >= enough else 0

    def __call__(self, count: int) -> list[Tensor] | None:
        whole = self._gradient(self._pieces(self._at_once))
        return whole if squared_norm(whole).isfinite() and self._is_plain_mean(whole, count) else None

    def losses(self, *_: Any) -> Iterator[Tensor]:
        """Yields f in parts that add up, as `Losses` does for a minibatch."""
        own = self.generators()
        for rows in self._pieces(self._at_once):
            with untouched(self.module, own):
                (loss,) = self._losses(rows, len(rows) / self.examples, own)
            yield loss

    def _affordable(self, budget: Budget, work: float) -> int:
        """Returns how many full passes the budget buys, at this work for each example."""
        minibatches = budget.cap if budget.error else budget.minibatches
        allowed = minibatches * (PASS_WORK + self.batch_size * work) + FREE_WORK
        return int(allowed / (PASS_WORK + self.examples * work))

    @property
    def _least_work(self) -> float:
        return WEIGHT_WORK * sum(x.numel() for x in self.weights) + FETCH_WORK * (not self.is_in_memory)

    @cached_property
    def _work(self) -> float:
        """The work for each example, from what one batch keeps for its backward pass."""
        kept = numbers_kept(self.module, lambda: self._gradient([np.arange(self.batch_size)]))
        work = self._least_work + kept / self.batch_size
        return float(self.module.trainer.strategy.broadcast(work))  # ranks must make the same passes

    @property
    def _at_once(self) -> int:
        return max(self.batch_size, int(MOST_WORK_AT_ONCE / self._work))

    def _pieces(self, size: int) -> list[np.ndarray]:
        return np.array_split(np.arange(self.examples), math.ceil(self.examples / size))

    def _is_plain_mean(self, whole: list[Tensor], count: int) -> bool:
        """Whether splitting changes nothing, of two batches and, now and then, of all examples."""
        rng = stream(0, "plain mean", count)
        pair = rng.choice(self.examples, min(self.examples, 2 * self.batch_size), replace=False)
        batches = [rows for rows in (pair[: self.batch_size], pair[self.batch_size :]) if len(rows)]
        together = self._gradient([pair])
        allowed = TOLERANCE**2 * torch.maximum(squared_norm(together), squared_norm(whole))

        def agrees(gradient: list[Tensor], pieces: list[np.ndarray]) -> bool:
            gaps = [a.sub_(b) for a, b in zip(self._gradient(pieces), gradient, strict=True)]
            return bool(squared_norm(gaps) <= allowed)

        halves = self._pieces(math.ceil(min(self._at_once, self.examples) / 2))
        return agrees(together, batches) and (count % CHECK_EVERY > 0 or agrees(whole, halves))

    def _gradient(self, pieces: list[np.ndarray]) -> list[Tensor]:
        """Returns the mean gradient over these examples. Each piece finds the module's state as it is now."""
        own, weights, count = self.generators(), trainable(self.weights), sum(map(len, pieces))
        total: list[Tensor] = []
        for rows in pieces:
            losses = partial(self._losses, rows, len(rows) / count, own)
            total = add_gradients(total, draw_gradient(self.module, weights, losses, stream(0, "pass"), own))
        return total

    def _losses(self, rows: np.ndarray, share: float, own: Sequence[Generator], *_: Any) -> Iterator[Tensor]:
        """Yields the rows' share of the loss. A fault gives NaN, which reaches all ranks in the gradient."""
        x = trainable(self.weights)[0]
        before = _random_state(own, x.device)
        try:
            with torch.autocast(x.device.type, enabled=False):
                loss = self.loss_of(rows)
        except Exception:  # a loss need not take batches of other sizes
            loss = None
        yield math.nan * x.sum() if loss is None or _random_state(own, x.device) != before else share * loss


def _random_state(own: Sequence[Generator], device: torch.device) -> bytes:
    """Returns what changes if any generator is drawn from."""
    states: list[Any] = [hash(random.getstate()), np.random.get_state()]
    for generator in (torch.default_generator, default_generator(device), *own):
        if isinstance(generator, torch.Generator):
            states.append(generator.get_state().numpy().tobytes())
        else:
            states.append(generator)
    return pickle.dumps(states)

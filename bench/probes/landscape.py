"""A model's loss, gradient and Hessian near its present weights, in full precision and with no trace."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor

from bench.probes.backends import full_precision, has_own_backward, prefers_differences, twice_differentiable
from bench.probes.draws import Losses, average_over_ranks, seed_draw, trainable, untouched
from bench.probes.estimate import Key
from bench.probes.exact import FREE_WORK, PASS_WORK, VECTOR_WORK, ExactGradient, FullPass, numbers_kept
from bench.probes.generators import Generator
from bench.probes.vectors import Product, difference_step, flat, norm
from datamodules.streams import stream
from optimizers.torch_private import foreach_copy_


@dataclass
class Landscape:
    """Vectors are flat, over the weights that train. All ranks must make the same calls.

    Each method takes the minibatches to average over, or None for f itself, which needs `exact`.
    """

    module: LightningModule
    stepped: Sequence[Tensor]
    losses: Losses
    generators: Callable[[], Sequence[Generator]]
    seed: int
    exact: ExactGradient | None = None
    context: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext  # of every pass
    has_double_backward: bool = True  # until a product shows otherwise

    @property
    def weights(self) -> list[Tensor]:
        return trainable(self.stepped)

    @property
    def draws_in_full_precision(self) -> bool:
        """Whether a probe's draws are as accurate as `gradient`. On a GPU they may have used TF32."""
        return self.stepped[0].is_cpu and self.module.trainer.precision in ("32-true", "64-true")

    @property
    def has_all_examples(self) -> bool:
        """Whether f itself comes from a pass over the data. A declared gradient brings no loss."""
        return isinstance(self.exact, FullPass)

    def free_draws(self) -> int:
        """Returns how many minibatches' gradients are so little work that they need no budget."""
        trainer = self.module.trainer
        kept = trainer.world_size * numbers_kept(self.module, lambda: self.gradient([("work",)]))
        work = PASS_WORK + kept + VECTOR_WORK * sum(x.numel() for x in self.weights)
        return trainer.strategy.broadcast(FREE_WORK // work)

    def point(self) -> Tensor:
        return flat(self.weights)

    @contextlib.contextmanager
    def returning(self) -> Iterator[Tensor]:
        """Yields the present point, and goes back to it after the block."""
        origin = self.point()
        try:
            yield origin
        finally:
            self.move_to(origin)

    def move_to(self, point: Tensor) -> None:
        foreach_copy_([x.data for x in self.weights], self._shaped(point))  # autograd must not see a change
        torch.clear_autocast_cache()

    def with_frozen(self, vector: Tensor) -> Tensor:
        """Returns a vector with zeros for the frozen weights, so that its layout outlasts an unfreezing."""
        parts = dict(zip(self.weights, self._shaped(vector), strict=True))
        return flat([parts[x] if x in parts else torch.zeros_like(x) for x in self.stepped])

    def true_gradient(self, count: int = 0) -> Tensor | None:
        """Returns ∇f, or None if it is not to be had here. `count` is as for `ExactGradient`."""
        with full_precision(self.stepped[0].device):
            found = self.exact(count) if self.exact else None
        return None if found is None else flat(found)

    def value(self, keys: Sequence[Key] | None) -> float:
        return float(self._mean(lambda loss, total: total.add_(loss.detach()), 1, keys))

    def gradient(self, keys: Sequence[Key] | None) -> Tensor:
        if keys is None and not self.has_all_examples:
            found = self.true_gradient()
            return self.point().fill_(math.nan) if found is None else found
        return self._mean(self._add_gradient, sum(x.numel() for x in self.weights), keys)

    def hessian(self, keys: Sequence[Key] | None, origin: Tensor, is_central: bool = True) -> Product:
        """Returns products with the Hessian at `origin`, which is the present point.

        They come from a double backward pass, or else from differences of gradients, which are half the work
        if they are one-sided.
        """
        is_declared = keys is None and not self.has_all_examples
        length = difference_step(norm(origin), origin.dtype)
        at_origin: list[Tensor] = []

        def gradient_along(direction: Tensor, distance: float) -> Tensor:
            self.move_to(origin.add(direction, alpha=distance))
            try:
                return self.gradient(keys)
            finally:
                self.move_to(origin)

        def product(direction: Tensor) -> Tensor:
            if self.has_double_backward and not (is_declared or prefers_differences(self.module)):
                with twice_differentiable(self.module):
                    found = self._mean(partial(self._add_product, direction), len(origin) + 1, keys)
                if not found[-1]:
                    return found[:-1]
                self.has_double_backward = False
            if is_central:
                ahead = gradient_along(direction, length)
                return ahead.sub_(gradient_along(direction, -length)).div_(2 * length)
            if not at_origin:
                at_origin.append(self.gradient(keys))
            return gradient_along(direction, length).sub_(at_origin[0]).div_(length)

        return product

    def _mean(self, add: Callable[[Tensor, Tensor], Any], size: int, keys: Sequence[Key] | None) -> Tensor:
        """Returns the mean over minibatches and ranks of what `add` adds to a total for each loss."""
        total, own = self.stepped[0].new_zeros(size), self.generators()
        losses = self.exact.losses if keys is None and isinstance(self.exact, FullPass) else self.losses
        for key in keys or [("pass",)]:
            rng = stream(self.seed, *key)
            with untouched(self.module, own), self.context(), full_precision(total.device):
                seed_draw(self.module, rng, own)
                with torch.enable_grad():
                    for loss in losses(self.module, rng):
                        add(loss, total)
        average_over_ranks([total], self.module.trainer.world_size)
        return total.div_(len(keys)) if keys else total

    def _add_gradient(self, loss: Tensor, total: Tensor) -> None:
        found = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        for part, more in zip(self._shaped(total), found, strict=True):
            part.add_(more.to_dense())

    def _add_product(self, direction: Tensor, loss: Tensor, total: Tensor) -> None:
        """Adds a Hessian's product. The last entry marks a loss that has none, for all ranks to see."""
        if total[-1] or has_own_backward(loss):
            total[-1] = 1
            return
        try:
            gradient = torch.autograd.grad(loss, self.weights, create_graph=True, materialize_grads=True)
            pairs = zip(gradient, self._shaped(direction), strict=True)
            slope = torch.stack([(part * along).sum() for part, along in pairs]).sum()
            if slope.requires_grad:  # else the loss is linear
                self._add_gradient(slope, total[:-1])
        except RuntimeError:  # which is how torch says that a derivative is not implemented
            total[-1] = 1

    def _shaped(self, vector: Tensor) -> list[Tensor]:
        parts = vector.split([x.numel() for x in self.weights])
        return [part.view(x.shape) for part, x in zip(parts, self.weights, strict=True)]

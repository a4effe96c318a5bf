"""Independent minibatch gradients at the present weights, which leave no trace in the run."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from lightning import LightningModule, Trainer
from torch import Tensor, nn

from bench.norms import add_gradients, squared_norm
from bench.probes.generators import Generator, forked, seed_all
from bench.probes.own_state import own_objects, own_scopes
from bench.seeding import forked_globals
from datamodules.streams import stream
from optimizers.torch_private import foreach_div_

# Draws a minibatch with the generator, which is the same on all ranks, and yields this rank's loss on it,
# in parts that add up. Gradients are averaged over the ranks.
Losses = Callable[[LightningModule, np.random.Generator], Iterable[Tensor]]
LEAST_LOSS_SCALE = 2**-16  # a gradient that overflows even at this scale is not finite


def draw_gradient(
    module: LightningModule,
    parameters: Sequence[Tensor],
    losses: Losses,
    rng: np.random.Generator,
    own: Sequence[Generator],
) -> list[Tensor]:
    """Returns one minibatch's gradient. `own` are the generators that the module and its data hold.

    In fp16 the loss is scaled as in training. An overflow repeats the same draw at a smaller scale.
    """
    scaler = getattr(module.trainer.precision_plugin, "scaler", None)
    scale, start = scaler.get_scale() if scaler else 1.0, rng.bit_generator.state
    while True:
        rng.bit_generator.state = start
        with untouched(module, own), torch.enable_grad():
            seed_draw(module, rng, own)
            gradient = _scaled_gradient(module, parameters, losses, rng, scale)
        average_over_ranks(gradient, module.trainer.world_size)
        if not scaler:
            return gradient
        foreach_div_(gradient, scale)
        if scale < LEAST_LOSS_SCALE or squared_norm(gradient).isfinite():
            return gradient
        scale /= 16


def _scaled_gradient(
    module: LightningModule,
    parameters: Sequence[Tensor],
    losses: Losses,
    rng: np.random.Generator,
    scale: float,
) -> list[Tensor]:
    trainer = module.trainer
    total: list[Tensor] = []
    parts: Iterator[Tensor] | None = None
    while True:
        with trainer.precision_plugin.forward_context():  # the forward pass alone, as in training
            parts = parts or iter(losses(module, rng))
            loss = next(parts, None)
        if loss is None:
            return total or [torch.zeros_like(x) for x in parameters]
        found = torch.autograd.grad(loss * scale, parameters, materialize_grads=True)
        total = add_gradients(
            total, [part.to_dense().clone() for part in found]
        )  # autograd may alias or broadcast


def seed_draw(module: LightningModule, rng: np.random.Generator, own: Sequence[Generator]) -> None:
    """Seeds dropout and the like for a draw, differently on each rank."""
    seed_all(of_this_rank(rng, module.trainer), module.device, own)


def of_this_rank(shared: np.random.Generator, trainer: Trainer) -> np.random.Generator:
    return stream(int(shared.integers(2**63)), "rank", trainer.global_rank)


def average_over_ranks(gradient: list[Tensor], ranks: int) -> None:
    if ranks > 1:
        flat = torch.cat([part.reshape(-1) for part in gradient])
        dist.all_reduce(flat)
        for part, summed in zip(gradient, flat.split([part.numel() for part in gradient]), strict=True):
            part.copy_(summed.view(part.shape) / ranks)


@contextlib.contextmanager
def untouched(module: nn.Module, own: Sequence[Generator] = ()) -> Iterator[None]:
    """Has the module work on copies of its buffers, carried state and metrics, and log nothing.

    The global generators and its `own` are put back afterwards.
    """
    before = [(vars(part), dict(vars(part))) for part in (*module.modules(), *own_objects(module))]
    frozen = {x: x.detach().clone() for x in module.parameters() if not x.requires_grad}  # an average, say
    for attributes, _ in before:
        attributes.update({name: _copy(value) for name, value in attributes.items()})
    variables = [(scope, scope.values()) for scope in own_scopes(module)]
    for scope, values in variables:
        scope.assign({name: _copy(value) for name, value in values.items()})
    vars(module).update(log=_ignore, log_dict=_ignore)
    try:
        with forked_globals(next(module.parameters()).device), forked(own):
            yield
    finally:
        for attributes, saved in before:
            attributes.clear()
            attributes.update(saved)
        for scope, values in variables:
            scope.assign(values)
        for x, entries in frozen.items():
            x.data.copy_(entries)


def _copy(value: Any) -> Any:
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return value.clone()
    if type(value) in (dict, defaultdict):  # among them the module's buffers
        value = value.copy()
        value.update({key: _copy(item) for key, item in value.items()})
    return value.copy() if type(value) in (list, deque) else value


def _ignore(*_arguments: Any, **_options: Any) -> None:
    pass


def trainable(weights: Iterable[Tensor]) -> list[Tensor]:
    return [x for x in weights if x.requires_grad]

"""Independent minibatch gradients at the present weights, which leave no trace in the run."""

import contextlib
import inspect
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils import data

from bench.measures.norms import squared_norm, unbiased_squared_norm
from bench.seeding import forked_globals, seed_globals
from datamodules.streams import stream

# Draws a minibatch with the generator, which is the same on all ranks, and yields this rank's loss on it,
# in parts that add up. Gradients are averaged over the ranks.
Losses = Callable[[LightningModule, np.random.Generator], Iterable[Tensor]]
Drawer = Callable[[list[Tensor], np.random.Generator], list[Tensor]]  # parameters to a minibatch's gradient
UNIFORM_SAMPLERS = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


def probe(gradients: Iterable[list[Tensor]]) -> tuple[float, float]:
    """U and σ² from the gradients of independent minibatches."""
    total: list[Tensor] = []
    squares = []
    for gradient in gradients:
        squares.append(squared_norm(gradient))
        total = _add(total, gradient)
    estimate, noise = unbiased_squared_norm(squared_norm(total), torch.stack(squares).sum(), len(squares))
    return float(estimate), float(noise)


def draw(
    module: LightningModule, parameters: Sequence[Tensor], losses: Losses, rng: np.random.Generator
) -> list[Tensor]:
    """One minibatch's gradient.

    In fp16 the loss is scaled as in training. An overflow repeats the same draw at a smaller scale.
    """
    scaler = getattr(module.trainer.precision_plugin, "scaler", None)
    scale, start = scaler.get_scale() if scaler else 1.0, rng.bit_generator.state
    while True:
        rng.bit_generator.state = start
        with untouched(module), torch.enable_grad():
            gradient = _scaled_gradient(module, parameters, losses, rng, scale)
        _average_over_ranks(gradient, module.trainer.world_size)
        if not scaler:
            return gradient
        torch._foreach_div_(gradient, scale)
        if scale < 2**-16 or squared_norm(gradient).isfinite():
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
    seed_draw(module, rng)
    total: list[Tensor] = []
    parts: Iterator[Tensor] | None = None
    while True:
        with trainer.precision_plugin.forward_context():  # the forward pass alone, as in training
            parts = parts or iter(losses(module, rng))
            loss = next(parts, None)
        if loss is None:
            return total or [torch.zeros_like(x) for x in parameters]
        found = torch.autograd.grad(loss * scale, parameters, materialize_grads=True)
        total = _add(total, [part.to_dense().clone() for part in found])  # autograd may alias or broadcast


def seed_draw(module: LightningModule, rng: np.random.Generator) -> None:
    seed_globals(_of_this_rank(rng, module.trainer), module.device)


def _of_this_rank(shared: np.random.Generator, trainer: Trainer) -> np.random.Generator:
    return stream(int(shared.integers(2**63)), "rank", trainer.global_rank)


def _add(total: list[Tensor], more: list[Tensor]) -> list[Tensor]:
    if total:
        torch._foreach_add_(total, more)
    return total or more


def _average_over_ranks(gradient: list[Tensor], ranks: int) -> None:
    if ranks > 1:
        flat = torch.cat([part.reshape(-1) for part in gradient])
        dist.all_reduce(flat)
        for part, summed in zip(gradient, flat.split([part.numel() for part in gradient]), strict=True):
            part.copy_(summed.view(part.shape) / ranks)


@contextlib.contextmanager
def untouched(module: nn.Module) -> Iterator[None]:
    """Inside, the module works on copies of its buffers, carried state and metrics, and logs nothing."""
    before = [(vars(part), dict(vars(part))) for part in module.modules()]
    for attributes, _ in before:
        attributes.update({name: _copy(value) for name, value in attributes.items()})
    vars(module).update(log=_ignore, log_dict=_ignore)
    try:
        with forked_globals(next(module.parameters()).device):
            yield
    finally:
        for attributes, saved in before:
            attributes.clear()
            attributes.update(saved)


def _copy(value: Any) -> Any:
    if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
        return value.clone()
    if type(value) in (dict, defaultdict):  # among them the module's buffers
        value = value.copy()
        value.update({key: _copy(item) for key, item in value.items()})
    return value.copy() if type(value) in (list, deque) else value


def _ignore(*_arguments: Any, **_options: Any) -> None:
    pass


def training_step_losses(trainer: Trainer) -> Losses:
    """The module's own `training_step`, on batches drawn from its `DataLoader`'s examples."""
    loader: Any = trainer.train_dataloader
    examples = _examples(loader)
    if examples is None or not trainer.lightning_module.automatic_optimization:
        raise ValueError(
            "GradientNorm draws its own minibatches only under automatic optimization, from one DataLoader "
            "with a batch_size and uniform sampling. Pass losses=, or strata=0 for the minibatch norm alone."
        )
    size = min(loader.batch_size, len(examples))

    def losses(module: LightningModule, rng: np.random.Generator) -> Iterator[Tensor]:
        own, parts = _of_this_rank(rng, trainer), trainer.accumulate_grad_batches
        for _ in range(parts):
            chosen = own.choice(len(examples), size, replace=False).tolist()
            batch = loader.collate_fn([loader.dataset[examples[index]] for index in chosen])
            batch = module._on_before_batch_transfer(trainer.precision_plugin.convert_input(batch))
            batch = trainer.strategy.batch_to_device(batch)
            arguments = (batch, 0)[: len(inspect.signature(module.training_step).parameters)]
            output: Any = module.training_step(*arguments)
            if output is not None:  # Lightning's way to skip a batch
                yield (output if isinstance(output, Tensor) else output["loss"]) / parts

    return losses


def _examples(loader: Any) -> Sequence[int] | None:
    """The indices that `loader` samples uniformly."""
    if not isinstance(loader, data.DataLoader) or not loader.batch_size:
        return None
    if isinstance(loader.sampler, data.SubsetRandomSampler):
        return loader.sampler.indices
    return range(len(loader.dataset)) if type(loader.sampler) in UNIFORM_SAMPLERS else None  # type: ignore[arg-type]

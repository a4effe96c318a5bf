"""Minibatches for probes, drawn from the `DataLoader` of someone else's `Trainer`."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from lightning import LightningModule, Trainer
from torch import Tensor
from torch.utils import data

from bench.lightning_private import before_batch_transfer
from bench.probes.draws import Losses, of_this_rank

UNIFORM_SAMPLERS = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


def training_step_losses(trainer: Trainer) -> Losses:
    """Returns losses from the module's own `training_step`, on batches of its `DataLoader`'s examples."""
    loader: Any = trainer.train_dataloader
    examples = _examples(loader)
    if examples is None or not trainer.lightning_module.automatic_optimization:
        raise ValueError(
            "GradientNorm draws its own minibatches only under automatic optimization, from one DataLoader "
            "with a batch_size and uniform sampling. Pass losses=, or strata=0 for the minibatch norm alone."
        )
    size = min(loader.batch_size, len(examples))

    def losses(module: LightningModule, rng: np.random.Generator) -> Iterator[Tensor]:
        own, parts = of_this_rank(rng, trainer), trainer.accumulate_grad_batches
        for _ in range(parts):
            chosen = own.choice(len(examples), size, replace=False).tolist()
            batch = loader.collate_fn([loader.dataset[examples[index]] for index in chosen])
            batch = before_batch_transfer(module, trainer.precision_plugin.convert_input(batch))
            batch = trainer.strategy.batch_to_device(batch)
            arguments = (batch, 0)[: len(inspect.signature(module.training_step).parameters)]
            output: Any = module.training_step(*arguments)
            if output is not None:  # Lightning's way to skip a batch
                yield (output if isinstance(output, Tensor) else output["loss"]) / parts

    return losses


def _examples(loader: Any) -> Sequence[int] | None:
    """Returns the indices that `loader` samples uniformly."""
    if not isinstance(loader, data.DataLoader) or not loader.batch_size:
        return None
    if isinstance(loader.sampler, data.SubsetRandomSampler):
        return loader.sampler.indices
    return range(len(loader.dataset)) if type(loader.sampler) in UNIFORM_SAMPLERS else None  # type: ignore[arg-type]

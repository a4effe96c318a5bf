"""Minibatches for probes, drawn from the `DataLoader` of someone else's `Trainer`."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from lightning import LightningModule, Trainer
from torch import Tensor
from torch.utils import data

from bench.lightning_private import before_batch_transfer
from bench.probes.draws import of_this_rank
from datamodules.datasets import columns

UNIFORM_SAMPLERS = (data.SequentialSampler, data.RandomSampler, data.DistributedSampler)


class LoaderLosses:
    """Losses from the module's own `training_step`, on batches of its `DataLoader`'s examples."""

    def __init__(self, trainer: Trainer) -> None:
        loader: Any = trainer.train_dataloader
        examples = _examples(loader)
        if examples is None or not trainer.lightning_module.automatic_optimization:
            raise ValueError(
                "GradientNorm draws its own minibatches only under automatic optimization, from one "
                "DataLoader with a batch_size and uniform sampling. Pass losses=, or strata=0 for the "
                "minibatch norm alone."
            )
        is_in_order = not getattr(
            loader.sampler, "shuffle", not isinstance(loader.sampler, data.SequentialSampler)
        )
        if is_in_order and trainer.num_training_batches < len(loader):  # as with `overfit_batches`
            examples = examples[: int(trainer.num_training_batches) * loader.batch_size * trainer.world_size]
        self._trainer, self._loader, self.examples = trainer, loader, examples
        self.batch_size = min(loader.batch_size, len(examples))
        self.columns = columns(loader.dataset) if loader.collate_fn is data.default_collate else ()

    def __call__(self, module: LightningModule, rng: np.random.Generator) -> Iterator[Tensor]:
        own, parts = of_this_rank(rng, self._trainer), self._trainer.accumulate_grad_batches
        for _ in range(parts):
            loss = self.loss_of(own.choice(len(self.examples), self.batch_size, replace=False))
            if loss is not None:
                yield loss / parts

    def loss_of(self, rows: np.ndarray) -> Tensor | None:
        """Returns the loss of these of the examples, or None, which is Lightning's way to skip a batch."""
        trainer, module = self._trainer, self._trainer.lightning_module
        indices = [self.examples[row] for row in rows.tolist()]
        batch = [column[torch.as_tensor(indices)] for column in self.columns]
        batch = batch or self._loader.collate_fn([self._loader.dataset[index] for index in indices])
        batch = before_batch_transfer(module, trainer.precision_plugin.convert_input(batch))
        batch = trainer.strategy.batch_to_device(batch)
        arguments = (batch, 0)[: len(inspect.signature(module.training_step).parameters)]
        output: Any = module.training_step(*arguments)
        return output if output is None or isinstance(output, Tensor) else output["loss"]


def _examples(loader: Any) -> Sequence[int] | None:
    """Returns the indices that `loader` samples uniformly."""
    if not isinstance(loader, data.DataLoader) or not loader.batch_size:
        return None
    if isinstance(loader.sampler, data.SubsetRandomSampler):
        return loader.sampler.indices
    return range(len(loader.dataset)) if type(loader.sampler) in UNIFORM_SAMPLERS else None  # type: ignore[arg-type]

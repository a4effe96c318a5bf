"""Predicting the next byte or token with a GPT."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bench.config.run_config import RunConfig
from bench.errors import InputError
from bench.kernels.capped_loss import CappedLoss
from bench.kernels.dense import use_dense_kernels
from bench.kernels.switch import HasKernel
from bench.tasks.task import Carry, Task, dataset_of, ready
from bench.tasks.transformer import GPT
from datamodules.stepped import SteppedData
from datamodules.windows import WindowBatch, WindowData

LOGIT_CAP = 15
DATA_SETTINGS = ("context", "validation_tokens", "in_order")


class CappedCrossEntropy(nn.Module, HasKernel):
    """The mean cross-entropy of logits that are first bent to stay within ±`LOGIT_CAP`."""

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = logits.flatten(0, 1).to(torch.promote_types(logits.dtype, torch.float32))
        if self.takes_kernel(logits):
            return CappedLoss.apply(logits, targets.flatten(), LOGIT_CAP)
        capped = logits * torch.addcmul(logits.new_ones(()), logits, logits, value=LOGIT_CAP**-2).rsqrt()
        return cross_entropy(capped, targets.flatten())


class NextToken(Task):
    traceable = repeatable = True
    lower_bound = 0.0

    def __init__(self, **model: Any) -> None:
        super().__init__()
        self.model, self.cross_entropy = GPT(**model), CappedCrossEntropy()

    @classmethod
    def create(cls, config: RunConfig, folder: Path | None, seed: int) -> tuple[Self, SteppedData[Any]]:
        model = dict(config.task.settings)
        of_data = {name: model.pop(name) for name in DATA_SETTINGS} | {"vocabulary": model["vocabulary"]}
        data = ready(WindowData(dataset_of(config), folder, config.batch_size, seed, **of_data))
        reads_in_order = of_data["in_order"] and not config.independent_batches
        if reads_in_order and (config.steps or 0) > data.steps_per_epoch:
            raise InputError(
                f"The training tokens of {folder or 'Penn Treebank'} last for {data.steps_per_epoch:,} of "
                f"the {config.steps:,} steps. Add shards, or repeat them with epochs= or task.in_order=false."
            )
        return cls(**model), data

    def use_kernels(self, accelerator: str) -> list[str]:
        return use_dense_kernels(self, accelerator)

    def compilable_parts(self) -> list[nn.Module]:
        return [*self.model.blocks, self.cross_entropy]

    def loss(self, batch: WindowBatch) -> Tensor:
        return self.cross_entropy(self.model(batch.inputs), batch.targets)

    def score_sums(self, batch: WindowBatch, carry: Carry) -> tuple[dict[str, Tensor], Carry]:
        count = batch.targets.numel()
        return {"count": torch.tensor(count), "loss": self.loss(batch).double() * count}, ()

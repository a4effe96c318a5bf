"""Word-level language modelling with the LSTM."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from bench.config.run_config import RunConfig
from bench.kernels.softmax import decoder_loss, token_losses
from bench.tasks.lstm import LSTM
from bench.tasks.task import Carry, Loss, Task, ready
from datamodules.stepped import SteppedData
from datamodules.text import PADDING, TextBatch, TextData


class LanguageModel(Task):
    traceable = True
    one_pass_softmax = False
    lower_bound = 0.0

    def __init__(
        self, vocabulary: int, activation_penalty: float, temporal_penalty: float, **model: Any
    ) -> None:
        super().__init__()
        self.activation_penalty, self.temporal_penalty = activation_penalty, temporal_penalty
        self.model = LSTM(vocabulary, **model)

    @classmethod
    def create(cls, config: RunConfig, folder: Path | None, seed: int) -> tuple[Self, SteppedData[Any]]:
        settings = dict(config.task.settings)
        data = TextData(folder, config.batch_size, seed, settings.pop("length"))
        ready(data)
        return cls(data.vocabulary_size, **settings), data

    def use_kernels(self, accelerator: str) -> list[str]:
        self.one_pass_softmax, self.model.is_padded = accelerator == "cpu", accelerator == "cuda"
        return ["one_pass_softmax" if self.one_pass_softmax else "padded_lstm"]

    def training_loss(self, batch: TextBatch, carry: Carry, shared: torch.Generator) -> Loss:
        carry = () if batch.fresh else carry
        if batch.context is not None:
            with torch.no_grad():
                carry = self.model(batch.context, carry, shared).carry
        hidden = self.model(batch.inputs, carry, shared)
        outputs, targets = hidden.dropped.flatten(0, 1), batch.targets.flatten()
        objective = loss = decoder_loss(self.model.decoder, outputs, targets, self.one_pass_softmax)
        if self.activation_penalty:
            objective = objective + self.activation_penalty * hidden.dropped.float().square().mean()
        if self.temporal_penalty and hidden.raw.shape[1] > 1:
            objective = objective + self.temporal_penalty * hidden.raw.float().diff(dim=1).square().mean()
        return Loss(objective, loss.detach(), hidden.carry)

    def score_sums(self, batch: TextBatch, carry: Carry) -> tuple[dict[str, Tensor], Carry]:
        hidden = self.model(batch.inputs, () if batch.fresh else carry)
        outputs, targets = hidden.dropped.flatten(0, 1), batch.targets.flatten()
        losses = token_losses(self.model.decoder, outputs, targets.clamp(min=0), self.one_pass_softmax)
        counted = targets != PADDING
        return {"count": counted.sum(), "loss": losses.double().where(counted, 0).sum()}, hidden.carry

    def final_scores(self, means: dict[str, float]) -> dict[str, float]:
        with np.errstate(over="ignore"):
            return means | {"perplexity": float(np.exp(means["loss"]))}

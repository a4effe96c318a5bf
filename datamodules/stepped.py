"""The base of every data module: a batch is a pure function of the seed and its index."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Generic, Literal, Self, TypeVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from datamodules.errors import DataError
from datamodules.loaders import EvaluationLoader, TrainingLoader

Batch = TypeVar("Batch")
Split = Literal["val", "test"]


class SteppedData(LightningDataModule, ABC, Generic[Batch]):
    """Resuming needs no loader state, and ranks and accumulation steps take rows of one global batch."""

    def __init__(self, batch_size: int, seed: int) -> None:
        super().__init__()
        if batch_size < 1:
            raise DataError(f"batch_size is {batch_size}; make it 1 or more")
        self.batch_size = batch_size
        self.seed = seed
        self.device = torch.device("cpu")
        self.tensors: dict[str, torch.Tensor] = {}
        self._ready = False

    def setup(self, stage: str | None = None) -> None:
        if not self._ready:
            self.tensors = self._load()
            self.to(self.device)
            self._ready = True

    def to(self, device: torch.device | str) -> Self:
        """Hold the data on `device`, and make batches there."""
        self.device = torch.device(device)
        self.tensors = {name: tensor.to(device) for name, tensor in self.tensors.items()}
        return self

    @abstractmethod
    def _load(self) -> dict[str, torch.Tensor]:
        """The tensors to hold on the device. Raises `DataError` if the data cannot fill one batch."""

    @property
    @abstractmethod
    def steps_per_epoch(self) -> int:
        """The number of full batches in the training data."""

    @abstractmethod
    def batch(self, index: int, rows: slice) -> Batch:
        """These rows of the global training batch number `index`, which runs on across epochs."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, rows: slice) -> Batch:
        """These rows of an independent batch that is distributed as the training batches are."""

    @abstractmethod
    def evaluation(self, split: Split, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        """This rank's share of a split, perhaps nothing. Over the ranks, each example comes exactly once."""

    def train_dataloader(self) -> Iterable[Batch]:
        return TrainingLoader(self)

    def val_dataloader(self) -> Iterable[Batch]:
        return EvaluationLoader(self, "val")

    def test_dataloader(self) -> Iterable[Batch]:
        return EvaluationLoader(self, "test")

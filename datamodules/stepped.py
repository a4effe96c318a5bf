"""The base of every data module: a batch is a pure function of the seed and its index."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
import torch
from lightning.pytorch import LightningDataModule

from datamodules.errors import DataError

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

    def _on_device(self, array: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(np.ascontiguousarray(array))
        # Only from pinned memory is a copy sure not to wait for the steps that the GPU has queued.
        return (tensor.pin_memory() if self.device.type == "cuda" else tensor).to(
            self.device, non_blocking=True
        )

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


class TrainingLoader:
    """This rank's rows of an epoch's worth of batches, from where the trainer or the last pass stopped.

    It is a plain iterable because Lightning gives every `DataLoader` a `DistributedSampler`, which would
    shuffle the windows of a text and pad the evaluation set.
    """

    def __init__(self, data: SteppedData[Any]) -> None:
        self.data = data
        self.first = 0
        rank, ranks = _rank(data)
        share, rest = divmod(data.batch_size, ranks)
        if rest:
            nearest = " or ".join(str(n * ranks) for n in (share, share + 1) if n)
            raise DataError(f"{ranks} ranks cannot share batch_size {data.batch_size} evenly; use {nearest}")
        self.rows = slice(rank * share, (rank + 1) * share)

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Any]:
        trainer = self.data.trainer
        if trainer is not None and trainer.training:
            # Checkpoints restore this count exactly; one saved in mid-epoch may count that epoch as done.
            self.first = trainer.fit_loop.epoch_loop.total_batch_idx + 1
        first, self.first = self.first, self.first + len(self)
        for index in range(first, self.first):
            yield self.data.batch(index, self.rows)


class EvaluationLoader:
    def __init__(self, data: SteppedData[Any], split: Split) -> None:
        self.data = data
        self.split = split

    def __iter__(self) -> Iterator[Any]:
        return self.data.evaluation(self.split, *_rank(self.data))


def _rank(data: SteppedData[Any]) -> tuple[int, int]:
    return (0, 1) if data.trainer is None else (data.trainer.global_rank, data.trainer.world_size)

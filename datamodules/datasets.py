"""Batches from anyone's map-style datasets."""

from collections.abc import Sized
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch.utils.data import Dataset, IterableDataset, TensorDataset, default_collate

from datamodules.errors import DataError
from datamodules.shuffled import ShuffledData


class DatasetData(ShuffledData[Any]):
    """Three datasets, collated as a `DataLoader` would. A `TensorDataset` is held on the device.

    Random transforms in `__getitem__` use the global generators: seed those before asking for a batch.
    """

    def __init__(self, train: Dataset, val: Dataset, test: Dataset, batch_size: int, seed: int) -> None:
        super().__init__(batch_size, seed)
        self.datasets = {"train": train, "val": val, "test": test}

    def _load(self) -> dict[str, torch.Tensor]:
        self._set_sizes({split: _size(split, dataset) for split, dataset in self.datasets.items()})
        return {
            f"{split}_{column}": tensor
            for split, dataset in self.datasets.items()
            for column, tensor in enumerate(columns(dataset))
        }

    def examples(self, split: str, indices: np.ndarray) -> Any:
        """Returns these examples of a split as one batch."""
        return self._examples(split, indices)

    def _examples(self, split: str, indices: np.ndarray) -> Any:
        dataset = self.datasets[split]
        if held := columns(dataset):
            chosen = self._on_device(indices)
            return [self.tensors[f"{split}_{column}"][chosen] for column in range(len(held))]
        return move_data_to_device(default_collate([dataset[i] for i in indices.tolist()]), self.device)


def columns(dataset: Dataset) -> tuple[torch.Tensor, ...]:
    """A plain `TensorDataset`'s tensors. A subclass may do more in `__getitem__`."""
    return dataset.tensors if type(dataset) is TensorDataset else ()


def _size(split: str, dataset: object) -> int:
    if isinstance(dataset, IterableDataset) or not (
        isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    ):
        raise DataError(
            f"the {split} data is a {type(dataset).__name__}; give a map-style Dataset, with __len__ and "
            "__getitem__"
        )
    if len(dataset) == 0:
        raise DataError(f"the {split} dataset is empty; give it at least one example")
    return len(dataset)

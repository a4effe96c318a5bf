"""Data that is a set of separate examples, taken in a new order each epoch."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from datamodules.errors import DataError
from datamodules.stepped import Batch, Split, SteppedData
from datamodules.streams import stream

EVALUATION_BATCH = 256


class ShuffledData(SteppedData[Batch]):
    _sizes: dict[str, int]
    _order: tuple[int, int, np.ndarray] | None = None

    @abstractmethod
    def _examples(self, split: str, indices: np.ndarray) -> Batch:
        """These examples, as they are."""

    def _training_examples(self, indices: np.ndarray, rng: np.random.Generator, rows: slice) -> Batch:
        """These rows of a global batch. What is taken from `rng` must not depend on `rows`."""
        return self._examples("train", indices[rows])

    def _set_sizes(self, sizes: dict[str, int]) -> None:
        if sizes["train"] < self.batch_size:
            raise DataError(
                f"{sizes['train']} training examples cannot fill a batch of {self.batch_size}; lower "
                "batch_size or add examples"
            )
        self._sizes = sizes

    @property
    def training_size(self) -> int:
        return self._sizes["train"]

    @property
    def steps_per_epoch(self) -> int:
        return self._sizes["train"] // self.batch_size

    def batch(self, index: int, rows: slice) -> Batch:
        epoch, step = divmod(index, self.steps_per_epoch)
        if self._order is None or self._order[:2] != (self.seed, epoch):
            self._order = (
                self.seed,
                epoch,
                stream(self.seed, "order", epoch).permutation(self._sizes["train"]),
            )
        indices = self._order[2][step * self.batch_size : (step + 1) * self.batch_size]
        return self._training_examples(indices, stream(self.seed, "augmentation", index), rows)

    def draw(self, rng: np.random.Generator, rows: slice) -> Batch:
        indices = rng.choice(self._sizes["train"], self.batch_size, replace=False)
        return self._training_examples(indices, rng, rows)

    def evaluation(self, split: Split, rank: int = 0, ranks: int = 1) -> Iterator[Batch]:
        mine = np.arange(rank, self._sizes[split], ranks)
        for start in range(0, len(mine), EVALUATION_BATCH):
            yield self._examples(split, mine[start : start + EVALUATION_BATCH])

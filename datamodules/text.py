"""Language-model batches: contiguous streams of words, cut into windows."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from datamodules import tokens
from datamodules.errors import DataError
from datamodules.sources import identify
from datamodules.stepped import Split, SteppedData
from datamodules.streams import stream

PADDING = -100  # the target that torch's cross-entropy ignores
LEAST_CONTEXT = 35
EVALUATION_STREAMS = 32
EVALUATION_WINDOW = 32
LEAST_EVALUATION_STREAM = 256


class TextBatch(NamedTuple):
    inputs: torch.Tensor  # int64 [rows, time]
    targets: torch.Tensor
    fresh: bool  # start from a zero state, rather than from the one that the last batch left
    context: torch.Tensor | None = None  # the text before a drawn window, to warm the state on


class TextData(SteppedData[TextBatch]):
    """Penn Treebank, or the corpus in `folder`, as `batch_size` streams read `length` tokens at a time.

    The streams are evenly spaced around the training text taken as a ring, which each epoch turns anew.
    """

    vocabulary_size: int

    def __init__(self, folder: Path | None, batch_size: int, seed: int, length: int) -> None:
        super().__init__(batch_size, seed)
        if length < 1:
            raise DataError(f"the window's length is {length}; make it 1 or more")
        self.source = identify("ptb", folder)
        self.length = length

    def _load(self) -> dict[str, torch.Tensor]:
        text = tokens.load(self.source)
        self.vocabulary_size = text.vocabulary_size
        self._size = len(text.splits["train"])
        if self.steps_per_epoch == 0:
            raise DataError(
                f"{self.source.label} has {self._size} training tokens, too few for one batch of "
                f"{self.batch_size} streams of {self.length}; lower batch_size or add text"
            )
        return {split: torch.from_numpy(numbers) for split, numbers in text.splits.items()}

    @property
    def steps_per_epoch(self) -> int:
        return self._size // self.batch_size // self.length

    def batch(self, index: int, rows: slice) -> TextBatch:
        epoch, step = divmod(index, self.steps_per_epoch)
        offset = int(stream(self.seed, "offset", epoch).integers(self._size))
        window = self._window(offset + step * self.length, self.length + 1, rows)
        return TextBatch(*_shifted(window), fresh=step == 0)

    def draw(self, rng: np.random.Generator, rows: slice) -> TextBatch:
        offset, before = int(rng.integers(self._size)), max(self.length, LEAST_CONTEXT)
        window = self._window(offset, self.length + 1, rows)
        return TextBatch(*_shifted(window), fresh=True, context=self._window(offset - before, before, rows))

    def _window(self, offset: int, width: int, rows: slice) -> torch.Tensor:
        starts = torch.arange(self.batch_size, device=self.device)[rows] * (self._size // self.batch_size)
        positions = starts[:, None] + torch.arange(offset, offset + width, device=self.device)
        return self.tensors["train"][positions % self._size]

    def evaluation(self, split: Split, rank: int = 0, ranks: int = 1) -> Iterator[TextBatch]:
        targets = self.tensors[split]
        streams = min(max(len(targets) // LEAST_EVALUATION_STREAM, 1), EVALUATION_STREAMS)
        if rank >= streams:
            return

        def windows(text: torch.Tensor, padding: int) -> tuple[torch.Tensor, ...]:
            mine = list(text.tensor_split(streams)[rank::ranks])
            padded = torch.nn.utils.rnn.pad_sequence(mine, batch_first=True, padding_value=padding)
            return padded.split(EVALUATION_WINDOW, dim=1)

        inputs = F.pad(targets[:-1], (1, 0), value=tokens.END)
        for step, (x, y) in enumerate(
            zip(windows(inputs, tokens.END), windows(targets, PADDING), strict=True)
        ):
            yield TextBatch(x.contiguous(), y.contiguous(), fresh=step == 0)


def _shifted(window: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return window[:, :-1].contiguous(), window[:, 1:].clone(memory_format=torch.contiguous_format)

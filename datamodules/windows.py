"""Batches for a model that carries no state: windows of bytes or tokens, each as long as its context."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from datamodules import shards, text_bytes
from datamodules.errors import DataError, reading
from datamodules.sources import Dataset, identify
from datamodules.stepped import Split, SteppedData
from datamodules.streams import stream

EVALUATION_TOKENS = 4096  # in one batch, unless a window has more


class WindowBatch(NamedTuple):
    inputs: torch.Tensor  # int64 [rows, time]
    targets: torch.Tensor


class WindowData(SteppedData[WindowBatch]):
    """The token files or the text in `folder`, or else the bytes of Penn Treebank. They stay on the host.

    Training windows start at independent random places or, with `in_order`, one after another from the start.
    """

    def __init__(
        self,
        dataset: Dataset,
        folder: Path | None,
        batch_size: int,
        seed: int,
        *,
        context: int,
        vocabulary: int,
        validation_tokens: int,
        in_order: bool = False,
    ) -> None:
        super().__init__(batch_size, seed)
        self.source = identify(dataset, folder)
        self.context, self.vocabulary, self.in_order = context, vocabulary, in_order
        self.validation_tokens = validation_tokens
        self._shards: list[shards.Shard] = []

    def _load(self) -> dict[str, torch.Tensor]:
        with reading():
            self._tokens, names = self._open()
        self.source.check_unchanged()
        # The places of the tokens from which the next one is predicted.
        inputs = {split: range(len(tokens) - 1) for split, tokens in self._tokens.items()}
        for split, places in inputs.items():
            if len(places) < (needed := self.context * (2 if split == "val" and "test" not in inputs else 1)):
                raise DataError(
                    f"{names[split]} has {max(len(places), 0):,} tokens to predict, and a context of "
                    f"{self.context:,} needs {needed:,}; lower task.context or add text"
                )
        if "test" not in inputs:
            half = min(self.validation_tokens, len(inputs["val"]) // 2)
            self._tokens["test"], inputs["test"] = self._tokens["val"], inputs["val"][half : 2 * half]
            inputs["val"] = inputs["val"][:half]
        self._inputs = inputs | {"val": inputs["val"][: self.validation_tokens]}
        if self.steps_per_epoch == 0:
            raise DataError(
                f"{names['train']} has {len(inputs['train']):,} tokens to predict, too few for one batch of "
                f"{self.batch_size} windows of {self.context:,}; lower batch_size or add text"
            )
        return {}

    def _open(self) -> tuple[dict[str, np.ndarray | shards.Joined], dict[str, str]]:
        """Returns each split's tokens, all within the vocabulary, and what messages call it."""
        folder = self.source.folder
        if folder and shards.has_shards(folder):
            found = shards.find(folder)
            self._shards = [shard for own in found.values() for shard in own]
            self._check_vocabulary({str(shard.path): shard.largest for shard in self._shards})
            names = {split: str(own[0].path) for split, own in found.items()}
            return {split: shards.Joined(own) for split, own in found.items()}, names
        texts, names = text_bytes.load(folder)
        self._check_vocabulary({names[split]: int(text.max(initial=0)) for split, text in texts.items()})
        return dict(texts), names

    def _check_vocabulary(self, largest: dict[str, int]) -> None:
        name = max(largest, key=largest.__getitem__)
        if largest[name] >= self.vocabulary:
            raise DataError(
                f"{name} has the token {largest[name]}, beyond the vocabulary of {self.vocabulary}; set "
                f"task.vocabulary={largest[name] + 1} or more"
            )

    @property
    def steps_per_epoch(self) -> int:
        return len(self._inputs["train"]) // self.batch_size // self.context

    def batch(self, index: int, rows: slice) -> WindowBatch:
        if self.in_order:
            return self._consecutive(index % self.steps_per_epoch, rows)
        return self.draw(stream(self.seed, "windows", index), rows)

    def draw(self, rng: np.random.Generator, rows: slice) -> WindowBatch:
        if self.in_order:
            return self._consecutive(int(rng.integers(self.steps_per_epoch)), rows)
        starts = rng.integers(len(self._inputs["train"]) - self.context + 1, size=self.batch_size)
        return self._windows("train", starts[rows].tolist(), self.context)

    def _consecutive(self, step: int, rows: slice) -> WindowBatch:
        starts = self._inputs["train"][:: self.context][step * self.batch_size :][: self.batch_size]
        return self._windows("train", starts[rows], self.context)

    def evaluation(self, split: Split, rank: int = 0, ranks: int = 1) -> Iterator[WindowBatch]:
        """Cuts the split into windows of the whole context, and a shorter last one for what is left."""
        for shard in self._shards:
            shards.check_unchanged(shard)
        inputs, rows = self._inputs[split], max(1, EVALUATION_TOKENS // self.context)
        whole, rest = divmod(len(inputs), self.context)
        starts = inputs[:: self.context]
        batches = [(starts[:whole][first : first + rows], self.context) for first in range(0, whole, rows)]
        for own, length in [*batches, *([(starts[whole:], rest)] if rest else [])][rank::ranks]:
            yield self._windows(split, own, length)

    def _windows(self, split: str, starts: Iterable[int], length: int) -> WindowBatch:
        tokens = self._tokens[split]
        windows = np.stack([tokens[start : start + length + 1] for start in starts], dtype=np.int64)
        return WindowBatch(self._on_device(windows[:, :-1]), self._on_device(windows[:, 1:]))

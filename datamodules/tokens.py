"""A corpus as arrays of word numbers."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from datamodules import cache, corpus
from datamodules.errors import reading
from datamodules.sources import Source

END = 0
UNKNOWN = "<unk>"


@dataclass(frozen=True)
class Tokens:
    splits: dict[str, np.ndarray]
    vocabulary_size: int


@functools.lru_cache(maxsize=2)
def load(source: Source) -> Tokens:
    """Number the words of the training text by first appearance, after `<eos>`. Other words are `<unk>`."""
    cache.loads.append(functools.partial(load, source))
    numbers: dict[str, int] = defaultdict(count().__next__)
    numbers["<eos>"]
    with reading():
        train, val, test = (
            np.fromiter(_encode(corpus.sentences(source.folder, split), numbers), dtype=np.int64)
            for split in corpus.PTB_MD5
        )
    source.check_unchanged()
    renumbered = _fold_unknown(np.bincount(train, minlength=len(numbers)), numbers.get(UNKNOWN))
    splits = {"train": renumbered[train], "val": renumbered[val], "test": renumbered[test]}
    return Tokens(splits, int(renumbered.max()) + 1)


def _encode(sentences: Iterable[list[str]], numbers: dict[str, int]) -> Iterator[int]:
    for words in sentences:
        yield from map(numbers.__getitem__, words)
        yield END


def _fold_unknown(counts: np.ndarray, unknown: int | None) -> np.ndarray:
    """New numbers for the words, given their counts in training: those never seen share that of `<unk>`."""
    if counts.all():
        return np.arange(len(counts))
    if unknown is not None and counts[unknown]:
        return np.where(counts > 0, np.arange(len(counts)), unknown)
    # An `<unk>` that is never a target would score how fast each optimizer drives its probability to zero.
    # Words seen once teach it instead: their share estimates that of new words (Good-Turing).
    kept = counts > 1
    kept[END] = True
    return np.where(kept, np.cumsum(kept) - 1, kept.sum())

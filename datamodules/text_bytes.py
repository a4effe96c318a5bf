"""A corpus as bytes: Penn Treebank, a file for each split, or any text files, whose end is held out."""

import functools
import hashlib
import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from datamodules import corpus, files, fingerprints
from datamodules.errors import DataError

HELD_OUT = 20  # of loose files, one part in this many is validation text, and as much is test text
MOST_BYTES = 2**31
TRAINING_WORDS = {"train", "training"}
HELD_OUT_WORDS = {"val", "valid", "validation", "dev", "eval", "test", "testing"}
NOT_DATA = ("readme", "license", "licence")


def load(folder: Path | None) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Returns the bytes of `train`, `val` and `test`, and what messages call each.

    The last two start with an added line end, from which their first byte is predicted.
    """
    names = [f"the {part} text of {folder or 'Penn Treebank'}" for part in ("training", "validation", "test")]
    if folder is None:
        texts = [_encoded(corpus.ptb_lines(split)) for split in corpus.PTB_MD5]
    elif paths := _split_files(folder):
        texts, names = list(map(_read, paths)), list(map(str, paths))
        if texts[0] in texts[1:]:
            raise DataError(
                f"{names[texts.index(texts[0], 1)]} is the training text again; hold other text out"
            )
    else:
        # A second copy of a file would bring the held-out text into training.
        whole = b"".join(dict.fromkeys(map(_read, _loose_files(folder))))
        end = len(whole) - (held := len(whole) // HELD_OUT)
        texts = [whole[: end - held], whole[end - held : end], whole[end:]]
    splits = {"train": texts[0], "val": b"\n" + texts[1], "test": b"\n" + texts[2]}
    arrays = {split: np.frombuffer(text, np.uint8) for split, text in splits.items()}
    return arrays, dict(zip(splits, names, strict=True))


def fingerprint(folder: Path) -> str:
    """Returns a hash of each file's text, which for Penn Treebank's files is the published one."""
    paths, layout = (found, []) if (found := _split_files(folder)) else (_loose_files(folder), ["loose"])
    if (size := sum(path.stat().st_size for path in paths)) > MOST_BYTES:
        raise DataError(f"{folder} has {size / 2**30:.1f} GB of text; above 2 GB, save it as token files")
    md5 = functools.partial(hashlib.md5, usedforsecurity=False)
    return fingerprints.remembered(
        "bytes", paths, lambda: [md5(_read(path)).hexdigest() for path in paths] + layout
    )


def _split_files(folder: Path) -> list[Path]:
    """Returns the file of each split, or nothing if the folder has none of them."""
    found = [corpus.split_file(folder, split) for split in corpus.SPLITS]
    present = [path for path in found if path]
    if present and None in found:
        missing = corpus.SPLITS[found.index(None)]
        raise DataError(
            f"{folder} has {present[0].name} but no {missing}.txt; a corpus in splits needs all three"
        )
    return present


def _loose_files(folder: Path) -> list[Path]:
    """Returns the text files to join. Refuses a folder whose data they may not be, or which has splits."""
    shown = [path for path in files.below(folder) if not path.name.lower().startswith(NOT_DATA)]
    texts = [path for path in shown if path.suffix.lower() in (".txt", ".md")]
    sizes = {path: (folder / path).stat().st_size for path in shown}
    if not shown or 2 * sum(map(sizes.__getitem__, texts)) < sum(sizes.values()):
        largest = max(sizes.keys() - texts, key=sizes.__getitem__, default=None)
        has = f"is mostly files that are not read, such as {largest}" if largest else "has no data"
        raise DataError(f"{folder} {has}; set data= to a folder of .txt or .md files, or of .bin token files")
    training, held_out = (
        next((path for path in texts if words & set(re.findall("[a-z]+", str(path).lower()))), None)
        for words in (TRAINING_WORDS, HELD_OUT_WORDS)
    )
    if training and held_out and training != held_out:
        raise DataError(
            f"{folder} has {training} and {held_out}, which look like splits and would be joined; save them "
            "as train.txt, valid.txt and test.txt, or rename them"
        )
    return [folder / path for path in texts]


def _read(path: Path) -> bytes:
    return _encoded(line.removesuffix("\n") for line in corpus.lines_of(path))


def _encoded(lines: Iterable[str]) -> bytes:
    """Returns the lines in UTF-8, with one line end after the last."""
    text = io.BytesIO()
    text.writelines(f"{line}\n".encode() for line in lines)
    content = text.getvalue().rstrip(b"\n")
    return content and content + b"\n"

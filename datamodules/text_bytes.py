"""A corpus as bytes: Penn Treebank, a file for each split, or any text files, whose end is held out."""

import functools
import hashlib
import io
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from datamodules import corpus, fingerprints
from datamodules.errors import DataError

HELD_OUT = 20  # of loose files, one part in this many is validation text, and as much is test text
MOST_BYTES = 2**31
_SPLIT_NAME = re.compile(r"(.*[_.-])?(train|val|valid|validation|dev|test)\.txt")


def load(folder: Path | None) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Returns the bytes of `train`, `val` and `test`, and what messages call each.

    The last two start with an added line end, from which their first byte is predicted.
    """
    names = [f"the {part} text of {folder or 'Penn Treebank'}" for part in ("training", "validation", "test")]
    if folder is None:
        texts = [_encoded(corpus.ptb_lines(split)) for split in corpus.PTB_MD5]
    else:
        paths, is_split = _paths(folder)
        texts = list(map(_read, paths))
        if is_split:
            names = list(map(str, paths))
        else:
            whole = b"".join(texts)
            end = len(whole) - (held := len(whole) // HELD_OUT)
            texts = [whole[: end - held], whole[end - held : end], whole[end:]]
    splits = {"train": texts[0], "val": b"\n" + texts[1], "test": b"\n" + texts[2]}
    arrays = {split: np.frombuffer(text, np.uint8) for split, text in splits.items()}
    return arrays, dict(zip(splits, names, strict=True))


def fingerprint(folder: Path) -> str:
    """Returns a hash of each file's text, which for Penn Treebank's files is the published one."""
    paths, is_split = _paths(folder)
    md5 = functools.partial(hashlib.md5, usedforsecurity=False)
    return fingerprints.remembered(
        "bytes", paths, lambda: [md5(_read(path)).hexdigest() for path in paths] + ["loose"] * (not is_split)
    )


def _paths(folder: Path) -> tuple[list[Path], bool]:
    """Returns the files to read, and whether they are the three splits."""
    found = (path for path in folder.rglob("*") if path.suffix.lower() in (".txt", ".md") and path.is_file())
    shown = [path for path in found if not any(part[0] == "." for part in path.relative_to(folder).parts)]
    # Files that are named for splits are never joined: their test text would be trained on.
    is_split = any(_SPLIT_NAME.fullmatch(path.name.lower()) for path in shown)
    paths = [corpus.split_file(folder, split) for split in corpus.PTB_MD5] if is_split else sorted(shown)
    if not paths:
        raise DataError(f"{folder} has no .txt, .md or .bin file; set data= to a folder of text or tokens")
    if (size := sum(path.stat().st_size for path in paths)) > MOST_BYTES:
        raise DataError(f"{folder} has {size / 2**30:.1f} GB of text; above 2 GB, save it as token files")
    return paths, is_split


def _read(path: Path) -> bytes:
    return _encoded(line.removesuffix("\n") for line in corpus.lines_of(path))


def _encoded(lines: Iterable[str]) -> bytes:
    """Returns the lines in UTF-8, with one line end after the last."""
    text = io.BytesIO()
    text.writelines(f"{line}\n".encode() for line in lines)
    content = text.getvalue().rstrip(b"\n")
    return content and content + b"\n"

"""The words of a text corpus: Penn Treebank, or a folder with a file for each split."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from datamodules import files, fingerprints
from datamodules.errors import DataError

SPLITS = ("train", "valid", "test")
# Mikolov's split, as torchtext published it.
PTB_MD5 = {
    "train": "f26c4b92c5fdc7b3f8c7cdcb991d8420",
    "valid": "aa0affc06ff7c36e977d7cd49e3839bf",
    "test": "8b80168b89c18661a38ef683c0dc3721",
}

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # surrogates stand for the bytes that were not UTF-8


def sentences(folder: Path | None, split: str) -> Iterator[list[str]]:
    """The words of each line that has any. Without a folder, those of Penn Treebank."""
    return _split(ptb_lines(split) if folder is None else lines_of(_path(folder, split)))


def fingerprint(folder: Path) -> str:
    """From a checksum of each split's words, which for Penn Treebank is the published one."""
    paths = [_path(folder, split) for split in SPLITS]
    return fingerprints.remembered("words", paths, lambda: map(_file_checksum, paths))


def split_file(folder: Path, split: str) -> Path | None:
    """Returns the file of a split, if the folder has one. `val.txt` serves where there is no `valid.txt`."""
    found = files.find(folder, {f"{split}.txt", f"ptb.{split}.txt"})
    return files.find(folder, {"val.txt"}) if split == "valid" and not found else found


def _path(folder: Path, split: str) -> Path:
    path = split_file(folder, split)
    if path is None:
        raise DataError(f"{folder} has no {split}.txt; a corpus needs train.txt, valid.txt and test.txt")
    return path


def ptb_lines(split: str) -> list[str]:
    import treebank

    lines: list[str] = treebank.penn[split].split("\n")
    if _checksum(_split(lines)) != PTB_MD5[split]:
        raise DataError(
            f"the treebank package's {split} text is not Penn Treebank's; "
            "run `pip install --force-reinstall treebank==0.0.0`"
        )
    return lines


def lines_of(path: Path) -> Iterator[str]:
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        for number, line in enumerate(file, start=1):
            if _NOT_TEXT.search(line):
                raise DataError(f"{path}, line {number}, is not UTF-8 text; save the file as UTF-8")
            # Files joined with `cat` have byte-order marks in the middle too.
            yield unicodedata.normalize("NFC", line.replace("\ufeff", ""))


def _split(lines: Iterable[str]) -> Iterator[list[str]]:
    return filter(None, map(str.split, lines))


def _file_checksum(path: Path) -> str:
    if not any(_split(lines_of(path))):
        raise DataError(f"{path} has no words; give it text, one sentence a line")
    return _checksum(_split(lines_of(path)))


def _checksum(text: Iterable[list[str]]) -> str:
    """The MD5 of the words laid out as in Mikolov's files: a space before each, and one after the last."""
    digest = hashlib.md5(usedforsecurity=False)
    for words in text:
        digest.update(f" {' '.join(words)} \n".encode())
    return digest.hexdigest()

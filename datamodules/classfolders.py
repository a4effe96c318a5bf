"""The images under train/<class>/ and test/<class>/."""

import hashlib
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from datamodules import files, fingerprints
from datamodules.errors import DataError

EXTENSIONS = (
    ".avif",
    ".bmp",
    ".gif",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
HELD_OUT_ONE_IN = 10

_EMPTY = hashlib.md5(usedforsecurity=False).hexdigest()


class Entry(NamedTuple):
    label: int
    md5: str
    path: str


Listing = dict[str, dict[int, list[str]]]  # the paths of each split, by label


def listing(folder: Path) -> Listing:
    splits = {split: _classes(folder, split) for split in ("train", "test")}
    labels = {name: label for label, name in enumerate(sorted(splits["train"]))}
    if len(labels) < 2:
        raise DataError(f"{folder} has one class; put each class's images in its own train/<class>/")
    for name, path in splits["test"].items():
        if name not in labels:
            raise DataError(f"{path} is a class that train/ lacks; rename it or remove it")
    found = {
        split: {labels[name]: _class_images(path) for name, path in classes.items()}
        for split, classes in splits.items()
    }
    if (count := sum(map(len, found["train"].values()))) < HELD_OUT_ONE_IN:
        raise DataError(
            f"{folder} has {count} training images; give it at least {HELD_OUT_ONE_IN}, "
            f"since one in {HELD_OUT_ONE_IN} is held out for validation"
        )
    return found


def entries(found: Listing) -> dict[str, list[Entry]]:
    """The images of each split in order of class and content, so that file names do not matter."""
    return {
        split: sorted(_entry(label, path) for label, paths in classes.items() for path in paths)
        for split, classes in found.items()
    }


def fingerprint(folder: Path) -> str:
    found = listing(folder)

    def checksums() -> Iterator[str]:
        for split, images in entries(found).items():
            yield from (f"{split}/{image.label}/{image.md5}" for image in images)

    every = (path for classes in found.values() for paths in classes.values() for path in paths)
    return fingerprints.remembered("images", every, checksums)


def _classes(folder: Path, split: str) -> dict[str, Path]:
    parent = files.find(folder, {split})
    classes: dict[str, Path] = {}
    for path in sorted(parent.iterdir()) if parent and parent.is_dir() else []:
        if path.is_dir() and not _is_stray(path.name):
            name = unicodedata.normalize("NFC", path.name).casefold()
            if name in classes:
                raise DataError(f"{classes[name]} and {path} name the same class; merge or rename them")
            classes[name] = path
    if not classes:
        raise DataError(
            f"{folder} has no {split}/<class>/ folders; it needs images in train/<class>/ and test/<class>/, "
            "or CIFAR's archive for Python"
        )
    return classes


def _class_images(folder: Path) -> list[str]:
    paths = sorted(_images(str(folder)))
    if not paths:
        raise DataError(f"{folder} has no images ({' '.join(EXTENSIONS)}); add some or remove the folder")
    return paths


def _entry(label: int, path: str) -> Entry:
    if (md5 := files.md5(path)) == _EMPTY:
        raise DataError(f"{path} is empty; replace it or remove it")
    return Entry(label, md5, path)


def _images(folder: str) -> Iterator[str]:
    with os.scandir(folder) as children:
        for child in children:
            if _is_stray(child.name):
                continue
            if child.is_dir():
                yield from _images(child.path)
            elif child.name.lower().endswith(EXTENSIONS):
                yield child.path


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")

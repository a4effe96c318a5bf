"""Which data a run uses, decided without torch."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from datamodules import cifar, classfolders, corpus, files, fingerprints
from datamodules.errors import DataError, reading

__all__ = ["DataError", "Dataset", "Source", "identify"]

Dataset = Literal["ptb", "cifar10", "cifar100", "any"]  # "any" is a folder that a user's own task reads


@dataclass(frozen=True)
class Source:
    label: str
    fingerprint: str
    canonical: bool
    dataset: Dataset
    folder: Path | None

    def check_unchanged(self) -> None:
        """Call after reading the data, so that what was read is never kept under another's fingerprint."""
        if identify(self.dataset, self.folder) != self:
            raise DataError(f"{self.folder} changed while it was read; run again once it is complete")


def identify(dataset: Dataset, folder: Path | None = None) -> Source:
    """Name and fingerprint the canonical data set, or by its content the folder that stands in for it."""
    if dataset == "any" and folder:
        with reading():
            folder = _existing(folder)
            return Source(folder.name, _all_files(folder), False, dataset, folder)
    if dataset != "ptb" and dataset not in cifar.RELEASES:
        raise DataError(f"there is no data set {dataset!r}; choose ptb, {' or '.join(cifar.RELEASES)}")
    checksums = corpus.PTB_MD5.values() if dataset == "ptb" else [cifar.RELEASES[dataset].md5]
    published = fingerprints.combine(checksums)
    if folder is None:
        return Source(dataset, published, True, dataset, None)
    with reading():
        folder = _existing(folder)
        fingerprint = corpus.fingerprint(folder) if dataset == "ptb" else _images(dataset, folder)
    canonical = fingerprint == published
    return Source(dataset if canonical else _label(folder), fingerprint, canonical, dataset, folder)


def _existing(folder: Path) -> Path:
    folder = Path(folder).expanduser().resolve()
    if not folder.is_dir():
        fault = "is a file" if folder.exists() else "does not exist"
        raise DataError(f"{folder} {fault}; set data= to the folder that holds the data")
    return folder


def _all_files(folder: Path) -> str:
    """Hidden files, which desktops and editors leave behind, are not data."""
    names = [Path(top, name) for top, _, found in os.walk(folder, followlinks=True) for name in found]
    relative = sorted(path.relative_to(folder) for path in names)
    shown = [path for path in relative if not any(part.startswith(".") for part in path.parts)]
    return fingerprints.remembered(
        f"files below {folder!a}",
        (folder / path for path in shown),
        lambda: (f"{path.as_posix()!a}/{files.md5(folder / path)}" for path in shown),
    )


def _images(dataset: str, folder: Path) -> str:
    release = cifar.RELEASES[dataset]
    if copy := cifar.locate(release, folder):
        return cifar.fingerprint(release, copy)
    for other, release in cifar.RELEASES.items():
        if cifar.locate(release, folder):
            raise DataError(f"{folder} holds {other}, not {dataset}; use task={other} or another folder")
    return classfolders.fingerprint(folder)


def _label(folder: Path) -> str:
    mistakable = re.search("ptb|penn|treebank|cifar", folder.name, re.IGNORECASE)
    return f"{folder.name} (not canonical)" if mistakable else folder.name

"""Which data a run uses, decided without torch."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from datamodules import cifar, classfolders, corpus, files, fingerprints
from datamodules.errors import DataError, reading

__all__ = ["DataError", "Dataset", "Source", "identify"]

# "ptb" is its words and "ptb_bytes" its bytes. "tokens" has no default, and a user's own task reads "any".
Dataset = Literal["ptb", "ptb_bytes", "tokens", "cifar10", "cifar100", "any"]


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
    if dataset not in (known := [name for name in get_args(Dataset) if name != "any"]):
        raise DataError(f"there is no data set {dataset!r}; choose one of {', '.join(known)}")
    is_image = dataset in cifar.RELEASES
    name = dataset if is_image else "ptb"
    published = fingerprints.combine([cifar.RELEASES[dataset].md5] if is_image else corpus.PTB_MD5.values())
    if folder is None:
        if dataset == "tokens":
            raise DataError(
                "this task has no default data; set data= to a folder of FineWeb's shards, of train.bin and "
                "val.bin, or of text (see docs/data.md)"
            )
        return Source(name, published, True, dataset, None)
    with reading():
        folder = _existing(folder)
        fingerprint = _images(dataset, folder) if is_image else _text(dataset, folder)
    canonical = fingerprint == published
    return Source(name if canonical else _label(folder), fingerprint, canonical, dataset, folder)


def _existing(folder: Path) -> Path:
    folder = Path(folder).expanduser().resolve()
    if not folder.is_dir():
        fault = "is a file" if folder.exists() else "does not exist"
        raise DataError(f"{folder} {fault}; set data= to the folder that holds the data")
    return folder


def _all_files(folder: Path) -> str:
    shown = files.below(folder)
    return fingerprints.remembered(
        f"files below {folder!a}",
        (folder / path for path in shown),
        lambda: (f"{path.as_posix()!a}/{files.md5(folder / path)}" for path in shown),
    )


def _text(dataset: str, folder: Path) -> str:
    if dataset == "ptb":
        return corpus.fingerprint(folder)
    from datamodules import shards, text_bytes  # they import numpy

    return shards.fingerprint(folder) if shards.has_shards(folder) else text_bytes.fingerprint(folder)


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

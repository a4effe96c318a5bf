"""The canonical CIFAR archives: known by their checksums, found in a folder or downloaded."""

import hashlib
import pickle
import tarfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datamodules import files, fingerprints
from datamodules.errors import DataError
from datamodules.progress import ProgressBar, no_bar

DOWNLOAD_TIMEOUT_SECONDS = 20  # a cluster's firewall often drops packets without an answer


@dataclass(frozen=True)
class Release:
    """torchvision's facts about a data set, repeated here because importing torchvision imports torch."""

    url: str
    md5: str
    unpacked: str
    train: dict[str, str]
    test: dict[str, str]
    label_key: str

    @property
    def archive(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def members(self) -> dict[str, str]:
        return self.train | self.test


RELEASES = {
    "cifar10": Release(
        url="https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
        md5="c58f30108f718f92721af3b95e74349a",
        unpacked="cifar-10-batches-py",
        train={
            "data_batch_1": "c99cafc152244af753f735de768cd75f",
            "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
            "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
            "data_batch_4": "634d18415352ddfa80567beed471001a",
            "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
        },
        test={"test_batch": "40351d587109b95175f43aff81a1287e"},
        label_key="labels",
    ),
    "cifar100": Release(
        url="https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
        md5="eb9058c3a382ffc7106e4002c42a8d85",
        unpacked="cifar-100-python",
        train={"train": "16019d7e3df5f24257cddd939b257f8d"},
        test={"test": "f0ef6b0ae62326f3e7ffdfab6717acfc"},
        label_key="fine_labels",
    ),
}


def locate(release: Release, folder: Path) -> Path | None:
    """The release's archive in `folder`, or else the folder of its unpacked files."""
    if (folder / release.archive).is_file():
        return folder / release.archive
    for unpacked in (folder / release.unpacked, folder):
        if any((unpacked / name).is_file() for name in release.members):
            return unpacked
    return None


def fingerprint(release: Release, copy: Path) -> str:
    """The release's own, once `copy` has proved to be the release."""

    def checksums() -> list[str]:
        _verify(release, copy)
        return [release.md5]

    present = filter(Path.is_file, [copy, *(copy / name for name in release.members)])
    return fingerprints.remembered(release.md5, present, checksums)


def _verify(release: Release, copy: Path) -> None:
    if copy.is_file():
        _check(release, copy, files.md5(copy), release.md5)
        return
    for name, published in release.members.items():
        _check(release, copy / name, files.md5(copy / name) if (copy / name).is_file() else None, published)


def download(release: Release, folder: Path, bar: ProgressBar = no_bar) -> Path:
    """Returns the release's archive in `folder`, after fetching what is missing of it."""
    from datamodules import downloads  # planning does without the slow import of urllib

    archive = folder / release.archive
    try:
        with bar(f"downloading {release.archive}", "kB") as show:
            downloads.download(
                release.url,
                archive,
                release.md5,
                DOWNLOAD_TIMEOUT_SECONDS,
                lambda done, total: show(done // 1000, total // 1000),
            )
    except downloads.DownloadError as error:
        raise DataError(
            f"cannot download {release.url} ({error}); run the command again to go on, or fetch that file on "
            "a machine with a network, put it in a folder, and pass data=<folder>"
        ) from error
    except OSError as error:
        raise files.unwritable_cache(error) from error
    return archive


def read(release: Release, copy: Path) -> dict[str, dict[str, Any]]:
    """The contents of the release's files by name. Only bytes with the published checksum are unpickled."""
    _verify(release, copy)
    contents = {}
    for name, pickled in _members(release, copy):
        checksum = hashlib.md5(pickled, usedforsecurity=False).hexdigest()
        _check(release, copy / name, checksum, release.members[name])
        with warnings.catch_warnings(action="ignore"):  # NumPy deprecates the way it pickled arrays in 2009
            contents[name] = pickle.loads(pickled, encoding="latin1")
    return contents


def _members(release: Release, copy: Path) -> Iterator[tuple[str, bytes]]:
    if copy.is_dir():
        yield from ((name, (copy / name).read_bytes()) for name in release.members)
        return
    with tarfile.open(copy) as archive:
        for member in archive:
            name = Path(member.name).name
            if name in release.members and (file := archive.extractfile(member)):
                yield name, file.read()


def _check(release: Release, path: Path, checksum: str | None, published: str) -> None:
    if checksum != published:
        fault = "missing" if checksum is None else "truncated or altered (its MD5 is not the published one)"
        raise DataError(f"{path} is {fault}; fetch it again from {release.url}")

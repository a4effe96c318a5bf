"""Arrays that are built once, however many processes ask for them at the same moment.

The lock only saves work. Where it does not reach across hosts, each builder writes a file of its own.
"""

import contextlib
import errno
import fcntl
import uuid
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from datamodules import files

READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)

Arrays = dict[str, np.ndarray]

# What this process has loaded, as calls. A worker repeats one fork's, and later forks inherit the data.
loads: list[Callable[[], object]] = []


def fetch(key: str, build: Callable[[], Arrays], must_store: bool = False) -> Arrays:
    """Returns the arrays stored under `key`, built first if they are missing or damaged.

    If the cache is read-only, they are built for this process alone, unless it `must_store` them.
    """
    path = files.cache_folder() / f"{key}.npz"
    if arrays := _read(path):
        return arrays
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(path.with_suffix(".lock")):
            return _read(path) or _write(path, build())
    except OSError as error:
        if must_store or error.errno not in READ_ONLY:
            raise files.unwritable_cache(error) from error
        warnings.warn(str(files.unwritable_cache(error)), stacklevel=1)
    return build()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        with contextlib.suppress(OSError):  # Lustre and NFS can be mounted without locks
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _read(path: Path) -> Arrays | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None or archive.comment != _contents(archive):
                return None
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile):
        return None


def _write(path: Path, arrays: Arrays) -> Arrays:
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
            archive.comment = _contents(archive)
        partial.replace(path)
    except OSError:
        if not _read(path):  # else another builder was faster, and has cleared this one's file away
            raise
    finally:
        partial.unlink(missing_ok=True)
    for leftover in path.parent.glob(f"{path.stem}.*partial"):
        with contextlib.suppress(OSError):
            leftover.unlink()
    return arrays


def _contents(archive: zipfile.ZipFile) -> bytes:
    """A zip file has a checksum for each member, but none that would show a member to be lost."""
    return " ".join(archive.namelist()).encode()

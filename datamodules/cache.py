"""Arrays that are built once, however many processes ask for them at the same moment."""

import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock

from datamodules import files
from datamodules.errors import DataError

Arrays = dict[str, np.ndarray]

# What this process has loaded, as calls. A worker repeats one fork's, and later forks inherit the data.
loads: list[Callable[[], object]] = []


def fetch(key: str, build: Callable[[], Arrays]) -> Arrays:
    """The arrays stored under `key`, built first if they are missing or damaged."""
    path = files.cache_folder() / f"{key}.npz"
    if arrays := _read(path):
        return arrays
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            return _read(path) or _write(path, build())
    except OSError as error:
        raise DataError(
            f"cannot write the cache in {path.parent}: {error.strerror or error}; set ADABENCH_CACHE to a "
            "writable folder with free space"
        ) from error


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
    partial = path.with_suffix(".partial")
    try:
        with zipfile.ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
            archive.comment = _contents(archive)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return arrays


def _contents(archive: zipfile.ZipFile) -> bytes:
    """A zip file has a checksum for each member, but none that would show a member to be lost."""
    return " ".join(archive.namelist()).encode()

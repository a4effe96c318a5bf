"""Finding and checksumming files."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from datamodules.errors import DataError


def cache_folder() -> Path:
    if chosen := os.environ.get("ADABENCH_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "adabench"


def unwritable_cache(error: OSError) -> DataError:
    return DataError(
        f"cannot write the cache in {cache_folder()}: {error.strerror or error}; set ADABENCH_CACHE to a "
        "writable folder with free space"
    )


def find(folder: Path, names: Collection[str]) -> Path | None:
    """The entry of `folder` that has one of these lower-case names, in any letter case."""
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise DataError(f"{folder} has both {found[0].name} and {found[1].name}; keep one of them")
    return found[0] if found else None


def below(folder: Path) -> list[Path]:
    """The files in it and its subfolders, relative and in order, without those that desktops hide there."""
    names = [Path(top, name) for top, _, found in os.walk(folder, followlinks=True) for name in found]
    relative = sorted(path.relative_to(folder) for path in names)
    return [path for path in relative if not any(part.startswith(".") for part in path.parts)]


def md5(path: Path | str) -> str:
    digest = hashlib.md5(usedforsecurity=False)
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as a small file)
        while chunk := file.read(1 << 16):
            digest.update(chunk)
    return digest.hexdigest()

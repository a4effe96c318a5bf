"""Token files, mapped and never loaded: the shards of modded-nanogpt and llm.c, and nanoGPT's bare files."""

import bisect
import functools
import hashlib
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from datamodules import fingerprints
from datamodules.bare_tokens import check_bare
from datamodules.errors import DataError, reading

MAGIC, VERSION, HEADER_BYTES = 20240520, 1, 1024
SWAPPED_MAGIC = int.from_bytes(MAGIC.to_bytes(4, "big"), "little", signed=True)
TOKEN = np.dtype("<u2")
CHUNK_BYTES = 1 << 22
READERS = 4
MOST_MAPS = 256  # each holds a file open
_NAME = re.compile(r"(?P<stem>(.*[_.-])?(?P<split>train|val|test)(id|idation)?)([_.-]?(?P<number>\d+))?\.bin")


@dataclass(frozen=True)
class Shard:
    path: Path
    offset: int  # of its first token, in bytes
    size: int  # in tokens
    modified: int
    checksum: str
    largest: int  # of its tokens


class Joined:
    """The tokens of several shards as one sequence, which can be sliced."""

    def __init__(self, shards: list[Shard]) -> None:
        self._shards = shards
        self._starts = list(itertools.accumulate((shard.size for shard in shards), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, part: slice) -> np.ndarray:
        start, stop, _ = part.indices(len(self))
        holding = range(bisect.bisect(self._starts, start) - 1, bisect.bisect_left(self._starts, stop))
        places = ((self._shards[index], self._starts[index]) for index in holding)
        return np.concatenate([_mapped(shard)[max(start - at, 0) : stop - at] for shard, at in places])


def has_shards(folder: Path) -> bool:
    return bool(_token_files(folder))


def find(folder: Path) -> dict[str, list[Shard]]:
    """Returns the checked files of `train`, `val` and, if there are any, `test`, in order."""
    paths = _paths(folder)
    with ThreadPoolExecutor(READERS) as pool:
        found = {split: list(pool.map(_opened, own)) for split, own in paths.items()}
    trained = {shard.checksum: shard.path.name for shard in found["train"]}
    for shard in (shard for shard in found["val"] + found.get("test", []) if shard.checksum in trained):
        raise DataError(f"{shard.path} has the same tokens as {trained[shard.checksum]}; hold others out")
    return found


def fingerprint(folder: Path) -> str:
    found = find(folder)
    return fingerprints.combine(f"{split} {shard.checksum}" for split in found for shard in found[split])


def check_unchanged(shard: Shard) -> None:
    """Refuses a file that was written to since it was opened. Its map would show the new tokens."""
    with reading():
        if shard.path.stat().st_mtime_ns != shard.modified:
            raise DataError(f"{shard.path} changed during the run; run again once it is complete")


def _token_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if re.fullmatch(r"(?i)[^.].*\.bin", path.name))


def _paths(folder: Path) -> dict[str, list[Path]]:
    named = {}
    for path in _token_files(folder):
        if not (name := _NAME.fullmatch(path.name.lower())):
            raise DataError(f"{path} is not named as train.bin or web_train_000001.bin is; rename or move it")
        named[path] = name
    paths = {}
    for split in ("train", "val", "test"):
        if own := {path: name for path, name in named.items() if name["split"] == split}:
            paths[split] = _in_order(own)
        elif split != "test":
            raise DataError(f"{folder} has no {split}.bin, and no shard such as fineweb_{split}_000000.bin")
    return paths


def _in_order(named: dict[Path, re.Match[str]]) -> list[Path]:
    """Returns one split's files by number. They must be one series, with none missing."""
    numbers = {path: int(name["number"] or -2) for path, name in named.items()}
    paths = sorted(named, key=numbers.__getitem__)
    for before, after in itertools.pairwise(paths):
        if named[before]["stem"] != named[after]["stem"] or numbers[before] + 1 != numbers[after]:
            raise DataError(
                f"{after} does not follow {before.name}; add the shards between them, or keep each data set "
                "in its own folder"
            )
    return paths


def _opened(path: Path) -> Shard:
    status = path.stat()
    offset = _header_length(path, status.st_size)
    if status.st_size == offset:
        raise DataError(f"{path} has no tokens; write or download it again")
    note = fingerprints.noted("tokens", [path], fingerprints.DIGITS + 4, lambda: _scanned(path, offset))
    size = (status.st_size - offset) // TOKEN.itemsize
    return Shard(path, offset, size, status.st_mtime_ns, note[:-4], int(note[-4:], 16))


def _header_length(path: Path, file_bytes: int) -> int:
    """Checks the header against the file's length. Only nanoGPT's names, such as train.bin, need none."""
    magic, version, tokens = [*np.fromfile(path, "<i4", min(3, file_bytes // 4)).tolist(), 0, 0, 0][:3]
    if magic == SWAPPED_MAGIC:
        raise DataError(f"{path} is a big-endian shard; write its header as '<i4' and its tokens as '<u2'")
    if magic != MAGIC:
        if not path.stem.isalpha():
            raise DataError(
                f"{path} does not start with a shard's header, {MAGIC}; download it again or, if it is bare "
                "tokens, name it train.bin or val.bin"
            )
        check_bare(path, file_bytes)
        return 0
    if version != VERSION:
        raise DataError(f"{path} is a shard of version {version}; only version {VERSION} can be read")
    if file_bytes != (expected := HEADER_BYTES + TOKEN.itemsize * tokens):
        raise DataError(
            f"{path} has {file_bytes:,} bytes, but its header's {tokens:,} tokens need {expected:,}; "
            "download it again"
        )
    return HEADER_BYTES


def _scanned(path: Path, offset: int) -> str:
    """Reads the whole file, and returns its tokens' checksum and then the largest, in hexadecimal."""
    digest, largest = hashlib.sha256(), 0
    with path.open("rb") as file:
        file.seek(offset)
        for chunk in iter(lambda: file.read(CHUNK_BYTES), b""):
            digest.update(chunk)
            largest = max(largest, int(np.frombuffer(chunk, TOKEN).max()))
    return f"{digest.hexdigest()[: fingerprints.DIGITS]}{largest:04x}"


@functools.lru_cache(maxsize=MOST_MAPS)
def _mapped(shard: Shard) -> np.ndarray:
    check_unchanged(shard)
    return np.asarray(np.memmap(shard.path, TOKEN, "r", shard.offset, (shard.size,)))

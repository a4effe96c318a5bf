"""Fingerprints of files, remembered between processes for as long as the files stay untouched."""

import contextlib
import hashlib
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from datamodules import files

VERSION = 1  # goes up when the same files get another fingerprint
DIGITS = 32
SETTLING_SECONDS = 3  # some file systems keep times to 2 s, and would not show a second edit within them

_unwritten: dict[Path, str] = {}  # the notes that the cache did not take, which serve this process only


def combine(checksums: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(checksums).encode()).hexdigest()[:DIGITS]


def remembered(kind: str, paths: Iterable[Path | str], checksums: Callable[[], Iterable[str]]) -> str:
    """`combine(checksums())`, which must depend on nothing but `kind` and the files at `paths`."""
    return noted(kind, paths, DIGITS, lambda: combine(checksums()))


def noted(kind: str, paths: Iterable[Path | str], digits: int, compute: Callable[[], str]) -> str:
    """Returns `compute()`, which is that many hexadecimal digits, or its earlier answer on these files."""
    settled = time.time() - SETTLING_SECONDS
    stamp, last_change = _stamp(kind, paths)
    note = files.cache_folder() / "fingerprints" / stamp
    with contextlib.suppress(OSError, ValueError):
        if len(known := bytes.fromhex(note.read_text()).hex()) == digits:
            return known
    if note in _unwritten:
        return _unwritten[note]
    answer = compute()
    if last_change < settled:
        try:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(answer)
        except OSError:
            _unwritten[note] = answer
    return answer


def _stamp(kind: str, paths: Iterable[Path | str]) -> tuple[str, float]:
    """A hash of the files' metadata, and the time of their last change, which `cp -p` cannot set back."""
    digest, last_change = hashlib.sha256(f"{VERSION} {kind}".encode()), 0.0
    for path in paths:
        status = os.stat(path)  # noqa: PTH116 (making a Path costs as much as the call)
        facts = f"\0{path}\0{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        digest.update(os.fsencode(facts))
        last_change = max(last_change, status.st_ctime)
    return digest.hexdigest(), last_change

"""Who may write a run's folder.

The owner holds a file `owner.<n>` and touches it every few seconds. Once it is dead, whoever
creates `owner.<n+1>` takes over. This needs no file locks, which cluster disks often do not
share between hosts, and an owner that was only asleep sees the higher number and gives way.
"""

import contextlib
import json
import os
import socket
import tempfile
import threading
import time
from pathlib import Path
from typing import Any

import psutil

from bench.errors import WorkError
from bench.results.files import retrying_if_stale, writing

HEARTBEAT_SECONDS = 5
SILENCE_SECONDS = 60  # less than the two minutes that Slurm holds a requeued job


class BusyError(WorkError):
    """Another live process is making this run."""


def _this_process() -> dict[str, Any]:
    namespace = Path("/proc/self/ns/pid")  # containers may share a host name but not process ids
    return {
        "host": socket.gethostname(),
        "namespace": namespace.stat().st_ino if namespace.exists() else 0,
        "pid": os.getpid(),
    }


def _claims(folder: Path) -> list[Path]:
    found = retrying_if_stale(lambda: list(folder.glob("owner.[0-9]*")))
    return sorted(found, key=lambda path: int(path.suffix[1:]))


def _is_running(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _time_on_disk(folder: Path) -> float:
    """Returns the time by the clock that stamps the folder's files, which may be a file server's."""
    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".clock.") as file:
            return os.fstat(file.fileno()).st_mtime
    except OSError:  # a reader who may not write there has only this host's clock
        return time.time()


def _read_claim(claim: Path) -> tuple[str, float]:
    """Returns its text, and the time of its last heartbeat."""
    with claim.open() as file:  # opening makes NFS fetch fresh times
        return file.read(), os.fstat(file.fileno()).st_mtime


def _live_owner(claim: Path) -> str | None:
    try:
        text, last_beat = retrying_if_stale(lambda: _read_claim(claim))
        if _time_on_disk(claim.parent) - last_beat > SILENCE_SECONDS:
            return None
        owner = json.loads(text)
    except FileNotFoundError:
        return None
    except ValueError:
        return "a process that is just starting"
    is_here = owner | {"pid": os.getpid()} == _this_process()
    if is_here and not _is_running(owner["pid"]):
        return None
    return f"process {owner['pid']} on {owner['host']}"


def live_owner(folder: Path) -> str | None:
    """Names the process that is working in `folder`, if one is."""
    claims = _claims(folder)
    return _live_owner(claims[-1]) if claims else None


def refuse_if_busy(folder: Path) -> None:
    if owner := live_owner(folder):
        raise _busy(folder, owner)


def _busy(folder: Path, owner: str) -> BusyError:
    return BusyError(
        f"Run {folder.name} is already running ({owner}). Wait for it, or stop it. "
        f"If it has died, the run is free again within {SILENCE_SECONDS} s."
    )


class Lease:
    """The right to write `folder`, until `release`. Raises `BusyError` if a live process has it."""

    def __init__(self, folder: Path) -> None:
        claims = _claims(folder)
        owner = _live_owner(claims[-1]) if claims else None
        self._claim = folder / f"owner.{int(claims[-1].suffix[1:]) + 1 if claims else 1}"
        if owner or not self._create():
            raise _busy(folder, owner or "just started")
        for leftover in [*claims, *folder.glob(".*.partial")]:
            leftover.unlink(missing_ok=True)
        self._released = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def _create(self) -> bool:
        self._content = json.dumps(_this_process())
        with writing(self._claim.parent):
            self._claim.parent.mkdir(parents=True, exist_ok=True)
            try:
                with self._claim.open("x") as file:
                    file.write(self._content)
            except FileExistsError:
                return False
            except OSError:
                self._claim.unlink(missing_ok=True)
                raise
        return True

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError, BusyError):
                self.check()
                os.utime(self._claim)

    def check(self) -> None:
        """Raises `BusyError` if another process has taken over. Call it before each write."""
        with contextlib.suppress(FileNotFoundError):
            is_latest = _claims(self._claim.parent)[-1:] == [self._claim]
            if is_latest and retrying_if_stale(self._claim.read_text) == self._content:
                return
        raise BusyError(f"Run {self._claim.parent.name} was removed, or taken over by another process.")

    def release(self) -> None:
        self._released.set()
        with contextlib.suppress(OSError, BusyError):
            self.check()
            self._claim.unlink()

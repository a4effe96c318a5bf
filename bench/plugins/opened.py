"""Watches which files other than code the user's own code reads and writes."""

import contextlib
import functools
import inspect
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bench.plugins.sources import SUITE, is_code, is_library

# What lies here belongs to the machine. So do the home folder's hidden ones, where libraries keep caches.
SYSTEM = ("/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/usr/lib", "/usr/share/")
LISTINGS = ("os.listdir", "os.scandir")


class Opened(NamedTuple):
    file: Path
    is_written: bool
    by: str  # the file of the user's code that opened it
    is_listed: bool  # whether that code has listed the file's folder, and so may read whatever is there


OnFile = Callable[[Opened], None]


@dataclass
class _Watcher:
    on_file: OnFile
    since: float = field(default_factory=time.time)
    listed: set[Path] = field(default_factory=set)


_watchers: list[_Watcher] = []


@contextlib.contextmanager
def watching_files(on_file: OnFile) -> Iterator[None]:
    """Calls `on_file` before each file that the user's code opens, itself or through a library."""
    _install_hook()
    _watchers.append(watcher := _Watcher(on_file))
    try:
        yield
    finally:
        _watchers.remove(watcher)


@contextlib.contextmanager
def noting_files(inputs: list[Path], outputs: list[Path]) -> Iterator[None]:
    """Adds to `outputs` the files that the user's code writes in the block, and to `inputs` the others."""
    opened: set[Opened] = set()
    with watching_files(opened.add):
        yield
    outputs += {each.file for each in opened if each.is_written}
    inputs += {each.file for each in opened if each.file not in outputs and each.file.is_file()}


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename", *LISTINGS) or not _watchers:
        return
    name, watcher = arguments[1] if event == "os.rename" else arguments[0], _watchers[-1]
    if isinstance(name, int) or not (caller := _users_file()):
        return
    file = Path(os.fsdecode(name or ".")).resolve()
    if event in LISTINGS:
        watcher.listed.add(file)
        return
    is_written = event != "open" or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
    is_system = str(file).startswith((*SYSTEM, f"{Path.home()}/.")) or "/torchinductor_" in str(file)
    if not (is_system or is_code(file) or is_library(file)) and (is_written or file.is_file()):
        is_written = is_written or file.stat().st_mtime > watcher.since  # `torch.save` writes unseen, in C++
        watcher.on_file(Opened(file, is_written, caller, file.parent in watcher.listed))


def _users_file() -> str | None:
    """Returns the file of the nearest caller, libraries aside, unless that is ours or an import."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back  # the hook's
    while frame := frame and frame.f_back:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module.partition(".")[0] in SUITE or file.startswith("<frozen importlib"):
            return None
        if _is_users(file):
            return file
    return None


@functools.cache
def _is_users(file: str) -> bool:
    return not file.startswith("<") and not is_library(Path(file))

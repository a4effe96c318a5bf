"""Watches which files other than code the user's own code reads and writes."""

import contextlib
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.plugins.sources import SUITE, is_code, is_library

# What lies here belongs to the machine. So do the home folder's hidden ones, where libraries keep caches.
SYSTEM = ("/dev/", "/etc/", "/proc/", "/run/", "/sys/", "/usr/lib", "/usr/share/")

OnFile = Callable[[Path, bool], None]  # the file, and whether it is written

_watchers: list[OnFile] = []


@contextlib.contextmanager
def watching_files(on_file: OnFile) -> Iterator[None]:
    """Calls `on_file` before each file that the user's code opens, itself or through a library."""
    _install_hook()
    _watchers.append(on_file)
    try:
        yield
    finally:
        _watchers.remove(on_file)


@contextlib.contextmanager
def noting_inputs(inputs: list[Path]) -> Iterator[None]:
    """Adds to `inputs` the files that the user's code reads during the block, and does not write."""
    opened: set[tuple[Path, bool]] = set()
    with watching_files(lambda *each: opened.add(each)):
        yield
    inputs += [file for file, _ in opened if (file, True) not in opened and file.is_file()]


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in ("open", "os.rename") or not _watchers:
        return
    name = arguments[0] if event == "open" else arguments[1]
    is_written = event != "open" or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
    if isinstance(name, int) or not _is_opened_by_user():
        return
    file = Path(os.fsdecode(name)).resolve()
    is_system = str(file).startswith((*SYSTEM, f"{Path.home()}/.")) or "/torchinductor_" in str(file)
    if not (is_system or is_code(file) or is_library(file)) and (is_written or file.is_file()):
        _watchers[-1](file, is_written)


def _is_opened_by_user() -> bool:
    """Returns whether the nearest caller, libraries aside, is the user's code and not ours or an import."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back  # the hook's
    while frame := frame and frame.f_back:
        module, file = str(frame.f_globals.get("__name__")), frame.f_code.co_filename
        if module.partition(".")[0] in SUITE or file.startswith("<frozen importlib"):
            return False
        if _is_users(file):
            return True
    return False


@functools.cache
def _is_users(file: str) -> bool:
    return not file.startswith("<") and not is_library(Path(file))

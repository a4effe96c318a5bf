"""Watches which of the user's files this process executes, however they are imported."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType
from typing import Any

from bench.errors import InputError
from bench.plugins.sources import code_hash, is_library
from optimizers.loading import source_finder

_watchers: list[Callable[[Path], None]] = []


@contextlib.contextmanager
def watching(on_file: Callable[[Path], None]) -> Iterator[None]:
    """Calls `on_file` before each file that the user's own code imports or executes."""
    _install_hooks()
    _watchers.append(on_file)
    try:
        yield
    finally:
        _watchers.remove(on_file)


def running_only(files: dict[str, str]) -> contextlib.AbstractContextManager[None]:
    """Refuses, during the block, any code of the user's that is not among the `files` of a run's id."""

    def check(file: Path) -> None:
        if code_hash(str(file)) in files.values():
            return
        if str(file) in files:
            raise InputError(f"{file} has changed since this run was planned. Run the command again.")
        raise InputError(
            f"The run imports {file}, which its id does not cover, since the name is only known as it runs. "
            "Import that module at the top of your file."
        )

    return watching(check) if files else contextlib.nullcontext()


@functools.cache
def _install_hooks() -> None:
    """Has Python report what it executes, and read the user's modules from source, not bytecode."""
    sys.addaudithook(_on_event)
    sys.path_hooks.insert(0, _find_from_source)
    for folder in [folder for folder in sys.path_importer_cache if not is_library(Path(folder))]:
        del sys.path_importer_cache[folder]


def _find_from_source(folder: str) -> Any:
    if is_library(Path(folder)) or not Path(folder).is_dir():
        raise ImportError  # the next hook's turn
    return source_finder(folder)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec" and _watchers and isinstance(code := arguments[0], CodeType):
        file = Path(code.co_filename)
        if file.suffix == ".py" and not is_library(file) and file.is_file() and _is_asked_by_user():
            _watchers[-1](file.resolve())


def _is_asked_by_user() -> bool:
    """Whether the importer is the user's code. torch's compiler, say, executes files of its own."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_machinery = package in sys.stdlib_module_names or frame.f_code.co_name == "exec_module"
        if frame.f_globals is not globals() and not is_machinery:
            return not is_library(Path(frame.f_code.co_filename))
    return False

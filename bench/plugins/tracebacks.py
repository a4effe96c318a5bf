"""Exceptions in one line, for users who should see no traceback."""

import linecache
import traceback
from pathlib import Path

from bench.errors import InputError, WorkError
from bench.plugins.sources import is_library


def explain(error: BaseException, own_files: tuple[str, ...] = ()) -> str:
    """Returns an exception in one line, with the user's own line of code if it passed through one."""
    if isinstance(error, InputError | WorkError):
        return str(error)
    if isinstance(error, SyntaxError) and error.filename:
        return (
            f"SyntaxError: {error.msg} ({error.filename}, line {error.lineno}: {(error.text or '').strip()})"
        )
    text = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}".removesuffix(": ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in own_files or not (
            is_library(Path(frame.filename)) or frame.filename.startswith("<")
        ):
            line = linecache.getline(frame.filename, frame.lineno or 0).strip()
            return f"{text} ({frame.filename}, line {frame.lineno}: {line})"
    return text

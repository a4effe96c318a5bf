"""Exceptions in one line, for users who should see no traceback."""

from pathlib import Path

from bench.errors import InputError, WorkError
from bench.plugins.sources import is_library
from optimizers.errors import located


def explain(error: BaseException, own_files: tuple[str, ...] = ()) -> str:
    """Returns an exception in one line, with the user's own line of code if it passed through one."""
    if isinstance(error, InputError | WorkError):
        return str(error)
    if isinstance(error, SyntaxError) and error.filename:
        return (
            f"SyntaxError: {error.msg} ({error.filename}, line {error.lineno}: {(error.text or '').strip()})"
        )
    return located(
        error, lambda file: file in own_files or not (is_library(Path(file)) or file.startswith("<"))
    )

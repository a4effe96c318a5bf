"""Files that are whole or absent, and strict JSON."""

import contextlib
import errno
import json
import math
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from bench.errors import WorkError

STALE_RETRIES = 3

Value = TypeVar("Value")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write `path` into a `WorkError` that says what to do."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save wraps it
        if not isinstance(cause, OSError):
            raise
        raise WorkError(
            f"Cannot write {path}: {cause.strerror}. "
            "Make room or make the folder writable, then run the same command again."
        ) from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def retrying_if_stale(read: Callable[[], Value]) -> Value:
    """Returns `read()`, and calls it again if another host replaced the file meanwhile, as NFS reports."""
    for _ in range(STALE_RETRIES):
        try:
            return read()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
    return read()


def write_json(path: Path, document: Any) -> None:
    with replacing(path) as file:
        file.write(to_json(document, indent=1).encode())


def to_json(document: Any, indent: int | None = None) -> str:
    return json.dumps(strict(document), indent=indent, allow_nan=False)


def strict(value: Any) -> Any:
    """Returns `value` with None for every number that is not finite."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

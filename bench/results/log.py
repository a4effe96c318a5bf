"""A run's log.txt, which takes the warnings and tracebacks that the terminal is spared."""

import contextlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from bench.errors import RunWarning


def append(log: Path, text: str) -> None:
    """Adds a dated line. A log that cannot be written must not hide the error that it was to record."""
    with contextlib.suppress(OSError), log.open("a") as file:
        file.write(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S %z} {text.rstrip()}\n")


def silence_torch() -> None:
    """Keeps the warnings of torch's C++ code off the terminal. It works only before torch is imported."""
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")


@contextlib.contextmanager
def capturing_warnings(log: Path) -> Iterator[None]:
    """Sends warnings to the log, and silences the libraries' own logging."""
    silence_torch()

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        append(log, f"{category.__name__}: {message}")
        if issubclass(category, RunWarning):
            print(f"warning: {message}", file=sys.stderr, flush=True)

    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            yield
    finally:
        logging.disable(before)

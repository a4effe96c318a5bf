"""Timing a command, and Markdown tables."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


def adabench(*arguments: str) -> list[Any]:
    return [sys.executable, ROOT / "bench.py", *arguments, "--json"]


def timed(command: list[Any], variables: Any = None, expected: int = 0) -> tuple[float, float, Any]:
    """A command's seconds, the megabytes of its largest process, and the JSON that it printed."""
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, env=variables) as process:
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if os.waitstatus_to_exitcode(status) != expected:
            errors.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-2000:]}")
    return seconds, usage.ru_maxrss / 1024, json.loads(output)


def spread(values: list[float], digits: int = 1) -> str:
    middle, least, most = (f"{pick(values):,.{digits}f}" for pick in (statistics.median, min, max))
    return f"{middle} ({least}–{most})" if len(values) > 1 else middle


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row("---", *["---:"] * (len(cells) - 1))

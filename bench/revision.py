"""The commit of the code that is running."""

import contextlib
import subprocess
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
NOTE = "adabench-commit.txt"  # in a copy of the code, which has no .git


@cache
def commit() -> str | None:
    """Returns the commit, with `-dirty` if files were edited since, or None for an installed package."""
    if (ROOT / NOTE).exists():
        return (ROOT / NOTE).read_text() or None
    if (ROOT / ".git").exists():
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
            return subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL, text=True).strip()
    return None

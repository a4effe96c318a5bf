"""Finds a user's optimizer, task or measurement, and has a subprocess report what it declares."""

import json
import subprocess
import sys
import tempfile
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from bench.errors import InputError
from bench.plugins.sources import file_hash
from bench.processes import describe_exit, python_command


def is_plugin(kind: str, name: str) -> bool:
    """Whether a name that is not built in has the form of a plug-in's, or belongs to one."""
    if name.endswith(".py"):
        raise InputError(f"{kind}={name} names a file only. Add the class, as in {kind}={name}:Name.")
    return ":" in name or (kind == "optimizer" and (_is_registered_here(name) or name in installed()))


def installed() -> set[str]:
    """Returns the optimizers that other packages offer as entry points."""
    return set(entry_points(group="adabench.optimizers").names)


def _is_registered_here(name: str) -> bool:
    return name in getattr(sys.modules.get("optimizers.registry"), "registered", ())


def refuse_if_only_here(name: str) -> None:
    """Refuses an optimizer that the other processes of a run could not find."""
    if _is_registered_here(name) and name not in installed():
        raise InputError(
            f"'{name}' is registered in this process alone, and devices= starts others. "
            "Put it in a file of its own, and write optimizer=file.py:Name."
        )


@cache
def describe_plugin(kind: str, name: str) -> dict[str, Any]:
    """Returns the fields of a plug-in's spec."""
    where, _, attribute = name.rpartition(":")
    source = name
    if where.endswith(".py"):
        path = Path(where).expanduser().absolute()
        if not path.is_file():
            raise InputError(f"{kind}={name}: there is no file {path}. Check the path.")
        source, name = f"{path}:{attribute}", f"{path.name}:{attribute}"
    fields = _ask(kind, source)
    if "error" in fields:
        raise InputError(fields["error"])
    files = {path: file_hash(path) for path in fields["files"]}
    return fields | {"kind": kind, "name": name, "source": source, "files": files}


def _ask(kind: str, source: str) -> dict[str, Any]:
    if _is_registered_here(source):
        from bench.plugins.inspect_plugin import inspect_plugin

        return inspect_plugin(kind, source)
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch) / "answer.json"
        command = python_command("bench.plugins.inspect_plugin", kind, source, str(answer))
        status = subprocess.run(command, capture_output=True, check=False).returncode
        if not answer.exists():
            raise InputError(f"Loading {source} {describe_exit(status)}. Try importing it by itself.")
        return json.loads(answer.read_text())

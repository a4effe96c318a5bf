"""Finds a user's optimizer, task or measurement, and has a subprocess report what it declares."""

import json
import subprocess
import tempfile
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from bench.errors import InputError
from bench.plugins.registered import pack, registered_here
from bench.plugins.sources import code_hash
from bench.processes import describe_exit, python_command


def is_plugin(kind: str, name: str) -> bool:
    """Whether a name that is not built in has the form of a plug-in's, or belongs to one."""
    if name.endswith(".py"):
        raise InputError(f"{kind}={name} names a file only. Add the class, as in {kind}={name}:Name.")
    return ":" in name or (kind == "optimizer" and (bool(registered_here(name)) or name in installed()))


def installed() -> set[str]:
    """Returns the optimizers that other packages offer as entry points."""
    return set(entry_points(group="adabench.optimizers").names)


def describe_plugin(kind: str, name: str) -> dict[str, Any]:
    """Returns the fields of a plug-in's spec. In place of a version, it has the `code` to hash for one."""
    where, _, attribute = name.rpartition(":")
    if not where.endswith(".py"):
        return described(kind, name, name)
    path = Path(where).expanduser().absolute()
    if not path.is_file():
        raise InputError(f"{kind}={name}: there is no file {path}. Check the path.")
    return described(kind, f"{path.name}:{attribute}", f"{path}:{attribute}")


@cache
def described(kind: str, name: str, source: str) -> dict[str, Any]:
    """Does the work of `describe_plugin`, once for all the ways to write a file's path."""
    packed = pack(name) if kind == "optimizer" and registered_here(name) else {}
    fields = _ask(kind, source, packed)
    if fields.get("has_written"):  # it may have made a cache, which it reads from now on
        fields = _ask(kind, source, packed)
    fields.pop("has_written", None)
    if "error" in fields:
        raise InputError(fields["error"])
    files = {path: code_hash(path) for path in fields["files"]}
    # The first file is the plug-in's own, whose name does not matter. The others are imported by theirs.
    first, *others = files
    code = [
        files[first],
        sorted([_module_name(Path(path), Path(first).parent), files[path]] for path in others),
        packed.get("captured"),
    ]
    return (
        fields
        | {"kind": kind, "name": name, "source": source, "files": files, "code": code}
        | ({"pickled": packed["pickled"]} if packed else {})
    )


def _module_name(file: Path, home: Path) -> str:
    """Returns a file's path from the plug-in's folder or, if it lies elsewhere, from outside its package."""
    if not file.is_relative_to(home):
        home = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    return file.relative_to(home).as_posix()


def _ask(kind: str, source: str, packed: dict[str, Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch) / "answer.json"
        command = python_command("bench.plugins.inspect_plugin", kind, source, str(answer))
        ended = subprocess.run(command, input=json.dumps(packed).encode(), capture_output=True, check=False)
        if not answer.exists():
            raise InputError(
                f"Loading {source} {describe_exit(ended.returncode)}. Try importing it by itself."
            )
        return json.loads(answer.read_text())

"""Finds what a user's class defines to no effect, such as `delta` for `deltas`."""

import ast
import inspect
from collections.abc import Collection
from pathlib import Path

from bench.errors import InputError
from bench.plugins.sources import is_library
from optimizers.errors import suggestion


def refuse_unread(kind: type, base: type, optional: Collection[str] = ()) -> None:
    """Refuses a member that neither we nor the class's own files read: a default would silently apply.

    We read the members of `base` and of our subclasses of it, and the `optional` ones.
    """
    files = {each: Path(inspect.getfile(each)) for each in kind.__mro__ if issubclass(each, base)}
    own = {each: file for each, file in files.items() if file.suffix == ".py" and not is_library(file)}
    ours = [each for each in kind.__mro__ if each not in own]
    known = {name for each in ours for name in _members(each)} | {*optional}
    read = {name for file in set(own.values()) for name in _names_read(file)}
    for each in own:
        for name in (name for name in _members(each) if name not in known and name not in read):
            offered = {name for each in files.keys() - own for name in _members(each)} | {*optional}
            raise InputError(
                f"Nothing reads {each.__name__}.{name}. If another file does, start its name with _. "
                f"Otherwise, {suggestion(name, offered)}"
            )


def _members(kind: type) -> list[str]:
    return [name for name in (*vars(kind), *inspect.get_annotations(kind)) if not name.startswith("_")]


def _names_read(file: Path) -> set[str]:
    names: set[str] = set()
    for node in ast.walk(ast.parse(file.read_bytes())):
        match node:
            case ast.Attribute(value=ast.Name(id="k")):  # a claim's givens, which share names with it
                pass
            case (
                ast.Name(id=name, ctx=ast.Load())
                | ast.Attribute(attr=name, ctx=ast.Load())
                | ast.Constant(value=str(name))  # as in `getattr`
            ):
                names.add(name)
    return names

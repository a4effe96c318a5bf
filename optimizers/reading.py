"""Tells from an optimizer's source text whether anything could read one of its settings."""

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

LIBRARIES = {*sys.stdlib_module_names, "numpy", "torch"}


def may_be_read(factory: Callable[..., Any], key: str, index: int | None) -> bool:
    """Returns False only if the setting, or its element `index`, is just validated and stored by its name."""
    try:
        return any(_reads(ast.parse(text), key, index) for text in _sources(factory))
    except (OSError, TypeError):  # defined at a prompt
        return True


def _sources(factory: Callable[..., Any]) -> Iterator[str]:
    """Yields the modules that define it and its bases, and those that they import, other than libraries."""
    factory = factory.func if isinstance(factory, functools.partial) else factory
    defining = {inspect.getmodule(each) for each in getattr(factory, "__mro__", [factory, None])[:-1]}
    imported = {inspect.getmodule(value) for module in defining for value in vars(module).values()}
    own = {module for module in imported if module and module.__name__.partition(".")[0] not in LIBRARIES}
    return (inspect.getsource(module) for module in defining | own if module)


def _reads(node: ast.AST, key: str, index: int | None) -> bool:
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.If(body=[ast.Raise()], orelse=rest):
            children = list(rest)
        case ast.Subscript(value=whole, slice=ast.Constant(value=int(other))) if _is(whole, key):
            return index in (None, other)
        case ast.Assign(targets=[target], value=value) if _is(target, key) and _is(value, key):
            return False
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            children = [value for name, value in pairs if not (_is(name, key) and _is(value, key))]
        case ast.Call(func=ast.Name(id="dict"), args=arguments, keywords=named):
            children = [
                *arguments,
                *(each for each in named if not (each.arg == key and _is(each.value, key))),
            ]
    return _is(node, key) or any(_reads(child, key, index) for child in children)


def _is(node: ast.AST | None, key: str) -> bool:
    """Whether it is `key`, `"key"`, `something.key` or `something["key"]`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name == key
        case ast.Subscript(slice=ast.Constant(value=str(name))):
            return name == key
    return False

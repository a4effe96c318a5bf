"""What a Python object holds: its attributes and its items, to be read and to be put back."""

import argparse
import ast
import collections.abc as abc
import contextlib
import csv
import inspect
import io
import itertools
import json
import logging
import random
import re
import sys
import threading
from collections import OrderedDict, defaultdict, deque
from types import CellType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from optimizers.torch_private import DERIVED_ATTRIBUTES, WEIGHT_HOOKS

PLAIN = {type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size}
PLATFORM = {*sys.stdlib_module_names, "numpy", "torch", "lightning", "pandas"}
CONTAINERS = (OrderedDict, defaultdict, dict, list, set, deque, tuple, frozenset)
GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.BitGenerator)
# The classes of the platform whose instances are no more than their attributes.
ORDINARY = (
    *(SimpleNamespace, argparse.Namespace, nn.Module, Optimizer, RemovableHandle, torch.utils.data.Dataset),
    *(torch.optim.lr_scheduler.LRScheduler, torch.distributions.Distribution, torch.distributions.Transform),
)
LOCKS = type(threading.Lock()), type(threading.RLock())
WRITERS = io.IOBase, csv.DictWriter, type(csv.writer(io.StringIO()))
TOOLS = (logging.Logger, logging.Handler, re.Pattern, threading.Thread, ModuleType, *WRITERS, *LOCKS)


class Contents(NamedTuple):
    attributes: dict[str, Any]  # for a module's `__dict__`, its variables
    items: list[Any]  # a mapping's keys and values alternate


class Count(NamedTuple):
    """Stands for an `itertools.count` where it is now, since the count itself cannot be put back."""

    start: float
    step: float = 1


def contents(value: Any) -> Contents:
    """Returns a shallow copy of what it holds, but for the attributes that it lists in `not_saved`."""
    found = _attributes(value)
    skipped = {*not_saved(value if is_namespace(value) or inspect.isclass(value) else type(value))}
    return Contents({name: _frozen(found[name]) for name in found if name not in skipped}, _items(value))


def _frozen(value: Any) -> Any:
    if type(value) is itertools.count:
        with contextlib.suppress(ValueError):  # it counts in something other than plain numbers
            return Count(*ast.literal_eval(repr(value).removeprefix("count").replace(")", ",)")))
    return value


def not_saved(owner: Any) -> tuple[str, ...]:
    """Returns the names that a class or a module's `__dict__` declares to be no part of a run's state."""
    names = owner.get("not_saved", ()) if is_namespace(owner) else getattr(owner, "not_saved", ())
    return (names,) if isinstance(names, str) else (*names, *DERIVED_ATTRIBUTES)


def _attributes(value: Any) -> dict[str, Any]:
    if is_namespace(value) or inspect.isclass(value):
        variables = value if is_namespace(value) else vars(value)
        return {
            # torch replaces a class's `step` with a `hooked` one when it first builds an instance.
            name: vars(each)["__wrapped__"] if type(each) is FunctionType and "hooked" in vars(each) else each
            for name, each in variables.items()
            if not name.startswith("__") or type(each) is FunctionType
        }
    special = {
        CellType: ["cell_contents"],
        defaultdict: ["default_factory"],
        FunctionType: ["__kwdefaults__"],
        Tensor: ["requires_grad", *WEIGHT_HOOKS] if isinstance(value, Tensor) and value.is_leaf else [],
    }
    found = {}
    for name in (name for kind, names in special.items() if isinstance(value, kind) for name in names):
        with contextlib.suppress(ValueError):  # an empty cell
            found[name] = getattr(value, name)
    if hasattr(type(value), "__slots__") and is_ordinary(type(value)):
        state: Any = object.__getstate__(value)
        found |= state[1] if isinstance(state, tuple) else {}
    shows_items = is_mapping(value) and not isinstance(value, dict)  # as a weak dictionary's do
    return found | (vars(value) if type(value).__dictoffset__ and not shows_items else {})


def _items(value: Any) -> list[Any]:
    if isinstance(value, torch.Generator):
        return [json.dumps(value.get_state().tolist())]
    if isinstance(value, random.Random):
        return [json.dumps(random.Random.getstate(value))]
    if isinstance(value, np.random.RandomState | np.random.BitGenerator):
        state = value.get_state(legacy=False) if isinstance(value, np.random.RandomState) else value.state
        return [json.dumps(state, default=np.ndarray.tolist)]
    if is_mapping(value):
        return [each for pair in list(value.items()) for each in pair]
    return list(value) if isinstance(value, CONTAINERS) and not is_namespace(value) else []


def refill(value: Any, wanted: Contents) -> None:
    """Makes it hold what is `wanted`, in place, since other objects may refer to it."""
    now = contents(value)
    for name in now.attributes.keys() - wanted.attributes.keys():
        _assign(value, name)
    for name in changed_attributes(now, wanted):
        each = wanted.attributes[name]
        _assign(value, name, itertools.count(*each) if type(each) is Count else each)
    if not are_same(now.items, wanted.items):
        _set_items(value, wanted.items)


def _assign(owner: Any, name: str, *value: Any) -> None:
    """Sets an attribute or, given no value, deletes it."""
    kind: Any = type if inspect.isclass(owner) else object
    is_special = inspect.isdatadescriptor(getattr(type(owner), name, None))
    if is_namespace(owner) or not (kind is type or is_special):
        variables = owner if is_namespace(owner) else vars(owner)
        (variables.__setitem__ if value else variables.__delitem__)(name, *value)
    else:
        (kind.__setattr__ if value else kind.__delattr__)(owner, name, *value)


def _set_items(value: Any, items: list[Any]) -> None:
    if not isinstance(value, GENERATORS):
        value.clear()
        if is_mapping(value):
            for key, item in zip(items[::2], items[1::2], strict=True):
                value[key] = item
        else:
            (value.update if isinstance(value, set) else value.extend)(items)
        return
    state = json.loads(items[0])
    if isinstance(value, torch.Generator):
        value.set_state(torch.tensor(state, dtype=torch.uint8))
    elif isinstance(value, random.Random):
        value.setstate((state[0], tuple(state[1]), state[2]))
    elif isinstance(value, np.random.RandomState):
        value.set_state(state)
    else:
        value.state = state


def is_equal(before: Contents, now: Contents) -> bool:
    same_names = before.attributes.keys() == now.attributes.keys()
    return same_names and not changed_attributes(before, now) and are_same(before.items, now.items)


def changed_attributes(before: Contents, now: Contents) -> list[str]:
    missing = object()
    old = before.attributes
    return [name for name, value in now.attributes.items() if not _is_same(old.get(name, missing), value)]


def are_same(before: list[Any], now: list[Any]) -> bool:
    return len(before) == len(now) and all(map(_is_same, before, now))


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and (type(a) in PLAIN or type(a) is Count) and a == b)


def is_namespace(value: Any) -> bool:
    """Returns whether it is the `__dict__` of a module."""
    return type(value) is dict and "__builtins__" in value


def is_mapping(value: Any) -> bool:
    """Returns whether it is a dictionary, or another mutable mapping of the standard library."""
    is_standard = type(value).__module__ in ("weakref", "collections")
    is_mutable = isinstance(value, dict) or (is_standard and isinstance(value, abc.MutableMapping))
    return is_mutable and not is_namespace(value)


def is_array(value: Any) -> bool:
    """Returns whether it is a tensor, or a NumPy array of numbers."""
    return isinstance(value, Tensor) or (isinstance(value, np.ndarray) and value.dtype.kind in "biufc")


def is_ordinary(kind: type) -> bool:
    """Returns whether the instances of a class are no more than their attributes and items."""
    if issubclass(kind, CONTAINERS + ORDINARY):
        return not issubclass(kind, torch.jit.ScriptModule)
    is_python = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")
    return is_python and package_of(kind) not in PLATFORM


def is_tool(value: Any) -> bool:
    """Returns whether it serves a process and not a run, as a logger, a file or a compiled function does."""
    if isinstance(value, TOOLS) or (isinstance(value, np.memmap) and value.mode == "r"):
        return True
    if isinstance(value, FunctionType):
        return "__wrapped__" in vars(value) and value.__globals__["__name__"].partition(".")[0] == "torch"
    kind = type(value)
    if isinstance(value, (abc.Iterator, *CONTAINERS, *ORDINARY)) or not is_installed(kind.__module__):
        return False
    holds_one = kind.__dictoffset__ and any(isinstance(each, TOOLS) for each in vars(value).values())
    return hasattr(kind, "__del__") or bool(holds_one)


def is_installed(module: str) -> bool:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__") or ""
    return "site-packages" in file or "dist-packages" in file


def package_of(code: Any) -> str:
    return str(code.__module__).partition(".")[0]

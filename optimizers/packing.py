"""Any objects as plain data and back. Unlike pickle's, this way back calls only constructors listed here."""

import datetime
import functools
import inspect
import logging
import random
import re
import sys
import weakref
from collections import deque
from collections.abc import Callable
from enum import Enum
from fractions import Fraction
from pathlib import PosixPath
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from optimizers import contents as held
from optimizers.contents import PLAIN, Contents, contents, package_of, refill

ADDRESS = re.compile(r"[1-9]\d{8,19}")
# The arguments from which each of these classes makes an instance, which then gets its contents.
ARGUMENTS: dict[Any, Callable[[Any], tuple[Any, ...]]] = {
    deque: lambda each: ((), each.maxlen),
    range: lambda each: (each.start, each.stop, each.step),
    slice: lambda each: (each.start, each.stop, each.step),
    PosixPath: lambda each: (str(each),),
    datetime.datetime: lambda each: (*each.timetuple()[:6], each.microsecond, each.tzinfo),
    datetime.timedelta: lambda each: (each.days, each.seconds, each.microseconds),
    datetime.timezone: lambda each: (each.utcoffset(None),),
    Fraction: lambda each: each.as_integer_ratio(),
    weakref.ref: lambda each: (each(),),
    FunctionType: lambda f: (f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__),
    logging.Logger: lambda each: (each.name,),
    torch.Generator: lambda each: (each.device.type,),
    np.random.Generator: lambda each: (each.bit_generator,),
    np.random.RandomState: lambda each: (
        getattr(np.random, each.get_state(legacy=False)["bit_generator"])(),
    ),
    **dict.fromkeys((CellType, random.Random, weakref.WeakKeyDictionary), lambda _: ()),
    **dict.fromkeys((np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64), lambda _: ()),
}
BY_NAME = {f"{package_of(kind)}.{kind.__name__}": kind for kind in ARGUMENTS}


class Change(NamedTuple):
    """What to do to an object so that it holds what it should."""

    owner: Any
    attributes: dict[str, Any]
    items: list[Any] | None  # None leaves them
    deleted: tuple[str, ...] = ()


class Packer:
    """Lists the steps that make some objects again. A packed value is plain, or [the number of a step]."""

    def __init__(self, names: dict[int, str], addresses: dict[int, str], device: torch.device) -> None:
        """The process that unpacks has the objects that have `names`, and other `addresses` for them."""
        self._names, self._addresses, self._device = names, addresses, device
        self._steps: list[tuple[str, Any, list[Any]]] = []  # how, with which plain data, from which values
        self._numbers: dict[int, tuple[int, Any]] = {}  # by id, with the object, so that its id stays taken
        self._changes: list[Change] = []
        self._mentioned: dict[int, str] = {}  # the addresses that serve as keys, say
        self.lost: list[Any] = []  # the objects that cannot be made again

    def pack(self, value: Any, changes: list[Change]) -> dict[str, Any]:
        """Returns the data from which `unpack` makes `value`, and the `changes` to named objects."""
        self._changes += changes
        packed = self._pack(value)
        filled = [self._pack_change(change) for change in self._changes]  # each new object adds one
        return {"steps": self._steps, "changes": filled, "value": packed, "addresses": self._mentioned}

    def _pack_change(self, change: Change) -> tuple[Any, ...]:
        """Leaves out a tool that a variable or a cache has got: the code that made it makes it again."""
        owner, attributes, items, deleted = change
        if items and held.is_mapping(owner):
            pairs = zip(items[::2], items[1::2], strict=True)
            items = [each for pair in pairs if not self._is_new_tool(pair[1]) for each in pair]
        if id(owner) in self._names:
            attributes = {name: each for name, each in attributes.items() if not self._is_new_tool(each)}
        packed = {name: self._pack(each) for name, each in attributes.items()}
        return self._pack(owner), packed, items and [self._pack(each) for each in items], deleted

    def _is_new_tool(self, value: Any) -> bool:
        is_packed = type(value) in PLAIN or type(value) is logging.Logger or id(value) in self._names
        return not is_packed and held.is_tool(value)

    def _pack(self, value: Any) -> Any:
        if type(value) in PLAIN:
            numbers = map(int, ADDRESS.findall(str(value))) if type(value) in (int, str) else ()
            self._mentioned |= {each: self._addresses[each] for each in numbers if each in self._addresses}
            return value
        if id(value) not in self._numbers:
            how, data, arguments = self._recipe(value)
            self._steps.append((how, data, [self._pack(each) for each in arguments]))
            self._numbers[id(value)] = len(self._steps) - 1, value
            if how in ("tensor", "view", "blank", "call") and not isinstance(
                value, logging.Logger | Fraction | PosixPath
            ):
                self._changes.append(Change(value, *contents(value)))
        return [self._numbers[id(value)][0]]

    def _recipe(self, value: Any) -> tuple[str, Any, tuple[Any, ...]]:
        kind = type(value)
        if id(value) in self._names:
            return "named", self._names[id(value)], ()
        if kind in (Tensor, nn.Parameter):
            is_dense = value.layout == torch.strided and value.numel()
            if is_dense and (base := self._addresses.get(value.untyped_storage().data_ptr())):
                place = value.storage_offset(), tuple(value.shape), value.stride()
                return (
                    "view",
                    (base.removeprefix("*"), value.dtype, value.untyped_storage().nbytes(), place),
                    (),
                )
            return "tensor", (value.detach(), value.device != self._device, kind is nn.Parameter), ()
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            return "numpy", (torch.from_numpy(np.array(value)), np.isscalar(value)), ()
        if inspect.isclass(value) and _class_named(value.__module__, value.__qualname__) is value:
            return "class", (value.__module__, value.__qualname__), ()
        if isinstance(value, Enum):
            return "member", value.name, (kind,)
        if kind in (MethodType, BuiltinMethodType) and not isinstance(value.__self__, ModuleType | None):
            return "method", value.__name__, (value.__self__,)
        if kind is functools.partial:
            return "partial", list(value.keywords), (value.func, *value.keywords.values(), *value.args)
        is_foreign = kind is FunctionType and id(value.__code__) not in self._names
        if kind in ARGUMENTS and not is_foreign and not (kind is weakref.ref and value() is None):
            return "call", f"{package_of(kind)}.{kind.__name__}", ARGUMENTS[kind](value)
        if isinstance(value, tuple | frozenset):
            return "frozen", None, (kind, *value)
        if held.is_ordinary(kind) and not held.is_tool(value):
            return "blank", None, (kind,)
        self.lost.append(value)
        return "lost", None, ()


def unpack(packed: dict[str, Any], objects: dict[str, Any], device: torch.device) -> Any:
    """Makes the changes to the named `objects`, and returns the value. What was lost is left out, or None."""
    made: list[Any] = []
    moved = {
        old: objects[name[1:]].data_ptr() if name[0] == "*" else id(objects[name])
        for old, name in packed["addresses"].items()
    }

    def value_of(each: Any) -> Any:
        if type(each) is str:
            return ADDRESS.sub(lambda found: str(moved.get(int(found[0]), found[0])), each)
        return made[each[0]] if type(each) is list else moved.get(each, each) if type(each) is int else each

    def is_lost(each: Any) -> bool:
        return type(each) is list and packed["steps"][each[0]][0] == "lost"

    for how, data, arguments in packed["steps"]:
        made.append(_make(how, data, [value_of(each) for each in arguments], objects, device))
    changes = [(value_of(owner), *rest) for owner, *rest in packed["changes"]]
    # Mappings and sets come last, since the hash of a key may depend on what it holds.
    for owner, attributes, items, deleted in sorted(
        changes, key=lambda each: isinstance(each[0], dict | set)
    ):
        now = contents(owner)
        kept = {name: each for name, each in now.attributes.items() if name not in deleted}
        kept |= {name: value_of(each) for name, each in attributes.items() if not is_lost(each)}
        refill(owner, Contents(kept, now.items if items is None else [value_of(each) for each in items]))
    return value_of(packed["value"])


def _make(how: str, data: Any, arguments: list[Any], objects: dict[str, Any], device: torch.device) -> Any:
    match how, arguments:
        case "named", _:
            return objects[data]
        case "view", _:
            name, dtype, size, place = data
            if objects[name].untyped_storage().nbytes() != size:
                raise ValueError(f"{name} had moved into a larger buffer")
            return objects[name].new_empty(0, dtype=dtype).set_(objects[name].untyped_storage(), *place)
        case "tensor", _:
            entries = data[0].detach() if data[1] else data[0].detach().to(device)  # some stay on the host
            return nn.Parameter(entries, requires_grad=False) if data[2] else entries
        case "numpy", _:
            return data[0].numpy()[()] if data[1] else data[0].numpy()
        case "class", _:
            return _class_named(*data)
        case "member", [kind] if issubclass(kind, Enum):
            return kind[data]
        case "method", [owner] if inspect.isroutine(getattr(type(owner), data, getattr(owner, data))):
            return getattr(owner, data)
        case "partial", [function, *given]:
            return functools.partial(function, *given[len(data) :], **dict(zip(data, given, strict=False)))
        case "call", _:
            return (logging.getLogger if data == "logging.Logger" else BY_NAME[data])(*arguments)
        case "frozen", [kind, *items]:
            frozen: Any = tuple if issubclass(kind, tuple) else frozenset
            return frozen.__new__(kind, items)
        case "blank", [kind] if held.is_ordinary(kind):
            bases: tuple[Any, ...] = (*held.CONTAINERS, SimpleNamespace, object)
            return next(base for base in bases if issubclass(kind, base)).__new__(kind)
    return None


def _class_named(module: str, name: str) -> Any:
    """Returns a class of an imported module, if a checkpoint may name it."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    is_safe = inspect.isclass(found) and (
        found in PLAIN or held.is_ordinary(found) or issubclass(found, Enum)
    )
    return found if is_safe else None

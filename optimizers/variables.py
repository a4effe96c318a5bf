"""Finds all that a plug-in can keep state in: attributes, and global, class and closure variables."""

import functools
import inspect
import random
import re
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from optimizers import contents as held
from optimizers.contents import PLAIN, PLATFORM, Contents, contents, package_of, refill
from optimizers.loading import import_watchers, own_modules
from optimizers.torch_private import changes_in_place

SUITE = {"bench", "datamodules", "optimizers"}
MOST_ITEMS = 2000  # that are followed in one container, which may be a whole data set
MOST_COPIED = 2**20  # entries of an array that a snapshot copies, unless it is seen to be state

Link = tuple[str, Any]  # how a name goes on, and the object that it then names


def packages_of(plugins: Iterable[Any]) -> frozenset[str]:
    """Returns the packages that these objects' classes and their bases come from."""
    code = [each if isinstance(each, type | FunctionType) else type(each) for each in plugins]
    return frozenset(package_of(base) for each in code for base in getattr(each, "__mro__", [each]))


def is_own(module: Any, packages: frozenset[str]) -> bool:
    """Returns whether a module is the user's, or belongs to one of a plug-in's installed `packages`."""
    package = str(module).partition(".")[0]
    is_foreign = held.is_installed(str(module)) and package not in packages
    return package not in PLATFORM and package not in SUITE and not is_foreign


class Variables:
    """The objects that can be reached from some roots, each with a name and with what it holds now.

    A name is the way there, such as `optimizer.state['m']`, so another process finds the same names. A module
    of the user's that is imported later is added as it is right after its import.
    """

    most_items = MOST_ITEMS

    def __init__(self, roots: dict[str, Any]) -> None:
        self.objects: dict[str, Any] = {}
        self.names: dict[int, str] = {}  # by id
        self.held: dict[str, Contents] = {}  # by the objects that can be looked into
        self.late_modules: list[str] = []
        self._packages = packages_of(roots.values())
        models = {name: root for name, root in roots.items() if isinstance(root, nn.Module)}
        # Weights and layers get their usual names, however else they can be reached.
        parts = {
            f"{name}.{key}": part
            for name, model in models.items()
            for key, part in (*model.named_modules(), *model.named_parameters())
        }
        self._add(roots | parts)
        self._add(own_modules())
        import_watchers.add(self)

    def on_import(self, module: ModuleType) -> None:
        self.late_modules.append(module.__name__)
        self._add({module.__name__: module})

    def note(self, name: str, value: Any) -> None:
        """Is called for each object as it is found."""

    def _add(self, roots: dict[str, Any]) -> None:
        waiting = deque(roots.items())
        while waiting:
            name, value = waiting.popleft()
            if type(value) in PLAIN or id(value) in self.names:
                continue
            while name in self.objects:
                name += "'"
            self.objects[name], self.names[id(value)] = value, name
            if self._can_open(value):
                self.held[name] = contents(value)
                waiting.extend((name + way, each) for way, each in self._inside(value, self.held[name]))
            waiting.extend((name + way, each) for way, each in self._links(value))
            self.note(name, value)

    def _can_open(self, value: Any) -> bool:
        if inspect.isclass(value):
            return is_own(value.__module__, self._packages)
        if isinstance(value, FunctionType):
            return is_own(value.__globals__.get("__name__"), self._packages)
        if isinstance(value, (Tensor, CellType, *held.GENERATORS)):
            return not isinstance(value, random.SystemRandom)
        return (held.is_ordinary(type(value)) or held.is_mapping(value)) and not held.is_tool(value)

    def _inside(self, value: Any, found: Contents) -> Iterator[Link]:
        if held.is_namespace(value):  # only the variables that some code names are followed
            return
        yield from ((f".{name}", each) for name, each in found.attributes.items())
        if len(found.items) > self.most_items or isinstance(
            value, set | frozenset
        ):  # which have no fixed order
            return
        if not held.is_mapping(value):
            yield from ((f"[{place}]", each) for place, each in enumerate(found.items))
            return
        for place, (key, each) in enumerate(zip(found.items[::2], found.items[1::2], strict=True)):
            is_word = type(key) is str and not re.search("[0-9a-f]{8}", key)  # and not an address, say
            label = repr(key) if is_word else self.names.get(key if type(key) is int else id(key), place)
            yield from [(f"[{label}]", each), (f".keys()[{place}]", key)]

    def _links(self, value: Any) -> Iterator[Link]:
        """Yields what it refers to for good."""
        yield ".__class__", type(value)
        if isinstance(value, FunctionType):
            yield from self._links_of_function(value)
        elif isinstance(value, CodeType):
            yield from ((f".<{place}>", each) for place, each in enumerate(_inner_code(value)))
        elif inspect.isclass(value):
            yield ".__bases__", value.__bases__
        elif isinstance(value, ModuleType) and is_own(value.__name__, self._packages):
            yield ".__dict__", vars(value)
            yield from ((f".{name}", each) for name, each in contents(vars(value)).attributes.items())
        elif isinstance(value, weakref.ref):
            yield "()", value()
        for kind, names in FIXED_ATTRIBUTES.items():
            if isinstance(value, kind):
                yield from ((f".{name}", getattr(value, name)) for name in names)

    def _links_of_function(self, function: FunctionType) -> Iterator[Link]:
        variables = function.__globals__
        yield ".__wrapped__", vars(function).get("__wrapped__")
        if str(variables.get("__name__")).partition(".")[0] not in PLATFORM:
            cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
            yield from ((f".{name}", cell) for name, cell in cells)
        if is_own(variables.get("__name__"), self._packages):
            for name in ("__code__", "__globals__", "__defaults__"):
                yield f".{name}", getattr(function, name)
            named = (name for name in names_in(function.__code__) if name not in held.not_saved(variables))
            yield from ((f".{name}", variables.get(name)) for name in named if not name.startswith("__"))


FIXED_ATTRIBUTES: dict[Any, tuple[str, ...]] = {
    MethodType: ("__self__", "__func__"),
    BuiltinMethodType: ("__self__",),
    staticmethod | classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    type(functools.cache(abs)): ("__wrapped__",),
    np.random.Generator: ("bit_generator",),
}


def names_in(code: CodeType) -> list[str]:
    """Returns the global variables and attributes that code names, in its inner functions too."""
    return [*code.co_names, *(name for inner in _inner_code(code) for name in names_in(inner))]


def _inner_code(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]


class Snapshot(Variables):
    """Can put the objects back as they are now, but for the entries of trained weights and of data."""

    most_items = 200  # it is taken at every probe

    def __init__(self, roots: dict[str, Any]) -> None:
        self._copies: dict[str, tuple[Any, Any]] = {}  # the entries themselves, and a copy
        self._roots = roots
        super().__init__(roots)

    def retaken(self) -> "Snapshot":
        """Returns a snapshot of the present. Unless there are new objects, it is this one, updated."""
        for name in self._refilled():
            now = self.held[name] = contents(self.objects[name])
            inside = (*now.attributes.values(), *now.items)
            if any(type(each) not in PLAIN and id(each) not in self.names for each in inside):
                return Snapshot(self._roots)
        for name, value in self.objects.items():
            if held.is_array(value):
                self.note(name, value)
        return self

    def note(self, name: str, value: Any) -> None:
        if isinstance(value, nn.Parameter):  # a frozen one may be an average of the weights
            is_copied = not value.requires_grad
        else:
            is_copied = type(value) is Tensor and (
                value.numel() <= MOST_COPIED or changes_in_place(value) > 0
            )
        if is_copied and value.layout == torch.strided:
            self._copies[name] = value.data, value.data.clone()
        elif type(value) is np.ndarray and held.is_array(value) and value.size <= MOST_COPIED:
            self._copies[name] = value, value.copy()

    def changed(self) -> list[str]:
        """Returns the names of the objects that are no longer as they were."""
        return self._refilled() + self._rewritten()

    def restore(self) -> None:
        for name in self._refilled():
            refill(self.objects[name], self.held[name])
        for entries, copy in map(self._copies.__getitem__, self._rewritten()):
            entries[...] = copy

    def _refilled(self) -> list[str]:
        return [
            name for name, then in self.held.items() if not held.is_equal(then, contents(self.objects[name]))
        ]

    def _rewritten(self) -> list[str]:
        return [name for name, (a, b) in self._copies.items() if not ((a == b) | ((a != a) & (b != b))).all()]

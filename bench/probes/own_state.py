"""Where, outside its layers, a user's model may keep what its loss reads: a count of steps, say."""

import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import Dataset

from optimizers.contents import package_of
from optimizers.torch_private import changes_in_place
from optimizers.variables import SUITE, is_own, names_in, packages_of

MOST_ITEMS, MOST_ENTRIES = 100, 4096  # of a container and of a tensor that are copied in any case
FEW_CHANGES = 4  # in place, as when data is normalized


class Scope(NamedTuple):
    """Some variables of a class or of a module."""

    owner: Any
    names: frozenset[str]

    def values(self) -> dict[str, Any]:
        return {name: vars(self.owner)[name] for name in self.names & vars(self.owner).keys()}

    def assign(self, values: dict[str, Any]) -> None:
        for name, value in values.items():
            setattr(self.owner, name, value)


def own_objects(model: nn.Module) -> list[Any]:
    """Returns the plain objects of the user's classes that the model holds, such as a schedule for a loss."""
    held = {id(each): each for part in model.modules() for each in vars(part).values()}
    packages = _plugin_packages(model)
    return [
        each
        for each in held.values()
        if is_own(type(each).__module__, packages)
        and hasattr(each, "__dict__")
        and not isinstance(each, nn.Module | Optimizer | Dataset | type)
    ]


def own_scopes(model: nn.Module) -> list[Scope]:
    """Returns the class and global variables that the user's code in the model names."""
    owners, named = _names_in_own_code(frozenset(map(type, model.modules())), _plugin_packages(model))
    scopes = (
        Scope(owner, frozenset(name for name in named if _may_be_a_counter(vars(owner).get(name))))
        for owner in owners
    )
    return [scope for scope in scopes if scope.names]


def _plugin_packages(model: nn.Module) -> frozenset[str]:
    """Returns the packages of the model's class or, where that is our own wrapper, of the task inside it."""
    return packages_of(model.children() if package_of(type(model)) in SUITE else [model])


@cache
def _names_in_own_code(kinds: frozenset[type], packages: frozenset[str]) -> tuple[list[Any], set[str]]:
    """Returns the user's classes among these and their bases, with their modules, and the names they use."""
    classes = {base for kind in kinds for base in kind.__mro__ if is_own(base.__module__, packages)}
    functions = set(_functions_reached([each for kind in classes for each in vars(kind).values()], packages))
    named = {name for each in functions for name in names_in(each.__code__) if not name.startswith("__")}
    modules = {sys.modules[each.__module__] for each in functions if each.__module__ in sys.modules}
    return [*classes, *modules], named


def may_be_state(value: Any) -> bool:
    """Whether it is a plain tensor other than data, which is large and is not changed at every step."""
    if type(value) is not Tensor or value.requires_grad or value.layout != torch.strided:
        return False
    return value.numel() <= MOST_ENTRIES or changes_in_place(value) > FEW_CHANGES


def is_short_container(value: Any) -> bool:
    return type(value) in (dict, defaultdict, list, deque) and len(value) <= MOST_ITEMS


def _may_be_a_counter(value: Any) -> bool:
    if is_short_container(value):
        items = value.values() if isinstance(value, dict) else ()
        return all(may_be_state(item) for item in items if isinstance(item, Tensor))
    return type(value) in (bool, int, float) or may_be_state(value)


def _functions_reached(waiting: list[Any], packages: frozenset[str]) -> Iterator[FunctionType]:
    """Yields the user's functions among these objects, and those that they name."""
    seen = set()
    while waiting:
        each = waiting.pop()
        if isinstance(each, FunctionType) and is_own(each.__module__, packages) and each not in seen:
            seen.add(each)
            waiting += map(each.__globals__.get, names_in(each.__code__))
            yield each

"""Saves all that an optimizer has changed since it was made, as plain data for a checkpoint.

A `state_dict` that its author wrote is loaded first, and has the last word. It often misses a counter or an
inner optimizer, and torch's rounds to float32 when it is loaded, so the attributes are saved beside it.
"""

import contextlib
import copy
import io
import itertools
import random
import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass
from enum import Enum
from inspect import isclass, ismethod, isroutine
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optimizers.errors import OptimizerError
from optimizers.stepping import TORCH_OPTIMIZERS, promises, steps_in_place

PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)
SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, deque)}
MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, defaultdict, Counter)}
OPAQUE_PACKAGES = {*sys.stdlib_module_names, "numpy", "torch"}

Assignment = tuple[Any, str, Any]  # an object, the name of an attribute, and its saved value


@dataclass(frozen=True)
class _Unsaved:
    """Stands for an object that only the optimizer's own code could make again."""

    kind: str


def read_plain(path: Path) -> Any:
    """Reads what `torch.save` wrote, without running any code from it."""
    with torch.serialization.safe_globals([defaultdict, deque, dict, list]):
        return torch.load(path, map_location="cpu", weights_only=True)


class OptimizerState:
    """Saves and loads an optimizer. Make it right after that: what exists by then is saved as a number."""

    def __init__(self, optimizer: Optimizer, model: nn.Module) -> None:
        self.optimizer, self._weights = optimizer, list(model.parameters())
        self._is_complete = _has_complete_state_dict(optimizer)
        self._made: list[Any] = [dict, list, int, float, *model.modules(), *self._weights]
        self._numbers = {id(value): number for number, value in enumerate(self._made)}
        self._first_own = len(self._made)
        self._initial = {id(x): dict(vars(x)) for x in self._weights}  # the attributes of what exists now
        self._classes: dict[str, type] = {}  # by name alone, since a file's module is named after its path
        self._containers: dict[int, tuple[int, Any]] = {}  # by id, each with its number
        self._note(optimizer)
        for part in itertools.islice(self._made, self._first_own, None):  # last, as format 1 numbers none
            if id(part) not in self._initial and (type(part) is SimpleNamespace or _is_own(type(part))):
                self._note_attributes(part)

    def _note(self, value: Any) -> None:
        if type(value) in MAPPINGS.values() or type(value) in (list, set, deque):
            self._containers.setdefault(id(value), (len(self._containers), value))
        if type(value) in MAPPINGS.values():
            self._note([*value, *value.values(), getattr(value, "default_factory", None)])
        elif type(value) in SEQUENCES.values():
            for item in value:
                self._note(item)
        elif type(value) not in PLAIN and not _is_numpy(value) and id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._made)
            self._made.append(value)
            if isinstance(value, Optimizer) or (_is_own(type(value)) and not hasattr(value, "__slots__")):
                self._note_attributes(value)

    def _note_attributes(self, part: Any) -> None:
        self._classes |= _classes_in(type(part).__module__)
        self._initial[id(part)] = _attributes(part)
        self._note(tuple(self._initial[id(part)].values()))

    def save(self) -> dict[str, Any]:
        if self._is_complete:
            return self.optimizer.state_dict()
        own = {}
        for number, part in enumerate(self._made[self._first_own :], self._first_own):
            if _has_own_state_dict(part):
                with contextlib.suppress(Exception):  # its attributes may be enough
                    own[number] = self._encode(part.state_dict(), {})
        return {"whole": self._encode(self.optimizer, {}), "own": own, "addresses": self._addresses()}

    def load(self, state: dict[str, Any]) -> None:
        """Restores what `save` returned, or raises an `OptimizerError` that names what would be lost."""
        if "unsaved" in state:  # format 1
            raise _refusal(f"holds a {state['unsaved']}, which a checkpoint cannot")
        if "whole" not in state:
            self.optimizer.load_state_dict(state)
            return
        moves = zip(state.get("addresses", ()), self._addresses(), strict=False)
        self._moved = {old: new for old, new in moves if old}
        self._assignments: list[Assignment] = []
        self._refilled: dict[int, Any] = {}
        expected: dict[tuple, Any] = {}
        for number, saved in state.get("own", {}).items():
            leaves = self._leaves(self._decode(saved, {}), (number,))
            if not _unsaved_in(leaves):
                expected |= leaves
                with contextlib.suppress(Exception):  # what this leaves undone is found below
                    self._made[number].load_state_dict(self._decode(copy.deepcopy(saved), {}))
        assignments = self._read(state["whole"])
        left = [each for each in assignments if not self._was_rebuilt(*each)]
        if self._assign(left, expected) and len(left) == len(assignments):
            # Once more, into the lists and dicts that the constructor made, since a hook may hold them too.
            self._refilled = dict(self._containers.values())
            _set(self._read(state["whole"]))

    def _read(self, whole: Any) -> list[Assignment]:
        self._assignments = []
        self._decode(whole, {})
        assignments, self._assignments = self._assignments, []
        return assignments

    def _was_rebuilt(self, part: Any, name: str, saved: Any) -> bool:
        """Whether `load_state_dict` has made again what could not be saved. Refuses if that was needed."""
        leaves = self._leaves(saved)
        if (unsaved := _unsaved_in(leaves)) and self._differences(leaves, getattr(part, name, None)):
            raise _refusal(f"holds a {unsaved} in '{name}', which a checkpoint cannot")
        return bool(unsaved)

    def _assign(self, assignments: list[Assignment], expected: dict[tuple, Any]) -> bool:
        """Sets the attributes, but none that spoils an own `state_dict`. Returns whether it set them all."""

        def state_dicts() -> dict[int, Any]:
            return {number: self._made[number].state_dict() for number in {path[0] for path in expected}}

        def wrong() -> set[tuple]:
            try:
                now = state_dicts()
                volatile = self._differences(self._leaves(now), state_dicts())  # the time of day, say
                return self._differences(expected, now) - volatile
            except Exception:
                return set(expected)

        before, undo = wrong(), _set(assignments)
        if not wrong():
            return True
        _set(undo)
        for each in assignments:
            undo = _set([each])
            if (after := wrong()) <= before:
                before = after
            else:
                _set(undo)
        if before:
            where = min("/".join(map(str, path[1:])) for path in before).partition("\n")[0]
            raise _refusal(f"does not get '{where}' of its state_dict back when that is loaded")
        return False

    def _addresses(self) -> list[int]:
        """Returns the numbers by which an optimizer may know its objects, and which a new process changes."""
        return [*(x.data_ptr() for x in self._weights), *map(id, self._made[4:])]

    def _leaves(self, value: Any, path: tuple = (), above: tuple[int, ...] = ()) -> dict[tuple, Any]:
        """Returns all that `value` holds, by the keys that lead to it."""
        items: Any = ()
        if id(value) in above:
            return {}
        if isinstance(value, Mapping):
            items = value.items()
        elif isinstance(value, list | tuple | deque):
            items = enumerate(value)
        elif _is_own(type(value)) and id(value) not in self._numbers and not isinstance(value, _Unsaved):
            items = _attributes(value).items()
        else:
            return {path: value}
        inside = [self._leaves(item, (*path, key), (*above, id(value))) for key, item in items]
        return {key: leaf for leaves in inside for key, leaf in leaves.items()}

    def _differences(self, saved: dict[tuple, Any], value: Any) -> set[tuple]:
        found = self._leaves(value)
        same = {path for path in saved.keys() & found.keys() if self._is_same(saved[path], found[path])}
        return {*saved, *found} - same

    def _is_same(self, saved: Any, found: Any) -> bool:
        if isinstance(saved, _Unsaved):
            return type(found).__name__ == saved.kind and id(found) not in self._numbers
        if isinstance(saved, Tensor) and isinstance(found, Tensor) and saved is not found:
            a, b = (x.detach().to_dense().cpu() for x in (saved, found))
            return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())
        if _is_numpy(saved) or isinstance(saved, float):
            return np.array_equal(saved, found, equal_nan=_is_numpy(found) or isinstance(found, float))
        return saved is found or (type(saved) is type(found) and saved == found)

    def _encode(self, value: Any, seen: dict[int, tuple[int, Any]]) -> Any:
        """Returns a plain value, or [label, kind, content]. What was seen before is its label alone.

        The kind of what the constructor made is its number. A container's number comes last.
        """
        if type(value) in PLAIN:
            return value
        if id(value) in seen:
            return [seen[id(value)][0]]
        label, _ = seen[id(value)] = len(seen), value
        kind, module = type(value).__name__, type(value).__module__
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase) and not _is_own(type(value)):
            return [label, "unsaved", kind]
        if id(value) in self._numbers:
            return [label, self._numbers[id(value)], self._encode(self._changes(value), seen)]
        if isinstance(value, Tensor):
            return [label, "tensor", (value.detach(), value.device != self._weights[0].device)]
        if _is_numpy(value):
            return [label, "numpy", (torch.from_numpy(np.array(value)), np.isscalar(value))]
        if ismethod(value) and id(value.__self__) in self._numbers:
            return [label, "method", (self._numbers[id(value.__self__)], value.__name__)]
        if type(value) in MAPPINGS.values():
            parts = [getattr(value, "default_factory", None), *value, *value.values()]
        elif type(value) in SEQUENCES.values():
            parts = [getattr(value, "maxlen", None), *value]
        elif self._class(kind, module) is type(value):
            content = value.name if isinstance(value, Enum) else self._encode(_attributes(value), seen)
            return [label, "object", (kind, content, module)]
        else:
            return [label, "unsaved", kind]
        number = self._containers.get(id(value), ())[:1]
        return [label, kind, [self._encode(part, seen) for part in parts], *number]

    def _class(self, name: str, module: str = "") -> Any:
        return _classes_in(module).get(name) or self._classes.get(name)

    def _changes(self, made: Any) -> Any:
        if isinstance(made, torch.Generator):
            return made.get_state()
        if isinstance(made, np.random.Generator):
            return made.bit_generator.state
        if isinstance(made, random.Random | np.random.RandomState):
            return made.getstate() if isinstance(made, random.Random) else made.get_state()
        if (initial := self._initial.get(id(made))) is None:
            if isinstance(made, MutableMapping):
                return list(made.items())
            return made.detach() if isinstance(made, Tensor) else None
        return {
            name: value
            for name, value in _attributes(made).items()
            if self._may_have_changed(value, initial.get(name, self))
        }

    def _may_have_changed(self, value: Any, initial: Any) -> bool:
        """A constant, such as the rank, belongs to the process that resumes. So does a wrapped `step`."""
        if isroutine(value):
            return value is not initial and ismethod(value) and id(value.__self__) in self._numbers
        is_mutable = type(value) not in PLAIN and (id(value) in self._numbers or _is_data(value))
        return value is not initial or is_mutable

    def _decode(self, saved: Any, seen: dict[int, Any]) -> Any:
        if type(saved) is str:
            return re.sub(r"[1-9]\d{8,19}", lambda n: str(self._moved.get(int(n[0]), n[0])), saved)
        if not isinstance(saved, list):
            return self._moved.get(saved, saved) if type(saved) is int else saved
        if len(saved) == 1:
            return seen[saved[0]]
        label, kind, content, *number = saved
        if isinstance(kind, int):
            seen[label] = self._made[kind]
            self._apply(seen[label], self._decode(content, seen))
        elif kind == "tensor":  # some stay on the host
            seen[label] = content[0] if content[1] else content[0].to(self._weights[0].device)
        elif kind == "numpy":
            seen[label] = content[0].numpy()[()] if content[1] else content[0].numpy()
        elif kind == "method":
            seen[label] = getattr(self._made[content[0]], content[1])
        elif kind == "unsaved":
            seen[label] = _Unsaved(content)
        elif kind != "object":
            seen[label] = _container(kind, *(self._decode(part, seen) for part in content))
            made: Any = self._refilled.get(number[0]) if number else None
            if type(made) is type(seen[label]):
                made.clear()
                (made.extend if isinstance(made, list | deque) else made.update)(seen[label])
                seen[label] = made
        elif (cls := self._class(content[0], *content[2:])) is None:
            raise OptimizerError(f"The optimizer holds a {content[0]}. Import that at the top of its file.")
        elif issubclass(cls, Enum):
            seen[label] = cls[content[1]]
        else:
            seen[label] = object.__new__(cls)
            _set([(seen[label], *item) for item in self._decode(content[1], seen).items()])
        return seen[label]

    def _apply(self, made: Any, changes: Any) -> None:
        if changes is None:
            return
        if id(made) in self._initial:
            self._assignments += [(made, *item) for item in changes.items()]
        elif isinstance(made, Tensor):
            made.detach().copy_(changes)
        elif isinstance(made, MutableMapping):
            if unsaved := _unsaved_in(self._leaves(changes)):
                raise _refusal(f"holds a {unsaved}, which a checkpoint cannot")
            made.clear()
            made.update(changes)
        elif isinstance(made, np.random.Generator):
            made.bit_generator.state = changes
        elif isinstance(made, random.Random):
            made.setstate(changes)
        else:
            made.set_state(changes.cpu() if isinstance(changes, Tensor) else changes)


def _has_complete_state_dict(optimizer: Optimizer) -> bool:
    """torch's own have one, unless a factory has given them a hook or an attribute."""
    added = {name for name in vars(optimizer) if not name.startswith("_")} - {
        "defaults",
        "state",
        "param_groups",
    }
    is_stock = type(optimizer) in TORCH_OPTIMIZERS and steps_in_place(optimizer) and not added
    return is_stock or promises(optimizer, "complete_state_dict")


def _refusal(cause: str) -> OptimizerError:
    return OptimizerError(
        f"The optimizer {cause}. To resume runs, give it a state_dict of plain values, "
        "and a load_state_dict that makes all of its state again."
    )


def _unsaved_in(leaves: dict[tuple, Any]) -> str | None:
    """Returns the class name of the first object that could not be saved, be it a value or a key."""
    everything = (each for path, leaf in leaves.items() for each in (*path, *_members(leaf)))
    return next((each.kind for each in everything if isinstance(each, _Unsaved)), None)


def _members(leaf: Any) -> Any:
    return leaf if isinstance(leaf, set) else [leaf]


def _set(assignments: list[Assignment]) -> list[Assignment]:
    """Makes the assignments, and returns those that undo them."""
    undo = [(part, name, _attributes(part).get(name, value)) for part, name, value in assignments]
    for part, name, value in assignments:
        if name in getattr(part, "__dict__", ()):
            part.__dict__[name] = value
        else:
            object.__setattr__(part, name, value)
    return undo


def _attributes(value: Any) -> dict[str, Any]:
    """Returns its attributes, those in slots too."""
    state: Any = object.__getstate__(value) if hasattr(value, "__slots__") else None
    return getattr(value, "__dict__", {}) | (state[1] if isinstance(state, tuple) else {})


def _container(kind: str, option: Any, *items: Any) -> Any:
    if kind in SEQUENCES:
        return deque(items, option) if kind == "deque" else SEQUENCES[kind](items)
    pairs = dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))
    if kind != "defaultdict":
        return MAPPINGS[kind](pairs)
    return option if isinstance(option, _Unsaved) else defaultdict(option, pairs)


def _has_own_state_dict(part: Any) -> bool:
    """Whether it saves and loads itself, in another way than torch's optimizers do."""
    methods = {name: getattr(part, name, None) for name in ("state_dict", "load_state_dict")}
    functions = {name: getattr(method, "__func__", method) for name, method in methods.items()}
    is_own = any(function is not getattr(Optimizer, name) for name, function in functions.items())
    return is_own and not isclass(part) and all(map(callable, methods.values()))


def _is_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"


def _is_data(value: Any) -> bool:
    return _is_numpy(value) or isinstance(value, (Tensor, *SEQUENCES.values(), *MAPPINGS.values()))


def _is_own(kind: type) -> bool:
    """Whether its instances are ordinary Python objects, which their attributes describe."""
    is_ordinary = kind.__new__ is object.__new__ and not hasattr(kind, "__del__")
    is_foreign = kind.__module__.partition(".")[0] in OPAQUE_PACKAGES or issubclass(kind, nn.Module)
    return is_ordinary and not is_foreign


def _classes_in(module: str) -> dict[str, type]:
    """Returns the classes of an imported module whose instances a checkpoint can hold."""
    classes = filter(isclass, list(getattr(sys.modules.get(module), "__dict__", {}).values()))
    return {each.__name__: each for each in classes if _is_own(each) or issubclass(each, Enum)}

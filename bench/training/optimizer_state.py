"""All that an optimizer has changed since it was made, as plain data for a checkpoint.

A plug-in's `state_dict` often falls short without a word. It misses a counter kept in an attribute and the
optimizer inside a wrapper, may hold NumPy numbers or functions, and is rounded to float32 when it is loaded.
"""

import inspect
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bench.errors import InputError
from optimizers.stepping import TORCH_OPTIMIZERS, promises

PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device, torch.Size)
SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, deque)}
MAPPINGS: dict[str, Any] = {kind.__name__: kind for kind in (dict, OrderedDict, defaultdict, Counter)}
OPAQUE_PACKAGES = {*sys.stdlib_module_names, "numpy", "torch"}


class _NotPlain(Exception):
    """An object that the optimizer made during the run, and that only its own code could make again."""


class OptimizerState:
    """Saves and loads an optimizer. Make it right after that: what exists by then is saved as a number."""

    def __init__(self, optimizer: Optimizer, model: nn.Module) -> None:
        self.optimizer, self._device = optimizer, next(model.parameters()).device
        self._made: list[Any] = [dict, list, int, float, *model.modules(), *model.parameters()]
        self._numbers = {id(value): number for number, value in enumerate(self._made)}
        self._initial: dict[int, dict[str, Any]] = {}  # the attributes of the optimizer and of its parts
        self._classes: dict[str, type] = {}  # of the parts that it may make later
        self._note(optimizer)

    def _note(self, value: Any) -> None:
        if type(value) in MAPPINGS.values():
            self._note([*value, *value.values(), getattr(value, "default_factory", None)])
        elif type(value) in SEQUENCES.values():
            for item in value:
                self._note(item)
        elif type(value) not in PLAIN and not _is_numpy(value) and id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._made)
            self._made.append(value)
            if isinstance(value, Optimizer) or (hasattr(value, "__dict__") and _is_own(type(value))):
                self._classes |= _classes_beside(type(value))
                self._initial[id(value)] = dict(vars(value))
                self._note(vars(value))

    def save(self) -> dict[str, Any]:
        kind = type(self.optimizer)
        if kind not in TORCH_OPTIMIZERS and not promises(self.optimizer, "complete_state_dict"):
            try:
                return {"whole": self._encode(self.optimizer, {})}
            except _NotPlain as error:
                if kind.state_dict is Optimizer.state_dict:  # the run can still end, if it is not stopped
                    return {"unsaved": str(error)}
        return self.optimizer.state_dict()

    def load(self, state: dict[str, Any]) -> None:
        if "unsaved" in state:
            raise InputError(
                f"The optimizer holds a {state['unsaved']}, which a checkpoint cannot. "
                "To resume runs, give it a state_dict and a load_state_dict of plain values. "
                "Delete checkpoint.pt to start this one afresh."
            )
        if "whole" in state:
            self._decode(state["whole"], {})
        else:
            self.optimizer.load_state_dict(state)

    def _encode(self, value: Any, seen: dict[int, tuple[int, Any]]) -> Any:
        """Returns a plain value, or [label, kind, content]. What was seen before is its label alone."""
        if type(value) in PLAIN:
            return value
        if id(value) in seen:
            return [seen[id(value)][0]]
        label, _ = seen[id(value)] = len(seen), value
        kind = type(value).__name__
        if id(value) in self._numbers:
            return [label, self._numbers[id(value)], self._encode(self._changes(value), seen)]
        if isinstance(value, Tensor):
            return [label, "tensor", (value.detach(), value.device != self._device)]
        if _is_numpy(value):
            return [label, "numpy", (torch.from_numpy(np.array(value)), np.isscalar(value))]
        if self._classes.get(kind) is type(value):
            return [label, "object", (kind, self._encode(vars(value), seen))]
        if type(value) in MAPPINGS.values():
            parts = [getattr(value, "default_factory", None), *value, *value.values()]
        elif type(value) in SEQUENCES.values():
            parts = [getattr(value, "maxlen", None), *value]
        else:
            raise _NotPlain(kind)
        return [label, kind, [self._encode(part, seen) for part in parts]]

    def _changes(self, made: Any) -> Any:
        if isinstance(made, torch.Generator):
            return made.get_state()
        if isinstance(made, Tensor) and not isinstance(made, nn.Parameter):
            return made.detach()
        if (initial := self._initial.get(id(made))) is None:
            return None
        # A constant, such as the rank, belongs to the process that resumes. So does a wrapped `step`.
        return {
            name: value
            for name, value in vars(made).items()
            if not inspect.isroutine(value)
            and not (type(value) in PLAIN and value is initial.get(name, self))
        }

    def _decode(self, saved: Any, seen: dict[int, Any]) -> Any:
        if not isinstance(saved, list):
            return saved
        if len(saved) == 1:
            return seen[saved[0]]
        label, kind, content = saved
        if isinstance(kind, int):
            seen[label] = self._made[kind]
            _apply(seen[label], self._decode(content, seen))
        elif kind == "tensor":
            seen[label] = content[0] if content[1] else content[0].to(self._device)  # some stay on the host
        elif kind == "object":
            seen[label] = object.__new__(self._classes[content[0]])
            _apply(seen[label], self._decode(content[1], seen))
        elif kind == "numpy":
            seen[label] = content[0].numpy()[()] if content[1] else content[0].numpy()
        else:
            seen[label] = _container(kind, *(self._decode(part, seen) for part in content))
        return seen[label]


def _container(kind: str, option: Any, *items: Any) -> Any:
    if kind in SEQUENCES:
        return deque(items, option) if kind == "deque" else SEQUENCES[kind](items)
    pairs = dict(zip(items[: len(items) // 2], items[len(items) // 2 :], strict=True))
    return defaultdict(option, pairs) if kind == "defaultdict" else MAPPINGS[kind](pairs)


def _apply(made: Any, changes: Any) -> None:
    if changes is None:
        return
    if isinstance(made, torch.Generator):
        made.set_state(changes.cpu())
    elif isinstance(made, Tensor):
        made.detach().copy_(changes)
    else:
        vars(made).update(changes)


def _is_numpy(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"


def _is_own(kind: type) -> bool:
    """Whether its instances are ordinary Python objects, which their attributes describe."""
    is_ordinary = (
        kind.__new__ is object.__new__ and not hasattr(kind, "__slots__") and not hasattr(kind, "__del__")
    )
    is_foreign = kind.__module__.partition(".")[0] in OPAQUE_PACKAGES or issubclass(kind, nn.Module)
    return is_ordinary and not is_foreign


def _classes_beside(kind: type) -> dict[str, type]:
    names = getattr(sys.modules.get(kind.__module__), "__dict__", {})
    return {each.__name__: each for each in names.values() if inspect.isclass(each) and _is_own(each)}

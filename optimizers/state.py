"""Saves all that an optimizer and its task have changed since they were made, as plain data.

A `state_dict` that an author wrote has the last word. But it often misses a counter or a global variable, and
torch's rounds to float32 when it is loaded, so whatever has changed is saved beside it.
"""

import array
import contextlib
import inspect
import io
import pickle
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from optimizers import contents as held
from optimizers.contents import PLAIN, contents
from optimizers.errors import OptimizerError
from optimizers.loading import import_own
from optimizers.packing import Change, Packer, unpack
from optimizers.stepping import TORCH_OPTIMIZERS, promises, steps_in_place
from optimizers.torch_private import changes_in_place
from optimizers.variables import MOST_ITEMS, Variables

FIX = (
    "To resume runs, keep plain values there, or make it again in a load_state_dict. "
    "If it is only a cache, name its variable in a tuple not_saved of its class or module."
)


def read_plain(path: Path | IO[bytes]) -> Any:
    """Reads what `torch.save` wrote, without running any code from it."""
    with torch.serialization.safe_globals([defaultdict, deque, dict, list]):
        return torch.load(path, map_location="cpu", weights_only=True)


class RunState(Variables):
    """Make it right after the optimizer. The model's `state_dict` is for the caller to save and load."""

    def __init__(self, optimizer: Optimizer, model: nn.Module, **others: Any) -> None:
        self._optimizer, self._device = optimizer, next(model.parameters()).device
        self._is_complete = _has_complete_state_dict(optimizer)
        self._of_model = {id(each) for each in model.state_dict(keep_vars=True).values()}
        self._checksums: dict[str, Any] = {}
        own = getattr(optimizer, "rule", None) if self._is_complete else optimizer
        self._roots = {"task": model, "optimizer": own, **others}
        super().__init__(self._roots)

    def note(self, name: str, value: Any) -> None:
        if id(value) not in self._of_model and (checksum := _checksum(value)) is not None:
            self._checksums[name] = checksum

    def save(self) -> dict[str, Any]:
        rewritten = {name for name, then in self._checksums.items() if _checksum(self.objects[name]) != then}
        entries = {name: self.objects[name] for name in rewritten if held.is_array(self.objects[name])}
        changes = [change for name in self.held if (change := self._change(name, name in rewritten))]
        packer = self._packer(self.names)
        packed = packer.pack(None, changes)
        advanced = [self.objects[name] for name in sorted(rewritten - entries.keys() - self.held.keys())]
        places = Variables(self._roots).names if advanced or packer.lost else {}
        lost = [*packer.lost, *(each for each in advanced if id(each) in places)]
        saved = {
            "modules": self.late_modules,
            "changes": packed,
            "entries": {name: _as_tensor(each) for name, each in entries.items()},
            "lost": [(type(each).__name__, places.get(id(each), "a collection")) for each in lost],
            "own": dict(self._own_state_dicts()),
            "hooks": RemovableHandle.next_id,
        }
        return (self._optimizer.state_dict() if self._is_complete else {}) | {"variables": saved}

    def _change(self, name: str, is_rewritten: bool) -> Change | None:
        """Returns what has changed in an object. A constant, such as the rank, belongs to each process."""
        before, now = self.held[name], contents(self.objects[name])
        attributes = {key: now.attributes[key] for key in held.changed_attributes(before, now)}
        items = now.items if is_rewritten or not held.are_same(before.items, now.items) else None
        deleted = tuple(before.attributes.keys() - now.attributes.keys())
        is_changed = attributes or deleted or items is not None
        return Change(self.objects[name], attributes, items, deleted) if is_changed else None

    def _packer(self, names: dict[int, str]) -> Packer:
        tensors = {name: x for name, x in self.objects.items() if type(x) in (Tensor, nn.Parameter)}
        pointers = {
            x.data_ptr(): f"*{name}" for name, x in reversed(tensors.items()) if x.layout == torch.strided
        }
        return Packer(names, self.names | pointers, self._device)

    def _own_state_dicts(self) -> Iterator[tuple[str, Any]]:
        containers = {id(each) for each in self.objects.values() if isinstance(each, dict | list)}
        for name in (name for name in self.held if _has_own_state_dict(self.objects[name])):
            packer = self._packer({key: self.names[key] for key in self.names.keys() - containers})
            with contextlib.suppress(Exception):  # its attributes may be enough
                packed = packer.pack(self.objects[name].state_dict(), [])
                yield from [] if packer.lost else [(name, packed)]

    def load(self, state: dict[str, Any]) -> None:
        """Restores what `save` returned, or raises an `OptimizerError` that names what would be lost."""
        if self._is_complete or "variables" not in state:  # format 1 has the state_dict alone
            self._optimizer.load_state_dict({key: state[key] for key in state.keys() - {"variables"}})
        if not (saved := state.get("variables")):
            return
        for module in saved["modules"]:
            import_own(module)
        try:
            for name, entries in saved["entries"].items():
                _overwrite(self.objects[name], entries)
            unpack(saved["changes"], self.objects, self._device)
        except Exception as error:
            self._check_remade(saved["lost"])
            raise OptimizerError(f"The run's variables cannot be restored ({error!r}). {FIX}") from None
        RemovableHandle.next_id = max(RemovableHandle.next_id, saved["hooks"])
        for name, packed in saved["own"].items():
            self._load_own(name, packed, is_needed=bool(saved["lost"]))
        self._check_remade(saved["lost"])

    def _load_own(self, name: str, packed: dict[str, Any], is_needed: bool) -> None:
        """Loads an own `state_dict`, unless the object returns that already: loading may round."""
        part, saved = self.objects[name], unpack(packed, self.objects, self._device)
        expected = _leaves(saved)

        def wrong() -> set[str]:
            try:
                now, again = _leaves(part.state_dict()), _leaves(part.state_dict())
            except Exception:
                return set(expected)
            steady = (key for key in expected | now if now.get(key) == again.get(key))  # unlike the time
            return {key for key in steady if now.get(key) != expected.get(key)}

        if is_needed or wrong():
            with contextlib.suppress(Exception):  # what this leaves undone is found next
                part.load_state_dict(saved)
            if keys := wrong():
                raise OptimizerError(
                    f"The {name} does not get '{min(keys)[1:]}' of its state_dict back when that is loaded. "
                    "To resume runs, make all of it again in load_state_dict."
                )

    def _check_remade(self, lost: list[tuple[str, str]]) -> None:
        """Refuses to go on unless the plug-in's own code has made as many such objects as were lost."""
        remade = Counter(
            type(each).__name__
            for each in (Variables(self._roots).objects.values() if lost else ())
            if (name := self.names.get(id(each))) is None
            or (type(then := self._checksums.get(name)) is int and then != _checksum(each))
        )
        for kind, place in lost:
            remade[kind] -= 1
            if remade[kind] < 0:
                raise OptimizerError(f"The run holds a {kind} in {place}, which a checkpoint cannot. {FIX}")


def _has_complete_state_dict(optimizer: Optimizer) -> bool:
    """Returns whether it promises one. torch's have one, unless a factory added a hook or an attribute."""
    public = {name for name in vars(optimizer) if not name.startswith("_")}
    is_stock = type(optimizer) in TORCH_OPTIMIZERS and public <= {"defaults", "state", "param_groups"}
    return (is_stock and steps_in_place(optimizer)) or promises(optimizer, "complete_state_dict")


def _has_own_state_dict(part: Any) -> bool:
    """Returns whether it saves and loads itself, in another way than torch's optimizers and layers do."""
    if inspect.isclass(part) or isinstance(part, (Tensor, *held.CONTAINERS)):
        return False
    methods = {name: getattr(part, name, None) for name in ("state_dict", "load_state_dict")}
    usual = [getattr(kind, name) for kind in (Optimizer, nn.Module) for name in methods]
    is_own = any(getattr(method, "__func__", method) not in usual for method in methods.values())
    return is_own and all(map(callable, methods.values()))


class _TensorsByIdentity(pickle.Pickler):
    """Leaves tensors' entries out. Pickle would write a whole data set for each row that is a view of it."""

    def persistent_id(self, value: Any) -> Any:
        return (id(value), changes_in_place(value)) if isinstance(value, Tensor) else None


def _checksum(value: Any) -> Any:
    """Returns a value that changes with all that `contents` does not show of an object, or else None."""
    with contextlib.suppress(Exception):
        if isinstance(value, Tensor):
            entries = value.detach().to_dense().cpu().contiguous().flatten().view(torch.uint8)
            return value.shape, value.dtype, zlib.crc32(entries.numpy().data)
        if isinstance(value, np.ndarray) and held.is_array(value):
            return zlib.crc32(np.ascontiguousarray(value).data) if value.flags.writeable else None
        if inspect.isgenerator(value) and inspect.getgeneratorstate(value) == inspect.GEN_CREATED:
            return 0
        is_long = isinstance(value, dict | list | deque) and len(contents(value).items) > MOST_ITEMS
        if is_long or isinstance(value, Iterator | np.ndarray | bytearray | array.array):
            _TensorsByIdentity(file := io.BytesIO()).dump(value)
            return zlib.crc32(file.getbuffer())
    # Nothing shows whether such an iterator has advanced, so it counts as changed.
    return object() if isinstance(value, Iterator) and not held.is_tool(value) else None


def _as_tensor(entries: Tensor | np.ndarray) -> Tensor:
    return entries.detach() if isinstance(entries, Tensor) else torch.from_numpy(entries.copy())


def _overwrite(target: Any, entries: Tensor) -> None:
    if isinstance(target, np.ndarray):
        target[...] = entries.numpy()
    elif (target.shape, target.dtype) == (entries.shape, entries.dtype):
        target.data.copy_(entries)
    else:
        target.data = entries.to(target.device)


def checksum_of(saved: dict[str, Any]) -> int:
    """Returns a number that is equal in two processes whose `RunState.save` found the same changes."""
    return zlib.crc32(repr(_leaves(saved["variables"])).encode())


def _leaves(value: Any, path: str = "", above: tuple[int, ...] = ()) -> dict[str, Any]:
    """Returns something to compare for each value in a `state_dict`, by the keys that lead to it."""
    pairs: Any
    if isinstance(value, Mapping | list | tuple | deque):
        pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
    elif held.is_ordinary(type(value)) and not isinstance(value, nn.Module | Optimizer):
        pairs = contents(value).attributes.items()
    elif type(value) in PLAIN or isinstance(value, np.generic):
        return {path: repr(value)}
    else:
        return {path: _checksum(value) if held.is_array(value) else type(value)}
    leaves: dict[str, Any] = {}
    for place, (key, each) in enumerate(() if id(value) in above else pairs):
        label = key if type(key) in PLAIN else id(key) if isinstance(key, Tensor) else place
        leaves |= _leaves(each, f"{path}/{label}", (*above, id(value)))
    return leaves

"""What a class or function of a script reads as it runs, as plain values for a run's id."""

import dis
import functools
import hashlib
import inspect
import re
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

NOT_BEHAVIOUR = (
    "__doc__",
    "__module__",
    "__firstlineno__",
    "__static_attributes__",
    "__dict__",
    "__weakref__",
)


def is_by_value(value: Any) -> bool:
    """Whether no other process could import it."""
    return getattr(value, "__module__", "") == "__main__" or "<" in getattr(value, "__qualname__", "")


def captured(value: Any, seen: dict[int, Any]) -> Any:
    """Describes data by its content, a script's code by its instructions, and other code by its name."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [captured(item, seen) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(captured(item, seen)) for item in value)
    if isinstance(value, torch.Tensor | np.ndarray):
        return [str(value.dtype), hashlib.sha256(repr(value.tolist()).encode()).hexdigest()]
    if id(value) in seen:
        return f"the object seen as number {list(seen).index(id(value))}"
    seen[id(value)] = value
    return captured(_parts(value), seen)


def _parts(value: Any) -> Any:
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, ModuleType):
        return value.__name__
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, CodeType):
        return [(each.opname, each.argval) for each in dis.get_instructions(value) if each.opname != "NOP"]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if hasattr(value, "__func__"):  # a method
        return [value.__func__, getattr(value, "__self__", None)]
    if inspect.isroutine(value) or inspect.isclass(value):
        value = inspect.unwrap(value)
        if not is_by_value(value):
            return f"{getattr(value, '__module__', '')}.{value.__name__}"
    if isinstance(value, FunctionType):
        names = {
            name: value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__
        }
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, names, cells, value.__defaults__, value.__kwdefaults__]
    own = {key: item for key, item in getattr(value, "__dict__", {}).items() if key not in NOT_BEHAVIOUR}
    if inspect.isclass(value):
        return [own, value.__bases__]
    # Anything else shows its content in its attributes or in its text, whose addresses mean nothing.
    has_text = type(value).__repr__ is not object.__repr__
    is_opened = is_by_value(value) or isinstance(value, torch.nn.Module) or not has_text
    return [type(value), own if is_opened else re.sub(r"0x[0-9a-f]+", "", repr(value))]


def _names_in(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names_in(each))]

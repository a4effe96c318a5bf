"""An optimizer that a script registered in its own process, carried to the processes that run it.

A class of an importable module goes by its name, and is read from the disk. Any other goes by value.
"""

import base64
import inspect
import pickle
import sys
from pathlib import Path
from types import CodeType
from typing import Any

import psutil

import optimizers
from bench.errors import InputError

ATTRIBUTES = ("limits", "search", "parameter_groups", "switches")  # that `register` may have set
START_SECONDS = 2  # a process's start time is not known more exactly


def registered_here(name: str) -> Any:
    """Returns what this process has registered under a name, if anything."""
    return getattr(sys.modules.get("optimizers.registry"), "registered", {}).get(name)


def pack(name: str) -> dict[str, Any]:
    """Returns the optimizer `pickled`, its `file`, and the values that it `captured` from a script."""
    import cloudpickle

    factory = registered_here(name)
    file = Path(optimizers.describe(name)["file"])
    is_by_value = factory.__module__ == "__main__" or "<locals>" in factory.__qualname__
    if (
        is_by_value
        and file.is_file()
        and file.stat().st_mtime > psutil.Process().create_time() + START_SECONDS
    ):
        raise InputError(
            f"{file} was edited after this process read '{name}' from it. Start the script again."
        )
    attributes = {key: getattr(factory, key) for key in ATTRIBUTES if key in vars(factory)}
    try:
        pickled = base64.b64encode(cloudpickle.dumps((factory, attributes))).decode()
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"'{name}' cannot be sent to the process that runs it: {error}. "
            "Put it in a file of its own, and write optimizer=file.py:Name."
        ) from None
    return {
        "pickled": pickled,
        "file": str(file),
        "captured": _captured(factory, set()) if is_by_value else {},
    }


def _captured(value: Any, seen: set[int]) -> Any:
    """Returns the plain values that a class or function of a script reads, such as the script's variables."""
    if isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        return [_captured(item, seen) for item in value]
    if isinstance(value, dict):
        return {str(key): _captured(item, seen) for key, item in value.items() if isinstance(key, str | int)}
    value = inspect.unwrap(getattr(value, "__func__", value)) if callable(value) else value
    is_of_script = getattr(value, "__module__", "") == "__main__" or "<locals>" in getattr(
        value, "__qualname__", ""
    )
    if not is_of_script or id(value) in seen:
        return None
    seen.add(id(value))
    if inspect.isfunction(value):
        names = {
            name: value.__globals__[name] for name in _names_in(value.__code__) if name in value.__globals__
        }
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return _captured([names, cells, value.__defaults__, value.__kwdefaults__], seen)
    ignored = ("__doc__", "__module__", "__firstlineno__", "__static_attributes__")
    own = {key: item for key, item in getattr(value, "__dict__", {}).items() if key not in ignored}
    return _captured([own, getattr(value, "__bases__", ())], seen)


def _names_in(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each)),
    ]


def register_pickled(name: str, pickled: str) -> None:
    """Registers in this process what `pack` made of an optimizer."""
    from optimizers.registry import registered

    registered[name], attributes = pickle.loads(base64.b64decode(pickled))
    for key in attributes.keys() - vars(registered[name]).keys():
        setattr(registered[name], key, attributes[key])

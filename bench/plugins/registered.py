"""An optimizer that a script registered in its own process, carried to the processes that run it.

A class of an importable module goes by its name, and is read from the disk, with what the caller has assigned
to it since. Any other goes by value.
"""

import base64
import inspect
import pickle
import sys
from pathlib import Path
from typing import Any

import psutil

from bench.errors import InputError

START_SECONDS = 2  # a process's start time is not known more exactly

Assignment = tuple[Any, str, Any]  # an object, the name of an attribute, and its value


def registered_here(name: str) -> Any:
    """Returns what this process has registered under a name, if anything."""
    return getattr(sys.modules.get("optimizers.registry"), "registered", {}).get(name)


def pack(name: str) -> dict[str, Any]:
    """Returns the optimizer `pickled`, its `file`, and the values that it `captured` from the caller."""
    import cloudpickle

    from bench.plugins.captured import captured, is_by_value
    from optimizers.registry import as_registered, origin

    factory = registered_here(name)
    file, started = Path(origin(factory)[0]), psutil.Process().create_time()
    if is_by_value(factory) and file.is_file() and file.stat().st_mtime > started + START_SECONDS:
        raise InputError(
            f"{file} was edited after this process read '{name}' from it. Start the script again."
        )
    attributes, *as_then = as_registered[name]
    changes = [] if is_by_value(factory) else _changes(factory, *as_then)
    try:
        pickled = base64.b64encode(cloudpickle.dumps((factory, attributes, changes))).decode()
    except (pickle.PicklingError, TypeError) as error:
        raise InputError(
            f"'{name}' cannot be sent to the process that runs it: {error}. "
            "Put it in a file of its own, and write optimizer=file.py:Name."
        ) from None
    return {"pickled": pickled, "file": str(file), "captured": captured([factory, attributes, changes], {})}


def _changes(factory: Any, attributes: dict[str, Any], variables: dict[str, Any]) -> list[Assignment]:
    """Returns what the caller has assigned, in the optimizer and in its module, since it was registered."""
    module, changes = inspect.getmodule(factory), list[Assignment]()
    for key, now in vars(factory).items():
        # torch replaces `step` with a `hooked` one when it first builds an instance.
        if now is not attributes.get(key) and not key.startswith("__") and not hasattr(now, "hooked"):
            changes.append((factory, key, now))
    for key, then in variables.items():
        if (now := getattr(module, key, then)) is not then and not key.startswith("__"):
            changes.append((module, key, now))
    return changes


def register_pickled(name: str, pickled: str) -> None:
    """Registers in this process what `pack` made of an optimizer."""
    from optimizers.registry import registered

    registered[name], attributes, changes = pickle.loads(base64.b64decode(pickled))
    for key in attributes.keys() - vars(registered[name]).keys():
        setattr(registered[name], key, attributes[key])
    for owner, key, value in changes:
        setattr(owner, key, value)

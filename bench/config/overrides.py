"""`key=value` arguments as a dictionary. Values follow Hydra's grammar; paths and names need no quoting."""

import contextlib
import itertools
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bench.errors import InputError

MOST_VALUES = 1_000_000
MOST_BRACKETS = 10  # within one another
VERBATIM = {"results", "experiment", "launcher", "sweep", "output", "runs", "wandb.project", "wandb.entity"}
NAMES = {"task", "optimizer", "data"}


class Axis(tuple[Any, ...]):
    """The values that a sweep takes one setting through: `a,b,c` or `range(1,10,2)`."""


def values(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, Axis) else (value,)


def parse(arguments: Iterable[str]) -> dict[str, Any]:
    """Returns dotted keys with their values; a comma list or a range becomes an `Axis`."""
    overrides: dict[str, Any] = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        key = key.lstrip("+")  # Hydra's mark for a new key
        if not equals or not key or key.startswith("-"):
            raise InputError(f"Cannot read '{argument}'. Write settings as key=value, as in steps=100.")
        if key in overrides:
            raise InputError(f"'{key}' is given twice. Keep one, or sweep over both with {key}=a,b.")
        if not text:
            raise InputError(f"'{key}=' has no value. Give one, or leave the setting out.")
        overrides[key] = parse_value(key, text)
    return overrides


def parse_single(arguments: Iterable[str]) -> dict[str, Any]:
    """As `parse`, for commands that take one value a setting."""
    overrides = parse(arguments)
    for key, value in overrides.items():
        if isinstance(value, Axis):
            raise InputError(
                f"'{key}' has several values. Use `sweep` to run them all, or write [a,b] for a list."
            )
    return overrides


def parse_value(key: str, text: str, folder: Path = Path()) -> Any:
    """Returns what `text` means as the value of `key`. Relative paths start from `folder`."""
    if key in VERBATIM or key.startswith("launcher."):
        return text
    if key in NAMES:
        return _names(text, folder)
    if key in ("measure", "claims"):
        return [name.strip() for name in text.removeprefix("[").removesuffix("]").split(",") if name.strip()]
    if key == "targets":
        return _targets(text)
    if max(itertools.accumulate((c in "[{(") - (c in "]})") for c in text), default=0) > MOST_BRACKETS:
        raise InputError(f"The value of '{key}' nests over {MOST_BRACKETS} brackets. Write a plainer one.")

    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Transformer
    from hydra.errors import HydraException

    parser = OverridesParser.create()

    def element(value: Any) -> Any:
        """Parses a sweep's null, list or quoted word, which Hydra hands on as text."""
        is_plain = isinstance(value, str | int | float)
        return value if is_plain else parser.parse_override(f"key={Transformer.str(value)}").value()

    try:
        override = parser.parse_override(f"key={text}")
        if not override.is_sweep_override():
            return override.value()
        values = override.sweep_iterator(element)
        if override.is_range_sweep():  # 0.1 + 0.2 is to be the 0.3 that a user would type
            values = (float(f"{value:.14g}") if isinstance(value, float) else value for value in values)
        axis = Axis(itertools.islice(values, MOST_VALUES + 1))
    except (HydraException, ValueError, TypeError):
        raise InputError(
            f"Cannot read the value of {key}={text}. Write a number, a word, a,b,c or range(start,stop,step)."
        ) from None
    if not 0 < len(axis) <= MOST_VALUES:
        raise InputError(f"{key}={text} must have between 1 and {MOST_VALUES:,} values. Change its range.")
    return axis


def _names(text: str, folder: Path) -> str | Axis:
    """Splits names at commas, except within the path of a file that is there."""
    file, _, name = text.rpartition(":")
    path = folder / os.path.expanduser(text if "," in name else file)  # noqa: PTH111
    is_one = "," not in text or os.path.exists(path)  # noqa: PTH110 (a long list is too long for Path.exists)
    return text if is_one else Axis(name.strip() for name in text.split(","))


def _targets(text: str) -> dict[str, float]:
    """Reads `{name:number,…}`. Hydra's grammar would not let a name hold a colon, as `gpt.py:GPT` does."""
    pairs = [item.rpartition(":") for item in text.removeprefix("{").removesuffix("}").split(",") if item]
    with contextlib.suppress(ValueError):
        targets = {name.strip(" '\""): float(number) for name, _, number in pairs}
        if all(targets) and all(map(math.isfinite, targets.values())):
            return targets
    raise InputError(
        f"Cannot read targets={text}. Give each task a number, in quotes for the shell: "
        "'targets={ptb_small:300,gpt.py:GPT:1.6}'."
    )


def flatten(nested: dict[str, Any]) -> dict[str, Any]:
    """Turns `{"optimizer": {"name": "sgdm", "lr": 1}}` into `{"optimizer": "sgdm", "optimizer.lr": 1}`."""
    return dict(dotted_items(nested))


def dotted_items(nested: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in nested.items():
        dotted = prefix[:-1] if prefix and key == "name" else f"{prefix}{key}"
        yield from dotted_items(value, f"{dotted}.") if isinstance(value, dict) else [(dotted, value)]


def spell(key: str, value: Any) -> str:
    """Returns the argument that `parse` reads as this key and value."""
    return f"{key}={_spell_value(value)}"


def _spell_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_spell_value, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)

"""An experiment file's settings, as the command line would give them."""

import itertools
import re
from pathlib import Path
from typing import Any

from bench.config.builtin_names import names
from bench.config.overrides import MOST_VALUES, NAMES, Axis, dotted_items, parse_value, values
from bench.errors import InputError
from bench.sweeps import yamlfile

THOUSANDS = re.compile(r"(?<![\w.,])(?<!e[+-])[1-9]\d{0,2}(,\d{3})+(\.\d+)?(?![\w.]|,\d)")
DECIMAL_COMMA = re.compile(r"(?<![\w.,])(?<!e[+-])\d+,\d+(e[+-]?\d+)?(?![\w.]|,\d)", re.IGNORECASE)
WHOLE_NUMBERS = ("seed", "seeds", "steps", "epochs", "batch_size", "accumulate", "evaluations", "devices")


class Listed(Axis):
    """A list in a file: an axis, unless the setting's own value is a list."""


def is_range(key: str) -> bool:
    return "search" in key.split(".")[:2]


def read_experiment(path: Path) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    document = yamlfile.read(path)
    try:
        for key, text in dotted_items(document):
            if key in settings:
                raise InputError(f"'{key}' is given twice. Keep one.")
            if key == "experiment":
                raise InputError("one experiment cannot name another. Copy its settings.")
            settings[key] = _value(key, text, path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return settings


def _value(key: str, text: Any, folder: Path) -> Any:
    """A file's value means what the same text means on the command line."""
    if not text:
        raise InputError(f"'{key}' has no value. Give one, or remove the line.")
    if isinstance(text, dict):
        raise InputError(f"'{key}' lists settings. List plain values, and give each optimizer its own entry.")
    if key == "measure":  # its list is one value
        listed = parse_value(key, ",".join(map(str, text)) if isinstance(text, list) else text)
        return [_from_folder(key, name, folder) for name in listed]
    if isinstance(text, list):
        if key in NAMES and any(isinstance(item, list) for item in text):
            raise InputError(f"'{key}' has a list within its list. Write the names in one list.")
        if cut := [item for item in text if isinstance(item, str) and re.fullmatch(r"0\d+", item)]:
            raise InputError(f"'{key}' lists {cut[0]}, as if a comma had cut a number. Write 1000 or 0.001.")
        every = (one for item in text for one in _items(_value(key, item, folder)))
        if len(items := list(itertools.islice(every, MOST_VALUES + 1))) > MOST_VALUES:
            raise InputError(f"'{key}' has over {MOST_VALUES:,} values. Shorten its ranges.")
        return items if key.startswith("launcher.") or is_range(key) else Listed(items)
    value = parse_value(key, text, folder)
    if isinstance(value, Axis):
        _refuse_comma_in_number(key, text)
        return Axis(_from_folder(key, item, folder) for item in value)
    return _from_folder(key, value, folder)


def _refuse_comma_in_number(key: str, text: str) -> None:
    """Refuses a sweep that can also be read as having a thousands separator or a decimal comma."""
    if key in NAMES or "(" in text or "[" in text:
        return
    if found := THOUSANDS.search(text):
        cause, number = "a thousands separator", found[0].replace(",", "")
    elif key not in WHOLE_NUMBERS and (found := DECIMAL_COMMA.search(text)):
        cause, number = "a decimal comma", found[0].replace(",", ".")
    else:
        return
    raise InputError(
        f"'{key}: {text}' has a comma that may be {cause}, or may separate values. "
        f"Write {number} for one number, or [{found[0].replace(',', ', ')}] to sweep."
    )


def _items(value: Any) -> tuple[Any, ...]:
    return (list(value),) if isinstance(value, Listed) else values(value)


def _from_folder(key: str, value: Any, folder: Path) -> Any:
    is_path = key in ("data", "results") or (
        (key in ("task", "optimizer", "measure") and ".py:" in value)
        or (key == "launcher" and value not in ("local", *names("launcher")))
    )
    return str(folder / Path(value).expanduser()) if is_path else value

"""Checks a setting of a task, optimizer or schedule against its default and its limit, with pydantic."""

import math
import numbers
from functools import cache, partial
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    StrictBool,
    StrictFloat,
    StrictInt,
    StrictStr,
    TypeAdapter,
    ValidationError,
)

FLOAT32_MAX = 3.4028234663852886e38

Limit = str | list[Any] | None  # an interval such as "[0, 1)", or a list of choices


def checked_value(value: Any, default: Any, limit: Limit = None) -> Any:
    """Returns `value` in the type of `default`, or raises a `ValueError` that says what it must be.

    A setting with no limit also takes None, and a default of 1 may then stand for any number.
    """
    if value is None and (default is None or not (limit or isinstance(default, bool))):
        return None
    if isinstance(default, list | tuple):
        if not isinstance(value, list | tuple):
            raise ValueError(f"a list, as in {str(list(default)).replace(' ', '')}")
        defaults = default if len(default) == len(value) else [next(iter(default), None)] * len(value)
        return type(default)(checked_value(*pair, limit) for pair in zip(value, defaults, strict=True))
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        if limit and FLOAT32_MAX < abs(float(value)) < math.inf:
            raise ValueError(f"at most {FLOAT32_MAX:.2g} in size to fit float32")
        if type(default) is int and value % 1 == 0:
            value = math.floor(value)
    kind: Any = type(default)
    validator, expected = _validator(kind, tuple(limit) if isinstance(limit, list) else limit)
    try:
        return validator.validate_python(value)
    except ValidationError:
        raise ValueError(expected) from None


@cache
def _validator(kind: type, limit: str | tuple[Any, ...] | None) -> tuple[TypeAdapter[Any], str]:
    """Returns the validator of a setting whose default is of type `kind`, and what it expects in words."""
    if isinstance(limit, tuple):
        choices: Any = Literal[limit]
        return TypeAdapter(choices), f"one of {', '.join(map(str, limit))}"
    if limit:
        # Without a default to go by, 4 stays a whole number.
        number: Any = {int: StrictInt, float: StrictFloat}.get(kind, StrictInt | StrictFloat)
        bounded: Any = Annotated[number, AfterValidator(partial(_within, limit))]
        return TypeAdapter(bounded), f"a {'whole ' if kind is int else ''}number in {limit}"
    unlimited: dict[type, tuple[Any, str]] = {
        bool: (StrictBool, "true or false"),
        str: (StrictStr, "a word"),
        float: (StrictFloat, "a number"),
        int: (StrictInt | StrictFloat, "a number"),
    }
    annotation, expected = unlimited.get(kind, (Any, "anything"))
    return TypeAdapter(annotation), expected


def _within(interval: str, value: float) -> float:
    low, high = map(float, interval[1:-1].split(","))
    is_above = value > low if interval[0] == "(" else value >= low
    is_below = value < high if interval[-1] == ")" else value <= high
    if not (is_above and is_below):
        raise ValueError(interval)
    return value

"""An optimizer's hyperparameters: what its signature offers, and which values they may take."""

import inspect
import json
import math
import numbers
from collections.abc import Callable, Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any

import torch

from optimizers.errors import OptimizerError, suggestion
from optimizers.rule import Rule

REQUIRED = Parameter.empty
FLOAT32_MAX = torch.finfo(torch.float32).max
# For the built-in optimizers, which use these names in one sense. A `limits` attribute overrides them.
USUAL_LIMITS = {
    "lr": "(0, inf)",
    "weight_decay": "[0, inf)",
    "eps": "(0, inf)",
    "beta1": "[0, 1)",
    "beta2": "[0, 1)",
    "momentum": "[0, 1)",
}


def defaults(factory: Callable[..., Any]) -> dict[str, Any]:
    """Each hyperparameter's default, or REQUIRED. A `**kwargs` is followed into the base classes."""
    found: dict[str, Any] = {}
    for parameters in _signatures(factory):
        for each in parameters:
            if each.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
                found.setdefault(each.name, _default(each))
        if not _has_kwargs(parameters):
            break
    return found


def as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that have a strict JSON form, in that form."""
    result = {}
    for key, value in settings.items():
        try:
            result[key] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError):
            continue
    return result


def limits(factory: Callable[..., Any]) -> dict[str, str]:
    """An interval, such as "[0, 1)", for each hyperparameter that has one."""
    is_built_in = factory.__module__.startswith("optimizers.")
    usual = USUAL_LIMITS if is_built_in else {"lr": "[0, inf)", "weight_decay": "[0, inf)"}
    known = defaults(factory)
    return {key: span for key, span in {**usual, **getattr(factory, "limits", {})}.items() if key in known}


def within(value: float, interval: str) -> bool:
    low, high = (float(end) for end in interval[1:-1].split(","))
    above = value >= low if interval.startswith("[") else value > low
    below = value <= high if interval.endswith("]") else value < high
    return above and below


def checked(name: str, factory: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`given`, with each value in its default's type, or an error for the first that cannot be used."""
    known, intervals = defaults(factory), limits(factory)
    if missing := [key for key, default in known.items() if default is REQUIRED and key not in given]:
        raise OptimizerError(f"{name} has no default for {', '.join(missing)}; give a value")
    if not all(_has_kwargs(parameters) for parameters in _signatures(factory)):
        refuse_unknown(name, given, known)
    return {
        key: _checked_value(f"{name}: {key}", value, known.get(key), intervals.get(key))
        for key, value in given.items()
    }


def refuse_unknown(name: str, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    for key in given:
        if key not in known:
            raise OptimizerError(f"{name} has no hyperparameter '{key}'; {suggestion(key, known)}")


def _default(parameter: Parameter) -> Any:
    if type(parameter.default).__name__ == "_RequiredParameter":  # torch's `lr=required`
        return REQUIRED
    # Signatures often write a float's default as 0 or 1.
    is_float = parameter.name in USUAL_LIMITS or "float" in str(parameter.annotation)
    return float(parameter.default) if is_float and type(parameter.default) is int else parameter.default


def _checked_value(label: str, value: Any, default: Any, interval: str | None) -> Any:
    if isinstance(default, tuple) and value is not None:
        if not isinstance(value, Sequence) or isinstance(value, str):
            raise OptimizerError(f"{label} must be a list, such as {list(default)}, not {value!r}")
        return tuple(value)
    if isinstance(value, torch.Tensor) or (value is None and default is None):
        return value
    if isinstance(default, bool):
        if not isinstance(value, bool):
            raise OptimizerError(f"{label} must be true or false, not {value!r}")
        return value
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if isinstance(default, float) and not interval and not is_number and value is not None:
        raise OptimizerError(f"{label} must be a number, not {value!r}")
    if interval and not (is_number and within(value, interval)):
        raise OptimizerError(f"{label} must be a number in {interval}, not {value!r}")
    if interval and FLOAT32_MAX < abs(value) < math.inf:
        raise OptimizerError(
            f"{label} must be at most {FLOAT32_MAX:.2g} in size to fit float32, not {value!r}"
        )
    if interval and type(default) is int and not isinstance(value, int):
        raise OptimizerError(f"{label} must be a whole number, not {value!r}")
    return float(value) if is_number and isinstance(default, float) else value


def _signatures(factory: Callable[..., Any]) -> Iterator[list[Parameter]]:
    """The constructors that a call passes through, nearest first, less `self` and the parameters."""
    if not inspect.isclass(factory):
        yield list(inspect.signature(factory).parameters.values())[1:]
    elif issubclass(factory, Rule):
        yield list(inspect.signature(factory).parameters.values())
    else:
        for cls in factory.__mro__:
            if "__init__" in vars(cls) and cls not in (torch.optim.Optimizer, object):
                yield list(inspect.signature(vars(cls)["__init__"]).parameters.values())[2:]


def _has_kwargs(parameters: list[Parameter]) -> bool:
    return any(each.kind is Parameter.VAR_KEYWORD for each in parameters)

"""An optimizer's hyperparameters: what its signature offers, and which values they may take."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from inspect import Parameter
from typing import Any

import torch
from torch.optim.optimizer import required

from optimizers.arguments import VARIADIC, constructors, is_supplied
from optimizers.declarations import USUAL_LIMITS
from optimizers.errors import OptimizerError, suggestion
from optimizers.rule import Rule
from optimizers.validation import checked_value

REQUIRED = Parameter.empty


def defaults(factory: Callable[..., Any]) -> dict[str, Any]:
    """Returns each hyperparameter's default, or REQUIRED. A `**kwargs` is followed into the base classes."""
    found: dict[str, Any] = {}
    for depth, parameters in enumerate(_signatures(factory)):
        for each in parameters:
            is_subclass_job = depth and each.default is each.empty  # such as a base's `defaults`
            if each.kind not in VARIADIC and not is_subclass_job:
                found.setdefault(each.name, _default(each))
        if not _has_kwargs(parameters):
            break
    return found


def own_names(factory: Callable[..., Any]) -> set[str]:
    """Returns the hyperparameters that it names itself, and does not leave to `**kwargs`."""
    return {each.name for each in next(_signatures(factory), []) if each.kind not in VARIADIC}


def whole_numbers(factory: Callable[..., Any]) -> list[str]:
    """Returns the hyperparameters that are annotated as `int`, or as a tuple of them."""
    annotations = {each.name: str(each.annotation) for found in _signatures(factory) for each in found}
    return [name for name, text in annotations.items() if re.search(r"\bint\b", text) and "float" not in text]


def as_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that have a strict JSON form, in that form."""
    result = {}
    for key, value in settings.items():
        try:
            result[key] = json.loads(json.dumps(value, allow_nan=False))
        except (TypeError, ValueError):
            continue
    return result


def limits(factory: Callable[..., Any]) -> dict[str, str]:
    """Returns an interval, such as "[0, 1)", for each hyperparameter that has one."""
    declared = {"lr": "[0, inf)", "weight_decay": "[0, inf)", **getattr(factory, "limits", {})}
    known = defaults(factory)
    return {key: span for key, span in declared.items() if key in known}


def checked(name: str, factory: Callable[..., Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `given` with each value in its default's type, or refuses the first that is wrong."""
    known, intervals = defaults(factory), limits(factory)
    if missing := [key for key, default in known.items() if default is REQUIRED and key not in given]:
        raise OptimizerError(f"{name} has no default for {', '.join(missing)}; give a value")
    if not _has_kwargs(next(_signatures(factory), [])):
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
    if parameter.default is required:  # torch's `lr=required`
        return REQUIRED
    # Signatures often write a float's default as 0 or 1.
    is_float = parameter.name in USUAL_LIMITS or "float" in str(parameter.annotation)
    return float(parameter.default) if is_float and type(parameter.default) is int else parameter.default


def _checked_value(label: str, value: Any, default: Any, interval: str | None) -> Any:
    """A caller in Python may pass what no command line can, such as a function for a word."""
    if isinstance(default, tuple) and isinstance(value, list | tuple):
        return tuple(value)
    if isinstance(value, torch.Tensor) or not (interval or isinstance(default, bool | float | tuple)):
        return value
    try:
        return checked_value(value, default, interval)
    except ValueError as error:
        raise OptimizerError(f"{label} must be {error}, not {value!r}") from None


def _signatures(factory: Callable[..., Any]) -> Iterator[list[Parameter]]:
    """Yields the constructors that a call passes through, nearest first, less the weights and the model."""
    if inspect.isclass(factory) and issubclass(factory, Rule):
        yield list(inspect.signature(factory).parameters.values())
        return
    for parameters in constructors(factory):
        settings = [each for each in parameters[1:] if not is_supplied(each)]
        # A base that takes only `defaults`, as torch's does, says nothing of where `**kwargs` go.
        if [each.name for each in settings] != ["defaults"]:
            yield settings


def _has_kwargs(parameters: list[Parameter]) -> bool:
    return any(each.kind is Parameter.VAR_KEYWORD for each in parameters)

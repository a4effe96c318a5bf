"""From a name to an optimizer."""

import functools
import importlib.metadata
import inspect
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from optimizers import arguments, discovery, hyperparameters
from optimizers.combined import Combined
from optimizers.compiled import can_compile
from optimizers.decay import describe_decay
from optimizers.declarations import PACKAGE, USUAL_LIMITS, files_of_builtins
from optimizers.eager import RuleOptimizer
from optimizers.errors import OptimizerError, suggestion
from optimizers.loading import load_object
from optimizers.roles import find_roles
from optimizers.rule import Rule
from optimizers.seeds import BatchedRule
from optimizers.stepping import nested, weights_of
from optimizers.torch_private import complete_wrapper

ENTRY_POINTS = "adabench.optimizers"

# An Optimizer class, a Rule class, or a function of `params` or `model` that returns Optimizers.
Factory = Callable[..., Any]
FactoryT = TypeVar("FactoryT", bound=Factory)

_builtin: dict[str, Factory] = {}
registered: dict[str, Factory] = {}
# The attributes that each was given here. Then all of its attributes, and its module's variables, at that
# time: a run must get later assignments too.
as_registered: dict[str, tuple[dict[str, Any], dict[str, Any], dict[str, Any]]] = {}


class _WrapperError(OptimizerError):
    """A class that is built from another optimizer, which no setting can give it."""


def register(name: str, **attributes: Any) -> Callable[[FactoryT], FactoryT]:
    """Returns a decorator that names an optimizer, and sets `attributes` such as `limits` on it."""
    if not isinstance(name, str) or not name.replace("-", "_").isidentifier():
        raise OptimizerError(f'{name!r} cannot name an optimizer; write, for example, @register("mine")')

    def decorate(factory: FactoryT) -> FactoryT:
        _as_factory(name, factory)
        # The same definition may run again, as when its file is edited.
        if origin(taken := _factories().get(name, factory)) != origin(factory):
            raise OptimizerError(f"the name '{name}' is taken by {':'.join(origin(taken))}; choose another")
        for key, value in attributes.items():
            setattr(factory, key, value)
        registered[name] = factory
        variables = getattr(inspect.getmodule(factory), "__dict__", {})
        as_registered[name] = attributes, dict(vars(factory)), dict(variables)
        return factory

    return decorate


def builtin(name: str, base: Factory | None = None, **attributes: Any) -> Callable[[FactoryT], FactoryT]:
    """As `register`, with the usual limits. A function of several optimizers is given each one's `base`."""

    def decorate(definition: FactoryT) -> FactoryT:
        factory = _builtin[name] = functools.partial(definition, base) if base else definition
        for key, value in (attributes | {"limits": USUAL_LIMITS | attributes.get("limits", {})}).items():
            setattr(factory, key, value)
        return definition

    return decorate


def _factories() -> dict[str, Factory]:
    _import_builtins()
    return _builtin | registered


@functools.cache
def _import_builtins() -> None:
    """Imports each module that defines one, so that a new optimizer needs no line here."""
    for path in files_of_builtins():
        importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))


def names() -> list[str]:
    """Returns every registered name and entry point, without importing what they need."""
    return sorted({*_factories(), *_entry_points(*sys.path).names})


def create(name: str, params: ParamsT | nn.Module, *, compiled: bool = False, **hyper: Any) -> Optimizer:
    """Builds the optimizer that a name, an entry point, `file.py:Name` or `module:Name` stands for.

    Given a module, it takes the trainable parameters, in the groups that the optimizer asks for.
    `compiled` applies to the functional form, on a machine that has a compiler.
    """
    factory = resolve(name)
    _refuse_wrapper(name, factory)
    hyper = hyperparameters.checked(name, factory, hyper)
    if not _is_rule(factory):
        try:
            built = _construct(name, factory, params, hyper)
        except TypeError as error:  # `**kwargs` may have passed a misspelled name on to a base
            named = {key: value for key, value in hyper.items() if repr(key) in str(error)}
            hyperparameters.refuse_unknown(name, named, hyperparameters.defaults(factory))
            raise
        set_fused(name, built, True)
        return built
    optimizer = RuleOptimizer(_parameters(factory, params), factory(**hyper))
    for group in optimizer.param_groups:
        # A group may start with lr = 0, to be thawed later.
        own = {key: group[key] for key in vars(optimizer.rule) if key != "lr" or group[key] != 0}
        group.update(hyperparameters.checked(name, factory, own))
    optimizer.compiled = compiled and all(can_compile(x.device.type) for x in weights_of(optimizer))
    return optimizer


def set_fused(name: str, optimizer: Optimizer, wanted: bool) -> bool:
    """Turns torch's fused kernel on or off for a `fusable` optimizer on a GPU, and returns whether it is on.

    Set on the groups, it does not make Lightning refuse to clip, as the constructor's switch does.
    """
    on_gpu = [
        group
        for group in optimizer.param_groups
        if all(x.is_cuda and x.is_floating_point() for x in group["params"])
    ]
    fusable = on_gpu if on_gpu and getattr(resolve(name), "fusable", False) else []
    for group in fusable:
        group["fused"] = wanted or None
    return wanted and bool(fusable)


def batched(name: str, /, **hyper: Any) -> BatchedRule | None:
    """Builds the optimizer over a batch of seeds, or None if it has no functional form."""
    factory = resolve(name)
    hyper = hyperparameters.checked(name, factory, hyper)
    return BatchedRule(factory(**hyper)) if _is_rule(factory) else None


def describe(name: str) -> dict[str, Any]:
    """Returns what a planner needs to know of an optimizer, as JSON values.

    A plug-in is also tried on a toy model. If it dislikes that, only its own signature's defaults are known.
    """
    factory = resolve(name)
    _refuse_wrapper(name, factory)
    defaults, found = hyperparameters.defaults(factory), dict[str, Any]()
    if not _is_rule(factory) and factory not in _builtin.values():
        defaults, found = _tried(name, factory, defaults)
    settings = hyperparameters.as_json(defaults)
    required = [key for key, value in defaults.items() if value is hyperparameters.REQUIRED]
    needs_graph = bool(found.get("needs_graph") or getattr(factory, "needs_graph", False))
    roles = find_roles(dict.fromkeys(required) | settings, getattr(factory, "roles", {}))
    if "weight_decay" in roles:
        with discovery.without_trace():
            found |= describe_decay(
                lambda model, own: create(name, model, **own), defaults, roles, needs_graph
            )
    return found | {
        "settings": settings,
        "required": required,
        "whole": hyperparameters.whole_numbers(factory),
        "roles": roles,
        "limits": hyperparameters.limits(factory),
        "search": hyperparameters.as_json(getattr(factory, "search", {})),
        "needs_graph": needs_graph,
        "file": origin(factory)[0],
    }


def _tried(name: str, factory: Factory, defaults: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns its real defaults, and what else a toy model shows of it."""
    build = functools.partial(_construct, name, factory)
    with discovery.without_trace():
        try:
            settings, fixed = discovery.real_settings(factory, build)
            model = discovery.toy_model()
            optimizer = build(model, discovery.stand_ins(settings))
        except _WrapperError:
            raise
        except Exception:  # a base's default may not be this class's, so it is not taken for one
            own = hyperparameters.own_names(factory)
            return {key: value if key in own else None for key, value in defaults.items()}, {}
        return settings, {"fixed": fixed} | discovery.way_of_stepping(name, optimizer, model)


def resolve(name: str) -> Factory:
    if ":" in name or name.lower().endswith(".py"):
        return _as_factory(name, load_object(name))
    offered = [point.load() for point in _entry_points(*sys.path).select(name=name)]
    found = {_as_factory(name, each) for each in [*offered, _factories().get(name)] if each is not None}
    if not found:
        raise OptimizerError(f"unknown optimizer '{name}'; {suggestion(name, names())}")
    if len(found) > 1:
        owners = " and ".join(sorted(":".join(origin(factory)) for factory in found))
        raise OptimizerError(f"the name '{name}' is taken by both {owners}; rename the entry point")
    return found.pop()


@functools.cache
def _entry_points(*search_path: str) -> importlib.metadata.EntryPoints:
    """Reading every installed package's metadata is slow, so it is done once for each search path."""
    return importlib.metadata.entry_points(group=ENTRY_POINTS)


def _as_factory(name: str, candidate: object) -> Factory:
    if inspect.isclass(candidate) and issubclass(candidate, Optimizer) and candidate is not Optimizer:
        return candidate
    if inspect.isclass(candidate) and issubclass(candidate, Rule):
        if not hasattr(candidate, "direction"):
            raise OptimizerError(f"{name} is a Rule without a step; define direction(self, g, ...)")
        return candidate
    if isinstance(candidate, FunctionType | functools.partial):
        firsts = arguments.needed(candidate)[:1]
        if any(first.name in arguments.WEIGHTS or arguments.is_model(first) for first in firsts):
            return candidate
    raise OptimizerError(
        f"{name} is not an optimizer; subclass torch.optim.Optimizer or optimizers.Rule, "
        "or write a function whose first argument is params or model"
    )


def _is_rule(factory: Factory) -> bool:
    return inspect.isclass(factory) and issubclass(factory, Rule)


def origin(factory: Factory) -> tuple[str, str]:
    """Returns the file that defines it, and its name there."""
    factory = factory.func if isinstance(factory, functools.partial) else factory
    try:
        file = str(Path(inspect.getfile(factory)).resolve())
    except (OSError, TypeError):  # defined at a prompt or in a notebook
        file = ""
    return file, factory.__qualname__


def _parameters(factory: Factory, params: ParamsT | nn.Module) -> list[Any]:
    if isinstance(params, torch.Tensor):
        raise OptimizerError("params must be a module, or a list of tensors or of groups; write [tensor]")
    if not isinstance(params, nn.Module):
        found: list[Any] = list(params)
    elif hasattr(factory, "parameter_groups"):
        found = factory.parameter_groups(params)
    else:
        found = [x for x in params.parameters() if x.requires_grad]
    if not found:
        raise OptimizerError("there is nothing to optimize; give at least one trainable parameter")
    return [dict(each) if isinstance(each, dict) else each for each in found]


def _refuse_wrapper(name: str, factory: Factory) -> None:
    if not _is_rule(factory) and any(map(arguments.is_optimizer, arguments.needed(factory)[1:])):
        raise _WrapperError(arguments.wrapper_refusal(name, factory))


def _construct(name: str, factory: Factory, params: ParamsT | nn.Module, hyper: dict[str, Any]) -> Optimizer:
    """Calls the factory, and returns what it builds as one optimizer."""
    built = _call(name, factory, params, hyper)
    parts = list(built) if isinstance(built, list | tuple) else [built]
    if not parts or not all(isinstance(part, Optimizer) for part in parts):
        kind = type(built).__name__
        raise OptimizerError(f"{name} returned {kind}; return a torch.optim.Optimizer, or a list of them")
    for each in (each for part in parts for each in nested(part) if isinstance(each, Optimizer)):
        complete_wrapper(each)
    optimizer = Combined(parts) if len(parts) > 1 else parts[0]
    # A constructor's **kwargs would swallow a misspelled name.
    hyperparameters.refuse_unknown(name, hyper, hyperparameters.defaults(factory) | optimizer.defaults)
    return optimizer


def _call(name: str, factory: Factory, params: ParamsT | nn.Module, hyper: dict[str, Any]) -> Any:
    """Calls the factory with the weights or the model, or both, as its signature asks."""
    first, *others = arguments.needed(factory)

    def supplied(argument: inspect.Parameter) -> Any:
        if not arguments.is_model(argument):
            return _parameters(factory, params)
        if not isinstance(params, nn.Module):
            raise OptimizerError(f"{name} takes the model; pass a module in place of its parameters")
        return params

    given = supplied(first)
    more = {each.name: supplied(each) for each in others if arguments.is_supplied(each)}
    try:
        return factory(given, **more, **hyper)
    except Exception as error:
        # Only a trial tells a wrapper: some take either an optimizer or the weights.
        lacked = error.name if isinstance(error, AttributeError) and error.obj is given else None
        if arguments.is_optimizer(first) or (lacked == "param_groups" and inspect.isclass(factory)):
            raise _WrapperError(arguments.wrapper_refusal(name, factory)) from error
        # torch's refusal of a value is bad input. What the user's own code raises keeps its traceback.
        raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        if isinstance(error, ValueError) and raised_in.is_relative_to(Path(torch.optim.__file__).parent):
            raise OptimizerError(f"{name}: {str(error).splitlines()[0]}") from error
        raise

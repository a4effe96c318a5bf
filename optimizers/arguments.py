"""The arguments of a constructor that are no hyperparameters: weights, a model, or another optimizer."""

import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from typing import Any

WEIGHTS = ("params", "parameters")
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def constructors(factory: Callable[..., Any]) -> list[list[Parameter]]:
    """Returns the parameters of a function, or of a class's constructor and its bases', nearest first."""
    if not inspect.isclass(factory):
        return [list(inspect.signature(factory).parameters.values())]
    bases = [cls for cls in factory.__mro__ if "__init__" in vars(cls) and cls is not object]
    return [list(inspect.signature(vars(cls)["__init__"]).parameters.values())[1:] for cls in bases]


def needed(factory: Callable[..., Any]) -> list[Parameter]:
    """Returns the first argument, and each other that has no default. `*args` stands for a base's."""
    own = next((each for each in constructors(factory) if each and each[0].kind not in VARIADIC), [])
    return own[:1] + [each for each in own[1:] if each.default is each.empty and each.kind not in VARIADIC]


def is_model(argument: Parameter) -> bool:
    is_annotated = re.search(r"\bModule\b", str(argument.annotation)) and argument.name not in WEIGHTS
    return argument.name in ("model", "module", "net", "network") or bool(is_annotated)


def is_supplied(argument: Parameter) -> bool:
    """Whether a run fills this argument in, with the model or its weights."""
    return argument.default is argument.empty and (is_model(argument) or argument.name in WEIGHTS)


def is_optimizer(argument: Parameter) -> bool:
    if getattr(argument.annotation, "__name__", argument.annotation) in ("float", "int", "str"):
        return False
    is_named = re.search(r"optim(izer)?(_cls|_class)?$|^(base|inner|opt|base_opt)$", argument.name)
    return bool(is_named or re.search(r"\bOptimizer\b", str(argument.annotation)))


def wrapper_refusal(name: str, factory: Callable[..., Any]) -> str:
    """Returns the line that refuses a wrapper class, with a factory that builds it around SGD."""
    first, *others = needed(factory)
    inner = next(filter(is_optimizer, others), first)
    takes_model = any(map(is_model, [first, *others]))
    weights = "model.parameters()" if takes_model else "params"
    # One that gets the weights and passes settings on, as SAM does, builds the inner optimizer itself.
    passes_on = any(each.kind is each.VAR_KEYWORD or each.name == "lr" for each in constructors(factory)[0])
    builds_it = inner is not first and passes_on
    base = "torch.optim.SGD" + ("" if builds_it else f"({weights}, lr=lr)")

    def value(each: Parameter) -> str:
        if each is inner or is_model(each):
            return base if each is inner else "model"
        return weights if each is first or each.name in WEIGHTS else "…"

    values = [value(first), *(f"{each.name}={value(each)}" for each in others), *["lr=lr"] * builds_it]
    wrapper = getattr(factory, "__name__", name)
    return (
        f"{name} wraps another optimizer; in a file that imports torch and {wrapper}, write "
        f"`def make({'model' if takes_model else 'params'}, lr=0.01): return {wrapper}({', '.join(values)})`"
        ", and use optimizer=file.py:make"
    )

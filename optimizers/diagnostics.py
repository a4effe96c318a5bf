"""Finds and calls the `diagnostics` of an optimizer, of those that it wraps, and of a rule."""

import functools
import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.optim import Optimizer

from optimizers.eager import RuleOptimizer
from optimizers.errors import OptimizerError, suggestion
from optimizers.role_scales import unscaled_lr
from optimizers.rule import Rule
from optimizers.stepping import nested, weights_of


def has_diagnostics(owner: object) -> bool:
    """Returns whether `diagnostics` is a function of the owner's, and not a layer or some other attribute."""
    found = inspect.getattr_static(owner, "diagnostics", None)
    kinds = staticmethod | classmethod | functools.partial
    return inspect.isfunction(found) or inspect.ismethod(found) or isinstance(found, kinds)


def diagnostics_of(owner: Any, *arguments: Any, **named: Any) -> dict[Any, Any]:
    """Calls the owner's `diagnostics`, and refuses a result that is no dictionary."""
    found = owner.diagnostics(*arguments, **named)
    if not isinstance(found, Mapping):
        raise OptimizerError(
            f"{type(owner).__name__}.diagnostics returned a {type(found).__name__}. Return {{name: number}}."
        )
    return dict(found)


def rule_diagnostics(rule: Rule, known: Mapping[str, Callable[[], Any]]) -> dict[Any, Any]:
    """Calls a rule's `diagnostics` with what it names. `known` has a function that makes each argument."""
    names = inspect.signature(rule.diagnostics).parameters  # type: ignore[attr-defined]
    for name in (name for name in names if name not in known):
        raise OptimizerError(
            f"{type(rule).__name__}.diagnostics takes '{name}', which is not x, t or a key of its state; "
            f"{suggestion(name, known)}"
        )
    return diagnostics_of(rule, **{name: known[name]() for name in names})


def diagnosing(optimizer: Optimizer) -> list[Optimizer]:
    """Returns those of the optimizer and the ones inside it that have diagnostics, the outermost first."""
    return [
        each
        for each in nested(optimizer)
        if has_diagnostics(each) or (isinstance(each, RuleOptimizer) and has_diagnostics(each.rule))
    ]


def optimizer_diagnostics(owners: list[Optimizer]) -> dict[Any, Any]:
    """Returns the diagnostics of all that `diagnosing` found.

    A wrapper answers for the optimizers inside it, in the names that it gives too. A name that optimizers
    side by side share is numbered, as in `name/1` and `name/2`.
    """
    found = [diagnostics_of(each) if has_diagnostics(each) else _of_a_rule(each) for each in owners]
    for place, outer in enumerate(owners):
        inside = nested(outer)[1:]
        found = [
            {name: own[name] for name in own if name not in found[place]} if each in inside else own
            for each, own in zip(owners, found, strict=True)
        ]
    uses, seen, merged = Counter(name for own in found for name in own), Counter[Any](), {}
    for name, value in (item for own in found for item in own.items()):
        seen[name] += 1
        merged[f"{name}/{seen[name]}" if uses[name] > 1 else name] = value
    return merged


def _of_a_rule(optimizer: Any) -> dict[Any, Any]:
    """Shows the rule all weights that it has stepped as one vector, and likewise each key of its state."""
    states = {x: state for x in weights_of(optimizer) if (state := optimizer.state.get(x))}
    if not states:
        return {}

    def joined(key: str) -> torch.Tensor:
        tensors = list(states) if key == "x" else [state[key] for state in states.values() if key in state]
        return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])

    keys = {"x", *(key for state in states.values() for key in state)}
    known: dict[str, Callable[[], Any]] = {key: functools.partial(joined, key) for key in keys}
    known |= {key: value.clone for key, value in optimizer.shared_state.items()}
    known["t"] = lambda: max(state["t"] for state in states.values())
    return rule_diagnostics(
        optimizer.rule_of(optimizer.param_groups[0] | {"lr": unscaled_lr(optimizer)}), known
    )

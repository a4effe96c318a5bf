"""A rule as a `torch.optim.Optimizer` whose step goes through `torch.compile`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from optimizers.eager import Part, RuleOptimizer, flatten
from optimizers.rule import Rule, State, advance, gradient

# Up to this many coordinates, calling a compiled kernel costs more than the eager step.
UNCOMPILED = 4096
# All rules share one compiled function, and torch stops compiling a function at its ninth variant.
VARIANTS = 256


class CompiledRuleOptimizer(RuleOptimizer):
    """Compiles the step of one flat tensor of any length, so the cost does not grow with the model."""

    def _squares(self, rule: Rule, parts: list[Part]) -> list[Tensor]:
        traced, squares = _with_tensors(rule), []
        for part in parts:
            # Without weight decay there are no passes to fuse.
            if rule.weight_decay and part.x.numel() > UNCOMPILED:
                squares.append(_kernel(_squared_gradient)(traced, *_traceable(rule, part)[:2]))
            else:
                squares += super()._squares(rule, [part])
        return squares

    def _advance(self, rule: Rule, parts: list[Part], shared: State) -> None:
        traced = _with_tensors(rule)
        for part in parts:
            if part.x.numel() > UNCOMPILED:
                x, g, *state = _traceable(rule, part)
                _kernel(advance)(
                    traced, x, g, dict(zip(part.state, state, strict=True), t=_scalar(part.t), **shared)
                )
            else:
                super()._advance(rule, [part], shared)


@functools.cache
def can_compile(device_type: str) -> bool:
    """Whether a small kernel builds. That takes a compiler and Python's headers, and on a GPU Triton."""
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(2, device=device_type))
    except RuntimeError:
        return False
    return True


@functools.cache
def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    configured = torch._dynamo.config.patch(
        recompile_limit=VARIANTS, specialize_float=True, specialize_int=True
    )
    chosen = configured(torch.compile(function, dynamic=True, fullgraph=True))

    def kernel(*arguments: Any) -> Any:
        nonlocal chosen
        try:
            return chosen(*arguments)
        except torch._dynamo.exc.BackendCompilerFailed:  # `can_compile` found its kernel in a shared cache
            chosen = function
            return function(*arguments)

    return kernel


def _squared_gradient(rule: Rule, x: Tensor, g: Tensor) -> Tensor:
    return gradient(rule, x, g).to(torch.promote_types(g.dtype, torch.float32)).square().sum()


def _traceable(rule: Rule, part: Part) -> list[Tensor]:
    """x, g and the state. Unless a view is detached, the shape of its base is compiled in."""
    whole = [part.x, part.g, *part.state.values()]
    return [view.detach() for view in (rule.elementwise and flatten(*whole)) or whole]


def _with_tensors(rule: Rule) -> Rule:
    """Floats become tensors, so that new values compile nothing.

    A zero is compiled in: it turns weight decay off, and Li and Orabona's power into a root.
    """
    floats: dict[str, Any] = {
        name: _scalar(value)
        for name, value in vars(rule).items()
        if name == "lr" or (isinstance(value, float) and value != 0)
    }
    return dataclasses.replace(rule, **floats)


def _scalar(value: float) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64)

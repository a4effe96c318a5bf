"""A rule's step on one tensor through `torch.compile`. One kernel serves flat tensors of any length."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from optimizers.flat_buffers import flat_views
from optimizers.rule import Rule, State, advance, gradient
from optimizers.torch_private import compile_specialized, is_compiler_failure

UNCOMPILED = 4096  # up to this many coordinates, calling a compiled kernel costs more than the eager step

_failed: set[Callable[..., Any]] = set()


@functools.cache
def can_compile(device_type: str) -> bool:
    """Whether a small kernel builds. That takes a compiler and Python's headers, and on a GPU Triton."""
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(2, device=device_type))
    except RuntimeError:
        return False
    return True


def compiled_squared_norm(rule: Rule, x: Tensor, g: Tensor) -> Tensor:
    """Returns ‖g + λx‖² in one pass over memory."""
    return _kernel(_squared_gradient)(rule, *_flat(rule, x, g))


def compiled_advance(rule: Rule, x: Tensor, g: Tensor, state: State, t: int, shared: State) -> None:
    x, g, *tensors = _flat(rule, x, g, *state.values())
    _kernel(advance)(rule, x, g, dict(zip(state, tensors, strict=True), t=_scalar(t), **shared))


def compiler_has_failed() -> bool:
    """Returns whether a kernel could not be built after all, so that its step runs uncompiled."""
    return bool(_failed)


@functools.cache
def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    compiled = compile_specialized(function, dynamic=True, fullgraph=True)

    def kernel(*arguments: Any) -> Any:
        try:
            return (function if function in _failed else compiled)(*arguments)
        except Exception as error:
            if not is_compiler_failure(error):  # as when `can_compile` found its kernel in a shared cache
                raise
            _failed.add(function)
            return function(*arguments)

    return kernel


def _squared_gradient(rule: Rule, x: Tensor, g: Tensor) -> Tensor:
    return gradient(rule, x, g).to(torch.promote_types(g.dtype, torch.float32)).square().sum()


def _flat(rule: Rule, *tensors: Tensor) -> list[Tensor]:
    """Returns vectors where the rule allows. Unless a view is detached, its base's shape is compiled in."""
    return [view.detach() for view in (rule.elementwise and flat_views(*tensors)) or tensors]


def with_tensors(rule: Rule) -> Rule:
    """Returns the rule with tensors for its floats, so that new values compile nothing.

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

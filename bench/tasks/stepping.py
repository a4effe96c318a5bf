"""Lets any optimizer take Lightning's closure, whatever its `step` does with one."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from bench.measures.norms import squared_norm
from optimizers.closures import step_with_closure
from optimizers.compiled import CompiledRuleOptimizer
from optimizers.eager import RuleOptimizer


def gradient_first(optimizer: Optimizer, after_step: Callable[[], None]) -> None:
    """Makes `optimizer.step(closure)` compute the gradient at x_t before the optimizer's own code runs.

    Lightning leaves the backward pass to the closure. But optimizers in the wild take no closure, ignore
    it, call it without gradients enabled, or expect a gradient first and call it at another point.
    """
    step: Callable[..., Any] = optimizer.step
    with_closure = None if needs_only_gradients(optimizer) else step_with_closure(optimizer)

    @functools.wraps(step)
    def ordered_step(closure: Callable[[], Tensor] | None = None) -> Any:
        loss = closure() if closure else None
        if closure and with_closure:
            with_closure(_replaying(optimizer, closure, loss))
        else:
            step()
        after_step()
        return loss

    optimizer.step = ordered_step  # type: ignore[method-assign, assignment]
    # A fused optimizer would be handed scaled gradients, which can be neither clipped nor measured.
    optimizer._step_supports_amp_scaling = False  # type: ignore[attr-defined]


def gradients_of(optimizer: Optimizer) -> list[Tensor]:
    """Each once, though the groups may list a tied weight twice."""
    weights = {id(x): x for group in optimizer.param_groups for x in group["params"]}
    return [x.grad for x in weights.values() if x.grad is not None]


def needs_only_gradients(optimizer: Optimizer) -> bool:
    """Whether it is known to do nothing with a closure but call it first, and to work in place."""
    if (
        "step" in vars(optimizer)
        or optimizer._optimizer_step_pre_hooks
        or optimizer._optimizer_step_post_hooks
    ):
        return False
    kind = type(optimizer)
    is_torchs = kind.__module__.startswith("torch.optim.") and kind is not torch.optim.LBFGS
    return is_torchs or kind in (RuleOptimizer, CompiledRuleOptimizer)


def _replaying(
    optimizer: Optimizer, closure: Callable[[], Tensor], loss: Tensor | None
) -> Callable[..., Any]:
    """A closure whose first call costs nothing if the weights and their gradients are still as they were."""
    unused = [_mark(optimizer)]

    def replay() -> Tensor | None:
        if unused and torch.equal(unused.pop(), _mark(optimizer)):
            return loss
        with torch.enable_grad():
            return closure()

    return replay


@torch.no_grad()
def _mark(optimizer: Optimizer) -> Tensor:
    weights = [x for group in optimizer.param_groups for x in group["params"]]
    gradients = [g.to_dense() for g in gradients_of(optimizer)]
    return torch.stack([squared_norm(weights), squared_norm(gradients or weights)]).nan_to_num()

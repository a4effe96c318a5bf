"""The closure that an optimizer's `step` is given."""

import inspect

import torch
from torch import Tensor
from torch.optim import Optimizer

from optimizers.flat_buffers import flat_views
from optimizers.stepping import Closure, gradients_of, weights_of
from optimizers.torch_private import foreach_norm

SAMPLED = 512  # entries of each tensor, at most, that a checksum holds as they are


def closure_of(optimizer: Optimizer, loss: Tensor | None, evaluate: Closure) -> Closure:
    """Returns a closure that calls `evaluate`, given that `loss` and its gradient are already there.

    Optimizers in the wild ignore a closure, call it first, or move the weights and then call it. So the
    gradient is there before `step`, and a first call costs nothing if it and the weights are unchanged.

    A step whose closure is optional must work in a loop that gives none, where an edit to `.grad` stands
    although `super().step(closure)` follows. So it does here, until the step moves the weights or clears
    the gradient and then asks for a new one.
    """
    weights, gradient = _checksum(weights_of(optimizer)), _checksum(gradients_of(optimizer))
    is_first, has_evaluated = True, False

    def is_answered() -> bool:
        if has_evaluated or not torch.equal(weights, _checksum(weights_of(optimizer))):
            return False
        if torch.equal(gradient, _checksum(gradients_of(optimizer)).to(gradient.device)):
            return is_first or _is_optional(optimizer)
        return _is_optional(optimizer) and any(g.to_dense().any() for g in gradients_of(optimizer))

    def closure() -> Tensor | None:
        nonlocal is_first, has_evaluated
        has_evaluated, is_first = not is_answered(), False
        with torch.enable_grad():
            return evaluate() if has_evaluated else loss

    return closure


def _is_optional(optimizer: Optimizer) -> bool:
    parameters = inspect.signature(optimizer.step).parameters
    closure = parameters.get("closure") or next(iter(parameters.values()))
    return closure.default is None or closure.kind in (closure.VAR_POSITIONAL, closure.VAR_KEYWORD)


@torch.no_grad()
def _checksum(tensors: list[Tensor]) -> Tensor:
    """Returns evenly spaced entries, which show a move that keeps the norm, and the norms, for the others.

    A whole copy would count in the run's memory.
    """
    vectors = [(flat_views(x) or [x.reshape(-1)])[0] for x in map(Tensor.to_dense, tensors)]
    samples = [x[:: len(x) // SAMPLED + 1] for x in vectors]
    if large := [x for x in vectors if len(x) >= SAMPLED]:
        samples.append(torch.stack(foreach_norm(large)))
    return torch.cat(samples).nan_to_num() if samples else torch.zeros(0)

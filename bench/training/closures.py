"""The closure that an optimizer's `step` is given."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.optim import Optimizer

from bench.norms import squared_norm
from optimizers.stepping import gradients_of, keeps_edited_gradient, weights_of


def closure_of(optimizer: Optimizer, loss: Tensor, evaluate: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Returns a closure that calls `evaluate`, given that `loss` and its gradient are already there.

    Optimizers in the wild ignore a closure, call it first, or move the weights and then call it. So the
    gradient is there before `step`, and a first call costs nothing if it and the weights are unchanged.
    """
    unused = [_checksum(optimizer)]

    def closure() -> Tensor:
        if unused:
            same_weights, same_gradient = (unused.pop() == _checksum(optimizer)).tolist()
            if same_weights and (same_gradient or keeps_edited_gradient(optimizer)):
                return loss
        with torch.enable_grad():
            return evaluate()

    return closure


@torch.no_grad()
def _checksum(optimizer: Optimizer) -> Tensor:
    weights, gradients = weights_of(optimizer), [g.to_dense() for g in gradients_of(optimizer)]
    return torch.stack([squared_norm(weights), squared_norm(gradients or weights)]).nan_to_num()

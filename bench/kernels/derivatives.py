"""The norm and the linear layer, differentiated by hand for the kernels that are made of them."""

import torch
from torch import Tensor

from optimizers.torch_private import onednn_linear

EPSILON = torch.finfo(torch.float32).eps


def inverse_rms(x: Tensor) -> Tensor:
    """Returns the factors that scale the last dimension to a mean square of 1."""
    squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()
    return torch.add(EPSILON, squares, alpha=1 / x.shape[-1]).rsqrt_()


def through_norm(gradient: Tensor, normalized: Tensor, factors: Tensor) -> Tensor:
    """Returns the gradient of x, given that of `normalized` = x * `factors`."""
    along = (room := gradient * normalized).sum(dim=-1, keepdim=True)
    return torch.addcmul(gradient, normalized, along, value=-1 / room.shape[-1], out=room).mul_(factors)


def weight_and_bias_gradients(gradient: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the gradients of W and b, given that of x Wᵀ + b."""
    inputs, outputs = x.flatten(0, -2), gradient.flatten(0, -2)
    # oneDNN copies its first factor to transpose it, so that is the narrower one.
    if inputs.shape[1] < outputs.shape[1]:
        return onednn_linear(inputs.T, outputs.T).T.contiguous(), outputs.sum(dim=0)
    return onednn_linear(outputs.T, inputs.T), outputs.sum(dim=0)

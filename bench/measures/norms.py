"""Norms of a gradient, left on its device so that nothing waits for them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from optimizers.eager import flatten

BLOCK = 1024


def squared_norm(tensors: Sequence[Tensor]) -> Tensor:
    """‖·‖² over all the tensors, in float64.

    On a CPU, torch's own float32 norm of ten million entries is off by a part in a thousand, which would
    swamp the difference of norms in `unbiased_squared_norm`. Short blocks keep it to a part in ten million.
    """
    if not tensors[0].is_cpu:
        return torch.stack(torch._foreach_norm(list(tensors))).double().square().sum()
    blocks = []
    for tensor in tensors:
        flat = in_memory_order(tensor)
        whole = len(flat) // BLOCK * BLOCK
        blocks += [torch.linalg.vector_norm(flat[:whole].view(-1, BLOCK), dim=1)] if whole else []
        blocks += [flat[whole:]] if whole < len(flat) else []
    return torch.cat(blocks).double().square().sum()


def largest_entries(tensors: Sequence[Tensor]) -> Tensor:
    """‖·‖∞ of each tensor. On a CPU, aminmax is fifteen times as fast as torch's ∞-norm."""
    if not tensors[0].is_cpu:
        return torch.stack(torch._foreach_norm(list(tensors), math.inf))
    ends = torch.stack([end for tensor in tensors for end in in_memory_order(tensor).aminmax()])
    return ends.abs().view(-1, 2).amax(dim=1)


def in_memory_order(tensor: Tensor) -> Tensor:
    """The entries as a vector, without the copy that `reshape` makes of a channels_last tensor."""
    views = None if tensor.is_contiguous() else flatten(tensor)
    return views[0] if views else tensor.reshape(-1)


def clip_factor(squared: Tensor, limit: float | Tensor) -> Tensor:
    """What a gradient of this squared norm is multiplied by: exactly 1 unless its norm exceeds `limit`."""
    return (limit / squared.sqrt()).clamp(max=1.0)


def unbiased_squared_norm(of_sum: Tensor, summed: Tensor, draws: int) -> tuple[Tensor, Tensor]:
    """U, unbiased for ‖∇f‖², and σ², from ‖Σ g_k‖² and Σ ‖g_k‖² of independent draws. U may be negative."""
    estimate = (of_sum - summed) / (draws * (draws - 1))
    return estimate, summed / draws - estimate

"""Norms of a gradient, left on its device so that nothing waits for them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from optimizers.flat_buffers import flat_views
from optimizers.torch_private import foreach_add_, foreach_norm

BLOCK = 1024


def squared_norm(tensors: Sequence[Tensor]) -> Tensor:
    """Returns ‖·‖² over all the tensors, in float64.

    On a CPU, torch's own float32 norm of ten million entries is off by a part in a thousand, which would
    swamp the difference of norms that a probe takes. Short blocks keep it to a part in ten million.
    """
    if not tensors[0].is_cpu:
        return torch.stack(foreach_norm(list(tensors))).double().square().sum()
    blocks = []
    for tensor in tensors:
        flat = in_memory_order(tensor)
        whole = len(flat) // BLOCK * BLOCK
        blocks += [torch.linalg.vector_norm(flat[:whole].view(-1, BLOCK), dim=1)] if whole else []
        blocks += [flat[whole:]] if whole < len(flat) else []
    return torch.cat(blocks).double().square().sum()


def largest_entries(tensors: Sequence[Tensor]) -> Tensor:
    """Returns ‖·‖∞ of each tensor. On a CPU, aminmax is fifteen times as fast as torch's ∞-norm."""
    if not tensors[0].is_cpu:
        return torch.stack(foreach_norm(list(tensors), math.inf))
    ends = torch.stack([end for tensor in tensors for end in in_memory_order(tensor).aminmax()])
    return ends.abs().view(-1, 2).amax(dim=1)


def largest_entry(tensors: Sequence[Tensor]) -> Tensor:
    """Returns ‖·‖∞ over all the tensors, of which some or all may be empty."""
    filled = [tensor for tensor in tensors if tensor.numel()]
    return largest_entries(filled).amax() if filled else torch.zeros(())


def in_memory_order(tensor: Tensor) -> Tensor:
    """Returns the entries as a vector, without the copy that `reshape` makes of a channels_last tensor."""
    views = None if tensor.is_contiguous() else flat_views(tensor)
    return views[0] if views else tensor.reshape(-1)


def clip_factor(squared: Tensor, limit: float | Tensor) -> Tensor:
    """Returns the factor that clips a gradient of this squared norm: exactly 1 within the `limit`."""
    return (limit / squared.sqrt()).clamp(max=1.0)


def add_gradients(total: list[Tensor], more: list[Tensor]) -> list[Tensor]:
    """Adds `more` to `total` in place, and returns the sum. An empty `total` is zero."""
    if total:
        foreach_add_(total, more)
    return total or more

"""Layers that have a kernel for a CPU in float32, and a plain path for all else."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn


class HasKernel:
    uses_kernel = False
    is_smooth = False  # whether it is part of a model whose gradient has no jumps, as a ReLU would give it

    def takes_kernel(self, x: Tensor) -> bool:
        return self.uses_kernel and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


@contextlib.contextmanager
def without_kernels(model: nn.Module) -> Iterator[None]:
    """Has the model's layers take their plain path during the block. No kernel has a second derivative."""
    layers: list[HasKernel] = [
        each for each in model.modules() if isinstance(each, HasKernel) and each.uses_kernel
    ]
    for layer in layers:
        layer.uses_kernel = False
    try:
        yield
    finally:
        for layer in layers:
            layer.uses_kernel = True

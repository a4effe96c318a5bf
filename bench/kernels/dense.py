"""A transformer's layers, each with a kernel for a CPU in float32 that `use_dense_kernels` turns on.

torch multiplies matrices with MKL, which leaves AVX-512 unused on AMD's processors, where oneDNN uses it.
The other kernels save passes over memory.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import rms_norm

from bench.kernels.derivatives import EPSILON, inverse_rms, through_norm, weight_and_bias_gradients
from bench.kernels.switch import HasKernel
from optimizers.torch_private import onednn_linear


def use_dense_kernels(model: nn.Module, accelerator: str) -> list[str]:
    """Turns on the kernels of the model's layers if they gain on this device, and returns their name."""
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if accelerator != "cpu" or not has_onednn:
        return []
    for layer in model.modules():
        if isinstance(layer, HasKernel):
            layer.uses_kernel = True
    return ["dense_layers"]


class Linear(nn.Linear, HasKernel):
    def forward(self, x: Tensor) -> Tensor:
        return _Linear.apply(x, self.weight, self.bias) if self.takes_kernel(x) else super().forward(x)


class RMSNorm(nn.Module, HasKernel):
    """Scales the last dimension to a mean square of 1, in float32. Given a `width`, it learns gains too."""

    def __init__(self, width: int | None = None) -> None:
        super().__init__()
        self.weight = None if width is None else nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        if self.takes_kernel(x):
            return _Normalize.apply(x) if self.weight is None else _Normalize.apply(x) * self.weight
        return rms_norm(x.to(torch.promote_types(x.dtype, torch.float32)), x.shape[-1:], self.weight, EPSILON)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        x, weight = ctx.saved_tensors
        return onednn_linear(gradient, weight.T), *weight_and_bias_gradients(gradient, x)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        normalized = x * (factors := inverse_rms(x))
        ctx.save_for_backward(normalized, factors)
        return normalized

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return through_norm(gradient, *ctx.saved_tensors)

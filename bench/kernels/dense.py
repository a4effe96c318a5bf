"""A transformer's layers, each with a kernel for a CPU in float32 that `use_dense_kernels` turns on.

torch multiplies matrices with MKL, which leaves AVX-512 unused on AMD's processors, where oneDNN uses it.
The norm and the activation save passes over memory.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import rms_norm

from optimizers.torch_private import onednn_linear

EPSILON = torch.finfo(torch.float32).eps


class _HasKernel:
    uses_kernel = False

    def _takes_kernel(self, x: Tensor) -> bool:
        return self.uses_kernel and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def use_dense_kernels(model: nn.Module, accelerator: str) -> list[str]:
    """Turns on the kernels of the model's layers if they gain on this device, and returns their name."""
    has_onednn = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    if accelerator != "cpu" or not has_onednn:
        return []
    for layer in model.modules():
        if isinstance(layer, _HasKernel):
            layer.uses_kernel = True
    return ["dense_layers"]


class Linear(nn.Linear, _HasKernel):
    def forward(self, x: Tensor) -> Tensor:
        return _Linear.apply(x, self.weight, self.bias) if self._takes_kernel(x) else super().forward(x)


class RMSNorm(nn.Module, _HasKernel):
    """Scales the last dimension to a mean square of 1, in float32. Given a `width`, it learns gains too."""

    def __init__(self, width: int | None = None) -> None:
        super().__init__()
        self.weight = None if width is None else nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        if self._takes_kernel(x):
            return _Normalize.apply(x) if self.weight is None else _Normalize.apply(x) * self.weight
        return rms_norm(x.to(torch.promote_types(x.dtype, torch.float32)), x.shape[-1:], self.weight, EPSILON)


class SquaredReLU(nn.Module, _HasKernel):
    def forward(self, x: Tensor) -> Tensor:
        return _SquaredReLU.apply(x) if self._takes_kernel(x) else (positive := x.relu()) * positive


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        inputs, outputs = x.flatten(0, -2), gradient.flatten(0, -2)
        # oneDNN copies its first factor to transpose it, so that is the narrower one.
        if inputs.shape[1] < outputs.shape[1]:
            of_weight = onednn_linear(inputs.T, outputs.T).T.contiguous()
        else:
            of_weight = onednn_linear(outputs.T, inputs.T)
        return onednn_linear(gradient, weight.T), of_weight, outputs.sum(dim=0)


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        scale = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1])
        y = x * scale.add_(EPSILON).rsqrt_()
        ctx.save_for_backward(y, scale)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        y, scale = ctx.saved_tensors
        along = (gradient * y).sum(dim=-1, keepdim=True)
        return torch.addcmul(gradient, y, along, value=-1 / y.shape[-1]).mul_(scale)


class _SquaredReLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(positive := x.relu())
        return positive * positive

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.addcmul(gradient.new_zeros(()), gradient, ctx.saved_tensors[0], value=2)

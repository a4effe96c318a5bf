"""A gradient that keeps its graph, for optimizers that differentiate it again, as AdaHessian does."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.kernels.dense import without_dense_kernels


@contextlib.contextmanager
def twice_differentiable(model: nn.Module) -> Iterator[None]:
    """Keeps a forward pass from the attention, recurrent and dense kernels that have only one derivative."""
    is_recurrent = any(isinstance(part, nn.RNNBase) for part in model.modules())
    libraries: list[Any] = [torch.backends.cudnn, torch.backends.mkldnn] if is_recurrent else []
    enabled = [library for library in libraries if library.enabled]
    for library in enabled:
        library.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH), without_dense_kernels(model):
            yield
    finally:
        for library in enabled:
            library.enabled = True


def backward_with_graph(module: LightningModule, loss: Tensor) -> None:
    """Adds the gradient, with its graph, to `.grad`. `release_graphs` ends the cycle that torch warns of."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Using backward\(\) with create_graph=True")
        module.manual_backward(loss, create_graph=True)


def release_graphs(model: nn.Module) -> None:
    for x in model.parameters():
        if x.grad is not None:
            x.grad = x.grad.detach()

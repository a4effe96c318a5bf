"""Copies of a module's weights and buffers, kept on the host."""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn

Weights = dict[str, Tensor]


def _tensors(module: nn.Module) -> Weights:
    return dict(module.named_parameters()) | dict(module.named_buffers())  # a tied weight once


def snapshot(module: nn.Module) -> Weights:
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in _tensors(module).items()}


@torch.no_grad()
def load_snapshot(module: nn.Module, weights: Weights) -> None:
    tensors = _tensors(module)
    for name, value in weights.items():
        tensors[name].copy_(value)


@contextlib.contextmanager
def restoring(module: nn.Module) -> Iterator[None]:
    """Gives the module its present weights back after the block, bit for bit."""
    before = snapshot(module)
    try:
        yield
    finally:
        load_snapshot(module, before)

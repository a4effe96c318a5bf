"""Keeps a pass from the kernels that are too coarse, or that have too few derivatives, for curvature."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.nn.attention import SDPBackend, sdpa_kernel

from bench.kernels.switch import HasKernel, without_kernels


@contextlib.contextmanager
def twice_differentiable(model: nn.Module) -> Iterator[None]:
    """Keeps a forward pass from the kernels, torch's and ours, that have only one derivative."""
    libraries: list[Any] = [torch.backends.cudnn, torch.backends.mkldnn] if _is_recurrent(model) else []
    enabled = [library for library in libraries if library.enabled]
    for library in enabled:
        library.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH), without_kernels(model):
            yield
    finally:
        for library in enabled:
            library.enabled = True


def _is_recurrent(model: nn.Module) -> bool:
    return any(isinstance(part, nn.RNNBase) for part in model.modules())


def prefers_differences(model: nn.Module) -> bool:
    """Whether differences of gradients serve as well as a second derivative, which forgoes fast kernels."""
    return _is_recurrent(model) or any(
        isinstance(part, HasKernel) and part.uses_kernel and part.is_smooth for part in model.modules()
    )


def has_own_backward(loss: Tensor) -> bool:
    """Returns whether an `autograd.Function` took part in the loss.

    `autograd.grad` leaves out the second derivative of such a function, if it has none, without an error.
    """
    seen, waiting = set(), [loss.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            if isinstance(node, BackwardCFunction):
                return True
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return False


@contextlib.contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turns off autocast, a GPU's TF32, and compiled code, which would be compiled anew for the block."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.autocast(device.type, enabled=False))
        stack.enter_context(torch.compiler.set_stance("force_eager"))
        if device.type == "cuda":
            _forbid_tf32(stack)
        yield


def _forbid_tf32(stack: contextlib.ExitStack) -> None:
    """Switches TF32 off until the stack closes. torch has two sets of switches, and refuses a mixture."""
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul
    switches: list[tuple[Any, str, Any]]
    try:
        switches = [(each, "allow_tf32", False) for each in (cudnn, matmul) if each.allow_tf32]
    except RuntimeError:
        switches = [(each, "fp32_precision", "ieee") for each in (cudnn.conv, cudnn.rnn, matmul)]
    for owner, name, off in switches:
        stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, off)

"""Weights and gradients as flat vectors."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.norms import squared_norm

Product = Callable[[Tensor], Tensor]  # of the Hessian with a unit vector
RESOLVED = 100  # times its rounding error, from which a difference counts
DIFFERENCE_STEP = 256  # times the rounding error of the weights


def difference_step(size: Any, dtype: torch.dtype) -> Any:
    """Returns how far to move a point of this norm, for a difference of gradients."""
    return DIFFERENCE_STEP * torch.finfo(dtype).eps * (1 + size)


def flat(tensors: Sequence[Tensor]) -> Tensor:
    """Returns the tensors' entries as one new vector."""
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def norm(vector: Tensor) -> float:
    return math.sqrt(float(squared_norm([vector])))


def dot(first: Tensor, second: Tensor) -> float:
    """Returns the inner product. On a CPU, `sum` keeps the digits of a long vector that `dot` loses."""
    return float((first * second).sum())

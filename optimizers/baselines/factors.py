"""Arithmetic with Kronecker factors: one matrix for each dimension of a tensor."""

import torch
from torch import Tensor


def fibers(x: Tensor, dim: int) -> Tensor:
    """Returns x as a matrix with one row for each index of `dim`."""
    return x.movedim(dim, 0).reshape(x.shape[dim], -1)


def gram(x: Tensor, dim: int) -> Tensor:
    """Returns XXᵀ for dimension 0 of a matrix, and XᵀX for dimension 1."""
    rows = fibers(x, dim)
    return rows @ rows.T


def multiply(factor: Tensor, x: Tensor, dim: int) -> Tensor:
    """Returns FX for dimension 0 of a matrix, and XFᵀ for dimension 1. A vector stands for a diagonal F."""
    last = x.movedim(dim, -1)
    return (last * factor if factor.dim() == 1 else last @ factor.T).movedim(-1, dim)


def solve_transposed(factor: Tensor, x: Tensor, dim: int) -> Tensor:
    """Returns `multiply` by F⁻ᵀ, for an F that is upper triangular or diagonal."""
    last = x.movedim(dim, -1)
    if factor.dim() == 1:
        return (last / factor).movedim(-1, dim)
    solved = torch.linalg.solve_triangular(factor, last.reshape(-1, len(factor)), upper=True, left=False)
    return solved.reshape(last.shape).movedim(-1, dim)

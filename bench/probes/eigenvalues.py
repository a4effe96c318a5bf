"""The largest eigenvalue of a symmetric matrix, of which only products with vectors are to be had."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from scipy.sparse.linalg import ArpackError, ArpackNoConvergence, LinearOperator, eigsh
from torch import Tensor

from bench.probes.vectors import Product, norm

LANCZOS_VECTORS = 5  # each is a copy of the weights
MOST_DENSE = 16  # dimensions, in which the whole matrix costs no more than the iteration
MOST_RESTARTS = 60
SEEDED = {"rng": 0} if "rng" in inspect.signature(eigsh).parameters else {}  # from SciPy 1.17 on


class NoEigenvalue(Exception):
    """The eigensolver has no answer. The message says why."""


def largest_eigenpair(
    product: Product, start: Callable[[], Tensor], like: Tensor, tolerance: float, ranks: int = 1
) -> tuple[float, Tensor]:
    """Returns the largest signed eigenvalue and its unit vector, which is of the kind of `like`.

    `tolerance` is for the residual, relative to the eigenvalue. With several ranks the leader alone runs the
    solver, so that they all take part in the same products.
    """
    if len(like) <= MOST_DENSE:
        matrix = torch.stack([_finite(product(row)) for row in torch.eye(len(like)).to(like)]).double()
        values, vectors = torch.linalg.eigh((matrix + matrix.T) / 2)
        return float(values[-1]), vectors[:, -1].to(like)

    def shared(item: Any) -> Any:
        if ranks > 1:
            dist.broadcast_object_list(items := [item], src=0)
            return items[0]
        return item

    def from_leader(vector: Tensor) -> Tensor:
        if ranks > 1:
            dist.broadcast(vector, src=0)
        return vector

    def led_product(vector: Tensor) -> Tensor:
        shared(None)
        return product(from_leader(vector))

    first = [start()]
    if ranks > 1 and dist.get_rank() > 0:
        while (answer := shared(None)) is None:
            product(from_leader(torch.empty_like(like)))
        vector = torch.empty_like(like)
    else:
        try:
            answer, vector = _lanczos(led_product, first.pop, like, tolerance)
        except NoEigenvalue as error:
            answer = str(error)
        shared(answer)
    if isinstance(answer, str):
        raise NoEigenvalue(answer)
    return answer, from_leader(vector)


def _lanczos(
    product: Product, start: Callable[[], Tensor], like: Tensor, tolerance: float
) -> tuple[float, Tensor]:
    """Runs ARPACK, which keeps its vectors on the host."""
    is_zero = True

    def multiply(entries: np.ndarray) -> np.ndarray:
        nonlocal is_zero
        vector = torch.from_numpy(entries).flatten().to(like)
        length = norm(vector)
        found = _finite(product(vector / length)).mul_(length) if length else vector
        is_zero = is_zero and not found.any()
        return found.cpu().numpy()

    dtype = np.float64 if like.dtype == torch.float64 else np.float32
    matrix = LinearOperator((len(like), len(like)), multiply, dtype=dtype)
    limits = {"ncv": LANCZOS_VECTORS, "maxiter": MOST_RESTARTS, "tol": tolerance}
    try:
        values, vectors = eigsh(matrix, 1, which="LA", v0=start().cpu().numpy(), **limits, **SEEDED)
    except ArpackNoConvergence:
        raise NoEigenvalue(f"the eigensolver did not converge in {MOST_RESTARTS} restarts") from None
    except ArpackError:
        if is_zero:
            return 0.0, torch.full_like(like, 1 / math.sqrt(len(like)))
        raise NoEigenvalue("the eigensolver broke down") from None
    vector = torch.from_numpy(vectors[:, 0]).to(like)
    return float(values[0]), vector / norm(vector)


def _finite(vector: Tensor) -> Tensor:
    if not math.isfinite(norm(vector)):
        raise NoEigenvalue("a product with the Hessian was not finite")
    return vector

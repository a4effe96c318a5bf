"""‖∇f‖², its variance and the minibatch noise, from the inner products of independent gradients."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from bench.norms import add_gradients, squared_norm
from bench.probes.estimate import Reading
from bench.probes.target import FEWEST_DRAWS
from bench.probes.vectors import flat
from datamodules.streams import stream

SKETCH_SIZE = 4093  # a prime, which no layer's width divides


class Draws:
    """Independent gradients, of which it keeps only the sum, the norms and short sketches."""

    def __init__(self) -> None:
        self._total: list[Tensor] = []
        self._squares: list[Tensor] = []
        self._sketches: list[Tensor] = []

    def add(self, gradient: list[Tensor]) -> None:
        """Takes a gradient over, and may change it."""
        self._squares.append(squared_norm(gradient))
        self._sketches.append(sketch(flat(gradient)).double())
        self._total = add_gradients(self._total, gradient)

    def reading(self) -> Reading | None:
        """Returns what the draws say, or None if there are fewer than two."""
        if len(self._squares) < 2:
            return None
        short, squares = torch.stack(self._sketches).cpu().numpy(), float(torch.stack(self._squares).sum())
        found = reading_of(float(squared_norm(self._total)), squares, short @ short.T)
        # Var U ≥ 2 tr Σ² / (K (K − 1)), and tr Σ² ≥ σ⁴ / d in d dimensions.
        pairs, dimension = math.comb(found.draws, 2), sum(part.numel() for part in self._total)
        return found._replace(least_variance=(found.noise or 0) ** 2 / dimension / pairs)


def read(probe: Iterable[list[Tensor]]) -> Reading | None:
    """Returns what a probe's draws say, or None if it has fewer than two."""
    draws = Draws()
    for gradient in probe:
        draws.add(gradient)
    return draws.reading()


def sketch(vectors: Tensor) -> Tensor:
    """Folds the last dimension into a short one, with random signs, which keeps inner products on average."""
    rows = pad(vectors, (0, -vectors.shape[-1] % SKETCH_SIZE)).unflatten(-1, (-1, SKETCH_SIZE))
    signs = stream(0, "sketch").choice([-1.0, 1.0], rows.shape[-2])
    return rows.new_tensor(signs) @ rows


def reading_of(sq_sum: float, sum_of_squares: float, products: NDArray[np.float64]) -> Reading:
    """Returns U and σ² of K draws, given ‖Σ g_k‖² and Σ ‖g_k‖².

    `products` are the K × K inner products. They serve only for U's variance, and so may be approximate.
    """
    draws = len(products)
    estimate = (sq_sum - sum_of_squares) / (draws * (draws - 1))
    variance = _variance(products) if draws >= FEWEST_DRAWS else None
    return Reading(estimate, variance, sum_of_squares / draws - estimate, draws)


def _variance(products: NDArray[np.float64]) -> float:
    """Returns Var U = 4 ∇fᵀΣ∇f / K + 2 tr Σ² / (K (K − 1)), for the noise covariance Σ.

    Each term has an unbiased estimate, by an analysis of the products' variance. The first is kept from
    falling below zero.
    """
    draws = len(products)
    pairs = ~np.eye(draws, dtype=bool)
    centred = np.where(pairs, products - products[pairs].mean(), 0)
    effects = centred.sum(axis=1) / (draws - 2)  # of each draw on its products with the others
    trace = float(((centred - effects - effects[:, None])[pairs] ** 2).sum()) / (draws * (draws - 3))
    along = float(effects @ effects) / (draws - 1) - trace / (draws - 2)
    return 4 * max(0.0, along) / draws + 2 * trace / (draws * (draws - 1))

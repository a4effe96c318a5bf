"""‖∇f‖², its variance and the minibatch noise, from the inner products of independent gradients."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.norms import add_gradients, squared_norm
from bench.probes.estimate import Reading
from bench.probes.target import FEWEST_DRAWS
from datamodules.streams import stream

SKETCH_SIZE = 4093  # a prime, which no layer's width divides


def read(probe: Iterable[list[Tensor]]) -> Reading | None:
    """Returns what a probe's draws say, or None if it has fewer than two. It keeps only their sum."""
    total: list[Tensor] = []
    squares, sketches = [], []
    for gradient in probe:
        squares.append(squared_norm(gradient))
        sketches.append(_sketch(gradient))
        total = add_gradients(total, gradient)
    if len(squares) < 2:
        return None
    short = torch.stack(sketches).cpu().numpy()
    found = reading_of(float(squared_norm(total)), float(torch.stack(squares).sum()), short @ short.T)
    # Var U ≥ 2 tr Σ² / (K (K − 1)), and tr Σ² ≥ σ⁴ / d in d dimensions.
    pairs, dimension = math.comb(found.draws, 2), sum(part.numel() for part in total)
    return found._replace(least_variance=(found.noise or 0) ** 2 / dimension / pairs)


def _sketch(gradient: list[Tensor]) -> Tensor:
    """Folds a gradient into a short vector, with random signs, which keeps inner products on average."""
    padding = gradient[0].new_zeros(-sum(part.numel() for part in gradient) % SKETCH_SIZE)
    rows = torch.cat([*(part.reshape(-1) for part in gradient), padding]).view(-1, SKETCH_SIZE)
    signs = stream(0, "sketch").choice([-1.0, 1.0], len(rows))
    return (rows.new_tensor(signs) @ rows).double()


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

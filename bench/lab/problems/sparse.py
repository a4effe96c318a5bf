"""Sparse gradients, whose growth rate is a setting."""

import math

import torch
from torch import Tensor

from bench.lab.noise import bits, cut
from bench.lab.problem import CoordinateNoise, Facts, Problem, on_diagonal
from bench.lab.problems.nonconvex import well, well_slope


class Sparse(Problem):
    """f(x; ξ) = Σ b_i (log(1 + x_i²) + ζ_i x_i), with noise ζ, and b_i = 1 with probability p = T^(2s−1).

    A coordinate is active T^(2s) times on average, so its history has a norm near T^s. Nothing is divided
    by p, which would make G∞ grow with T. So f(x) = p Σ log(1 + x_i²) itself shrinks as T grows.
    """

    def __init__(
        self, steps: int, dim: int, s: float, noise: float, distribution: str, distance: float
    ) -> None:
        added = CoordinateNoise(dim, noise, distribution)
        p = round(steps ** (2 * s - 1) * 2**32) / 2**32
        masking = 0.0 if p == 1 else 1.0  # (b − p) times a slope lies in an interval of this length
        facts = Facts(
            smoothness=2 * p,
            infimum=0.0,
            lipschitz=p * math.sqrt(dim),
            g_inf=1 + added.largest,
            noise_bound=masking * math.sqrt(dim) + added.facts["noise_bound"],
            sub_gaussian=math.hypot(masking / 2, added.facts["sub_gaussian"]),  # by Hoeffding's lemma
            noise_variance=p * (1 - p) * dim + p * added.facts["noise_variance"],
        )
        super().__init__(on_diagonal(dim, distance), facts)
        self.zeta, self.p, self._cut = added, p, cut(p)

    def value(self, x: Tensor) -> Tensor:
        return self.p * well(x).sum(dim=1)

    def gradient(self, x: Tensor) -> Tensor:
        return well_slope(x).mul_(self.p)

    def sample(self, keys: Tensor) -> Tensor:
        active = (bits(keys, self.dim) <= self._cut).float()
        return torch.stack([active, self.zeta.draw(keys, start=self.dim).mul_(active)], dim=1)

    def sampled_value(self, x: Tensor, sample: Tensor) -> Tensor:
        return (sample[:, 0] * well(x) + sample[:, 1] * x).sum(dim=1)

    def sampled_gradient(self, x: Tensor, sample: Tensor, gradient: Tensor) -> Tensor:
        return (gradient / self.p).mul_(sample[:, 0]).add_(sample[:, 1])

"""A convex quadratic with noise added to its gradient."""

import torch
from torch import Tensor, nn

from bench.lab.problem import Facts, Problem


class Quadratic(Problem):
    """f(x) = ½ Σ λ_i x_i², with λ falling geometrically from 1 to 1/`condition`."""

    facts = Facts(smoothness=1.0, infimum=0.0, convex=True)

    def __init__(self, dim: int, noise: float, distribution: str, condition: float, distance: float) -> None:
        super().__init__(dim=dim, distance=distance, noise=noise, distribution=distribution)
        self.curvatures = nn.Buffer((condition ** -torch.linspace(0, 1, dim, dtype=torch.float64)).float())

    def value(self, x: Tensor) -> Tensor:
        return (self.curvatures * x * x).sum(dim=1) / 2

    def gradient(self, x: Tensor) -> Tensor:
        return self.curvatures * x

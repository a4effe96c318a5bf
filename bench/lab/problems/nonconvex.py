"""A smooth nonconvex function with a bounded gradient, and noise added to that."""

import math

from torch import Tensor

from bench.lab.problem import CoordinateNoise, Facts, Problem


def well(x: Tensor) -> Tensor:
    """log(1 + x²), which is concave where |x| > 1. Its slope is at most 1, and its curvature at most 2."""
    return (x * x).log1p()


def well_slope(x: Tensor) -> Tensor:
    return x / (x * x).add_(1).mul_(0.5)


class Nonconvex(Problem):
    """f(x) = Σ log(1 + x_i²)."""

    def __init__(self, dim: int, noise: float, distribution: str, distance: float) -> None:
        g_inf = 1 + CoordinateNoise(dim, noise, distribution).largest
        facts = Facts(smoothness=2.0, infimum=0.0, lipschitz=math.sqrt(dim), g_inf=g_inf)
        super().__init__(facts=facts, dim=dim, distance=distance, noise=noise, distribution=distribution)

    def value(self, x: Tensor) -> Tensor:
        return well(x).sum(dim=1)

    def gradient(self, x: Tensor) -> Tensor:
        return well_slope(x)

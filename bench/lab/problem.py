"""What a problem with known answers brings. Points are rows: x has shape [seeds, d]."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from bench.lab.noise import DISTRIBUTIONS
from optimizers.loading import load_object


@dataclass(frozen=True, kw_only=True)
class Facts:
    """Constants that hold at every x, for one example a step. Where there is none, it is infinite."""

    smoothness: float  # Zhou's L, Li's M
    infimum: float | None  # of f, if it is known
    lipschitz: float = math.inf  # ‖∇f‖₂ is at most this
    g_inf: float = math.inf  # ‖g‖∞ is at most this
    noise_bound: float = math.inf  # ‖g − ∇f‖₂ is at most this
    sub_gaussian: float = math.inf  # Zhou's σ
    noise_variance: float  # E‖g − ∇f‖² is at most this
    convex: bool = False
    unconstrained: bool = True

    @property
    def assumptions(self) -> dict[str, bool]:
        """Which of the papers' assumptions the problem meets. Every problem's g is unbiased (Li's H3)."""
        constants = {
            "Zhou 4.1": self.g_inf,
            "Zhou 4.2": self.smoothness,
            "Zhou 5.1": self.sub_gaussian,
            "Li H1": self.smoothness,
            "Li H2": self.lipschitz,
            "Li H4": self.noise_bound,
            "Li H4′": self.sub_gaussian,  # in finite dimension, each implies the other
        }
        met = {name: math.isfinite(constant) for name, constant in constants.items()}
        return met | {"convex": self.convex, "unconstrained": self.unconstrained}


class Problem(nn.Module):
    """f(x) = E f(x; ξ). The arguments of `__init__` are `steps` and the task's settings.

    f(x; ξ) is affine in the sample ξ, so a minibatch is the mean of its samples.
    """

    start: Tensor

    def __init__(self, start: Tensor, facts: Facts) -> None:
        super().__init__()
        self.start, self.facts = nn.Buffer(start), facts
        self.dim = len(start)
        self.width = self.dim  # the most numbers that one seed needs in one tensor

    def value(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def gradient(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def sample(self, keys: Tensor) -> Tensor:
        """ξ, a row for each row of `keys`, which come from `noise.keys_of`."""
        raise NotImplementedError

    def sampled_value(self, x: Tensor, sample: Tensor) -> Tensor:
        """f(x; ξ), for optimizers that evaluate the loss. By default ξ is noise added to the gradient."""
        return self.value(x) + (sample * x).sum(dim=1)

    def sampled_gradient(self, x: Tensor, sample: Tensor, gradient: Tensor) -> Tensor:
        """∇f(x; ξ) as a new tensor, given ∇f(x)."""
        return gradient + sample

    def project(self, x: Tensor) -> None:
        """Moves x back into the feasible set, in place."""


class CoordinateNoise:
    """Independent noise on each coordinate, with standard deviation `noise`."""

    def __init__(self, dim: int, noise: float, distribution: str) -> None:
        self._dim, self._deviation, self._distribution = dim, noise, DISTRIBUTIONS[distribution]
        self.largest = noise and noise * self._distribution.largest
        self.facts: dict[str, Any] = {
            "noise_bound": math.sqrt(dim) * self.largest,
            "sub_gaussian": noise and noise * self._distribution.sub_gaussian,
            "noise_variance": dim * noise * noise,
        }

    def draw(self, keys: Tensor, start: int = 0) -> Tensor:
        return self._distribution.draw(keys, self._dim, start).mul_(self._deviation)


def on_diagonal(dim: int, distance: float) -> Tensor:
    """The point with equal coordinates at this distance from 0."""
    return torch.full((dim,), distance / math.sqrt(dim))


def create(source: str, settings: dict[str, Any], steps: int) -> Problem:
    """Builds the problem whose class `source` names."""
    problem_class = load_object(source)
    return problem_class(steps=steps, **settings)

"""The right-hand sides, as printed, of
Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization".
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Symbols:
    g: float  # G∞
    smoothness: float  # L
    gap: float  # Δ = f(x_1) − inf f
    hyper: dict[str, Any]

    @property
    def root(self) -> float:
        return math.sqrt(self.hyper["eps"])

    @property
    def scale(self) -> float:
        """G∞ + √ε."""
        return self.g + self.root


class Constants(NamedTuple):
    """In Section 5, M₁ is given for C′ = 0."""

    m1: float
    m2: float
    m3: float

    def terms(self, steps: int, dim: int, alpha: float, s: float) -> dict[str, float]:
        return {
            "M₁/(Tα)": self.m1 / (steps * alpha),
            "M₂d/T": self.m2 * dim / steps,
            "αM₃d/T^(½−s)": alpha * self.m3 * dim / steps ** (0.5 - s),
        }

    def bound(self, steps: int, dim: int, alpha: float, s: float) -> float:
        return sum(self.terms(steps, dim, alpha, s).values())


Theorem = Callable[[Symbols], Constants]


def theorem_4_3(k: Symbols) -> Constants:
    beta1, beta2 = k.hyper["beta1"], k.hyper["beta2"]
    momentum = (1 + 2 * beta1**2 / (1 - beta1)) / (1 - beta1 / math.sqrt(beta2))
    return Constants(
        2 * k.scale * k.gap,
        2 * k.g**2 * k.scale / k.root / (1 - beta1) + 2 * k.g * k.scale,
        2 * k.smoothness * k.g * k.scale / (k.root * math.sqrt(1 - beta2)) * momentum,
    )


def corollary_4_5(k: Symbols) -> Constants:
    m1, m2, m3 = corollary_4_6(k)
    return Constants(m1, m2, m3 / math.sqrt(1 - k.hyper["beta"]))


def corollary_4_6(k: Symbols) -> Constants:
    return Constants(
        2 * k.scale * k.gap,
        2 * k.g**2 * k.scale / k.root + 2 * k.g * k.scale,
        6 * k.smoothness * k.g * k.scale / k.root,
    )


def theorem_5_2(k: Symbols) -> Constants:
    return Constants(*(2 * m for m in theorem_4_3(k)))


def corollary_5_4(k: Symbols) -> Constants:
    """M₂ ends in 4G∞², where its siblings have 4G∞(G∞ + √ε)."""
    m1, _, m3 = corollary_5_5(k)
    return Constants(m1, 4 * k.g**2 * k.scale / k.root + 4 * k.g**2, m3 / math.sqrt(1 - k.hyper["beta"]))


def corollary_5_5(k: Symbols) -> Constants:
    return Constants(
        4 * k.scale * k.gap,
        k.scale * (4 * k.g**2 / k.root + 4 * k.g),
        4 * k.smoothness * k.g * k.scale / k.root,
    )

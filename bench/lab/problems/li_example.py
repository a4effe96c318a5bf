"""Example 1 (Appendix A.1) of
Li and Orabona, "On the Convergence of Stochastic Gradient Descent with Adaptive Stepsizes".
"""

import torch
from torch import Tensor

from bench.lab.noise import bits, cut
from bench.lab.problem import Facts, Problem

OUTCOMES = {1.0: 7 / 15, -1.5: 1 / 5, -0.5: 1 / 3}  # ξ/σ, and its probability


class LiExample(Problem):
    """f(x) = x²/2 from x = 1, with skewed noise of mean zero."""

    def __init__(self, sigma: float) -> None:
        facts = Facts(
            smoothness=1.0,
            infimum=0.0,
            noise_bound=1.5 * sigma,
            sub_gaussian=1.25 * sigma,  # by Hoeffding's lemma
            noise_variance=sigma * sigma,
            convex=True,
        )
        super().__init__(torch.ones(1), facts)
        self.outcomes = [(multiple * sigma, probability) for multiple, probability in OUTCOMES.items()]

    def value(self, x: Tensor) -> Tensor:
        return (x * x).sum(dim=1) / 2

    def gradient(self, x: Tensor) -> Tensor:
        return x.clone()

    def sample(self, keys: Tensor) -> Tensor:
        (first, p), (second, q), (third, _) = self.outcomes
        drawn = bits(keys, 1)
        return torch.where(drawn <= cut(p), first, torch.where(drawn <= cut(p + q), second, third))

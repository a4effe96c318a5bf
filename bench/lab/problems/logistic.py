"""Logistic regression with a nonconvex penalty, on a fixed set of random examples."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from bench.lab.noise import bits, cut, keys_of, uniform
from bench.lab.problem import Facts, Problem

DATA_SEED = 2**32  # no run has it
FLIPPED = 0.1
PENALTY_SLOPE = 3 * math.sqrt(3) / 8  # the largest of x²/(1 + x²), at x = 1/√3


class Logistic(Problem):
    """f(x) = mean_j log(1 + exp(−y_j⟨a_j, x⟩)) + `penalty` · Σ x_i²/(1 + x_i²). A sample is one example j.

    Features are uniform, of variance 1. A label is the sign of their sum, flipped one time in ten.
    """

    def __init__(self, dim: int, examples: int, penalty: float) -> None:
        signed = _signed_examples(examples, dim)
        longest = float(signed.double().norm(dim=1).max())
        facts = Facts(
            smoothness=float(torch.linalg.matrix_norm(signed.double(), 2)) ** 2 / examples / 4 + 2 * penalty,
            infimum=None,
            lipschitz=longest + penalty * PENALTY_SLOPE * math.sqrt(dim),
            g_inf=float(signed.abs().max()) + penalty * PENALTY_SLOPE,
            noise_bound=2 * longest,
            sub_gaussian=longest,  # by Hoeffding's lemma
            noise_variance=float(signed.double().square().sum()) / examples,
            convex=penalty == 0,
        )
        super().__init__(torch.zeros(dim), facts)
        self.signed, self.penalty, self.width = nn.Buffer(signed), penalty, max(dim, examples)

    def value(self, x: Tensor) -> Tensor:
        return self.sampled_value(x, x.new_tensor(1 / len(self.signed)))

    def gradient(self, x: Tensor) -> Tensor:
        return self._weighted_gradient(x, 1 / len(self.signed))

    def sample(self, keys: Tensor) -> Tensor:
        """The weight of each example."""
        chosen = ((bits(keys, 1).long() + 2**31) * len(self.signed)) >> 32
        return self.signed.new_zeros(len(keys), len(self.signed)).scatter_(1, chosen, 1.0)

    def sampled_value(self, x: Tensor, sample: Tensor) -> Tensor:
        fit = (sample * softplus(-x @ self.signed.T)).sum(dim=1)
        return fit + self.penalty * (x * x / (1 + x * x)).sum(dim=1)

    def sampled_gradient(self, x: Tensor, sample: Tensor, gradient: Tensor) -> Tensor:
        return self._weighted_gradient(x, sample)

    def _weighted_gradient(self, x: Tensor, weights: Tensor | float) -> Tensor:
        errors = (-x @ self.signed.T).sigmoid_().mul_(weights)
        return 2 * self.penalty * x / (1 + x * x).square() - errors @ self.signed


def _signed_examples(examples: int, dim: int) -> Tensor:
    """The rows y_j a_j."""
    keys = keys_of(range(DATA_SEED, DATA_SEED + examples), range(2))
    features = uniform(keys[0], dim)
    is_positive = (features.double().sum(dim=1, keepdim=True) > 0) ^ (bits(keys[1], 1) <= cut(FLIPPED))
    return features.where(is_positive, -features)

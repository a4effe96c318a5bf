"""The stochastic counterexample to Adam of Reddi, Kale and Kumar, "On the Convergence of Adam and Beyond"."""

import torch
from torch import Tensor

from bench.lab.noise import bits, cut
from bench.lab.problem import Facts, Problem


class Reddi(Problem):
    """On [−1, 1], the gradient is C = `spike` with probability (1 + δ)/(C + 1), and otherwise −1.

    Its mean is δ = `slope`, so f(x) = δ(x + 1) is least at −1, though most gradients point the other way.
    """

    def __init__(self, spike: float, slope: float) -> None:
        facts = Facts(
            smoothness=0.0,
            infimum=0.0,
            lipschitz=slope,
            g_inf=spike,
            noise_bound=max(spike - slope, 1 + slope),
            sub_gaussian=(spike + 1) / 2,  # by Hoeffding's lemma
            noise_variance=(spike - slope) * (1 + slope),
            convex=True,
        )
        super().__init__(torch.zeros(1), facts)
        self.spike, self.slope, self._cut = spike, slope, cut((1 + slope) / (spike + 1))

    def value(self, x: Tensor) -> Tensor:
        return self.slope * (x + 1).sum(dim=1)

    def gradient(self, x: Tensor) -> Tensor:
        return torch.full_like(x, self.slope)

    def sample(self, keys: Tensor) -> Tensor:
        return torch.where(bits(keys, 1) <= self._cut, self.spike, -1.0)

    def sampled_value(self, x: Tensor, sample: Tensor) -> Tensor:
        return (sample * (x + 1)).sum(dim=1)

    def sampled_gradient(self, x: Tensor, sample: Tensor, gradient: Tensor) -> Tensor:
        return sample.clone()

    def project(self, x: Tensor) -> None:
        x.clamp_(-1, 1)

"""Yogi, from Zaheer et al., "Adaptive Methods for Nonconvex Optimization"."""

import torch
from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State


@builtin("yogi", limits={"v0": "[0, inf)"})
class Yogi(Rule):
    """Adam whose v moves by an amount that does not depend on v. Bias correction and v₀ are as in optax."""

    lr: float = 0.01
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-3
    v0: float = 1e-6

    elementwise = traceable = True

    def init(self, x: Tensor) -> State:
        return {"m": torch.zeros_like(x), "v": torch.full_like(x, self.v0)}

    def direction(self, g: Tensor, t: int, m: Tensor, v: Tensor) -> Tensor:
        square = g * g
        m.lerp_(g, 1 - self.beta1)
        v.sub_((v - square).sign_().mul_(square).mul_(1 - self.beta2))
        return (m / (1 - self.beta1**t)).div_((v / (1 - self.beta2**t)).sqrt_().add_(self.eps))

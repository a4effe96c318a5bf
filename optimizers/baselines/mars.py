"""MARS-AdamW, from Yuan et al., "MARS: Unleashing the Power of Variance Reduction for Training Large
Models".
"""

import torch
from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, zeros


@builtin("mars", limits={"gamma": "[0, inf)"})
class MARS(Rule):
    """Runs AdamW on a corrected gradient c, which is clipped to a norm of 1 in each tensor.

    This is the approximate form, the default of the authors' code: the previous gradient is that of the
    previous batch. Every tensor follows the rule, as with their `optimize_1d=True`.
    """

    lr: float = 0.003
    beta1: float = 0.95
    beta2: float = 0.99
    gamma: float = 0.025
    eps: float = 1e-8

    decoupled = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "m", "v", "previous")

    def direction(self, g: Tensor, t: int, m: Tensor, v: Tensor, previous: Tensor) -> Tensor:
        c = (g - previous).mul_(self.gamma * self.beta1 / (1 - self.beta1)).add_(g)
        c.div_(torch.linalg.vector_norm(c).clamp_min(1))
        previous.copy_(g)
        m.add_((c - m).mul_(1 - self.beta1))  # `lerp_` has no rule for a batch of seeds
        v.add_((c * c).sub_(v).mul_(1 - self.beta2))
        return (m / (1 - self.beta1**t)).div_((v / (1 - self.beta2**t)).sqrt_().add_(self.eps))

"""Padam, from Chen et al., "Closing the Generalization Gap of Adaptive Gradient Methods in Training Deep
Neural Networks".
"""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, zeros


@builtin("padam", limits={"partial": "(0, 0.5]"})
class Padam(Rule):
    """AMSGrad with v̂^p for √v̂. The bias correction and ε are those of the authors' code, which their
    published step sizes assume; with p = ½ it is `torch.optim.Adam(amsgrad=True)`, up to ε.
    """

    lr: float = 0.1
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    partial: float = 0.125

    elementwise = traceable = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "m", "v", "v_hat")

    def direction(self, g: Tensor, t: int, m: Tensor, v: Tensor, v_hat: Tensor) -> Tensor:
        m.lerp_(g, 1 - self.beta1)
        v_hat.clamp_min_(v.lerp_(g * g, 1 - self.beta2))
        correction = (1 - self.beta2**t) ** 0.5 / (1 - self.beta1**t)
        return (m / v_hat.sqrt().add_(self.eps).pow_(2 * self.partial)).mul_(correction)

"""AMSGrad, as Algorithm 1 of
Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization".
"""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, root, zeros


@builtin("amsgrad", limits={"eps": "[0, inf)"})
class AMSGrad(Rule):
    """Unlike `torch.optim.Adam(amsgrad=True)`, it has no bias correction, and ε is inside the root."""

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8

    elementwise = traceable = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "m", "v", "v_hat")

    def direction(self, g: Tensor, m: Tensor, v: Tensor, v_hat: Tensor) -> Tensor:
        m.lerp_(g, 1 - self.beta1)  # line 4: m = β₁m + (1 − β₁)g
        v.lerp_(g * g, 1 - self.beta2)  # line 5: v = β₂v + (1 − β₂)g²
        v_hat.clamp_min_(v)  # line 6: v̂ = max(v̂, v)
        return m / root(v_hat, self.eps)  # line 7: x = x − α m / √(v̂ + ε)

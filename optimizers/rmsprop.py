"""RMSProp with a running maximum, as Algorithm 2 of
Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization".
"""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, root, zeros


@builtin("rmsprop", limits={"beta": "[0, 1)", "eps": "[0, inf)"})
class RMSProp(Rule):
    """Unlike `torch.optim.RMSprop`, it divides by the largest average so far, and ε is inside the root."""

    lr: float = 0.001
    beta: float = 0.99
    eps: float = 1e-8

    elementwise = traceable = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "v", "v_hat")

    def direction(self, g: Tensor, v: Tensor, v_hat: Tensor) -> Tensor:
        v.lerp_(g * g, 1 - self.beta)  # line 4: v = βv + (1 − β)g²
        v_hat.clamp_min_(v)  # line 5: v̂ = max(v̂, v)
        return g / root(v_hat, self.eps)  # line 6: x = x − α g / √(v̂ + ε)

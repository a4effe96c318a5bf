"""AdaGrad, as Algorithm 3 of
Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization".
"""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, root, zeros


@builtin("adagrad", limits={"eps": "[0, inf)"})
class AdaGrad(Rule):
    """Unlike `torch.optim.Adagrad`, it has ε inside the root."""

    lr: float = 0.01
    eps: float = 1e-8

    elementwise = traceable = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "v_hat")

    def direction(self, g: Tensor, v_hat: Tensor) -> Tensor:
        v_hat.addcmul_(g, g)  # line 4: v̂ = v̂ + g²
        return g / root(v_hat, self.eps)  # line 5: x = x − α g / √(v̂ + ε)

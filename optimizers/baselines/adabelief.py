"""AdaBelief, as Algorithm 2 of Zhuang et al., "AdaBelief Optimizer: Adapting Stepsizes by the Belief in
Observed Gradients".
"""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, zeros


@builtin("adabelief")
class AdaBelief(Rule):
    """Adam with the spread of g around m for its second moment. ε also enters s, at every step."""

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-16

    elementwise = traceable = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "m", "s")

    def direction(self, g: Tensor, t: int, m: Tensor, s: Tensor) -> Tensor:
        m.lerp_(g, 1 - self.beta1)
        s.lerp_((g - m).square_(), 1 - self.beta2).add_(self.eps)
        m_hat, s_hat = m / (1 - self.beta1**t), s / (1 - self.beta2**t)
        return m_hat.div_(s_hat.sqrt_().add_(self.eps))

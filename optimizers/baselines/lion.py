"""Lion, from Chen et al., "Symbolic Discovery of Optimization Algorithms"."""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, zeros


@builtin("lion")
class Lion(Rule):
    lr: float = 1e-4
    beta1: float = 0.9
    beta2: float = 0.99

    elementwise = traceable = True
    decoupled = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "m")

    def direction(self, g: Tensor, m: Tensor) -> Tensor:
        c = m.lerp(g, 1 - self.beta1)
        m.lerp_(g, 1 - self.beta2)
        return c.sign_()

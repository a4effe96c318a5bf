"""Signum, from Bernstein et al., "signSGD: Compressed Optimisation for Non-Convex Problems"."""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, zeros


@builtin("signum")
class Signum(Rule):
    """Steps by the sign of the momentum. With `momentum` 0 it is signSGD."""

    lr: float = 1e-4
    momentum: float = 0.9

    elementwise = traceable = True
    decoupled = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "m")

    def direction(self, g: Tensor, m: Tensor) -> Tensor:
        return m.lerp_(g, 1 - self.momentum).sign()

"""ADOPT, from Taniguchi et al., "ADOPT: Modified Adam Can Converge with Any β₂ with the Optimal Rate"."""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, zeros


@builtin("adopt")
class ADOPT(Rule):
    """Divides g by the root of the previous v, clips it, and only then averages it.

    The first gradient only sets v, since its bound is 0. Unlike the authors' code, that step decays x too.
    """

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.9999
    eps: float = 1e-6

    elementwise = traceable = True
    decoupled = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "m", "v")

    def direction(self, g: Tensor, t: int, m: Tensor, v: Tensor) -> Tensor:
        bound = (t - 1) ** 0.25
        m.lerp_((g / v.sqrt().clamp_min_(self.eps)).clamp_(-bound, bound), 1 - self.beta1)
        beta2 = self.beta2 * (1 - 0.0 ** (t - 1))  # 0 at the first step, without a branch on t
        v.add_((g * g).sub_(v).mul_(1 - beta2))
        return m

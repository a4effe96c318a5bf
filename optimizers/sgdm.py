"""SGD with heavy-ball momentum, the baseline in Table 2 of
Zhou et al., "On the Convergence of Adaptive Gradient Methods for Nonconvex Optimization".
"""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, zeros


@builtin("sgdm")
class SGDM(Rule):
    """The same rule as `torch.optim.SGD(momentum=μ)`."""

    lr: float = 0.1
    momentum: float = 0.9

    elementwise = traceable = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "b")

    def direction(self, g: Tensor, b: Tensor) -> Tensor:
        return b.mul_(self.momentum).add_(g)  # b = μb + g; x = x − αb

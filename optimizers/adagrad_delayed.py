"""An adaptive step size for each coordinate, as equation 3 of
Li and Orabona, "On the Convergence of Stochastic Gradient Descent with Adaptive Stepsizes".
"""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, zeros


@builtin("adagrad_delayed", limits={"beta": "(0, inf)", "eps": "[0, inf)"}, roles={"beta": None, "eps": None})
class AdaGradDelayed(Rule):
    """η_{t,j} = α / (β + Σ_{i<t} g_{i,j}²)^(½+ε): unlike AdaGrad's, the sum leaves out g_t.

    The paper allows β = 0, but the first step would divide by it.
    """

    lr: float = 0.1
    beta: float = 1.0
    eps: float = 0.0

    elementwise = traceable = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "squares")

    def direction(self, g: Tensor, squares: Tensor) -> Tensor:
        denominator = (self.beta + squares).pow_(0.5 + self.eps)
        squares.addcmul_(g, g)
        return g / denominator

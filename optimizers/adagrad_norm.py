"""One adaptive step size for all coordinates, as equation 2 of
Li and Orabona, "On the Convergence of Stochastic Gradient Descent with Adaptive Stepsizes".
"""

from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule


@builtin("adagrad_norm", limits={"beta": "(0, inf)", "eps": "[0, inf)"}, roles={"beta": None, "eps": None})
class AdaGradNorm(Rule):
    """η_t = α / (β + Σ_{i<t} ‖g_i‖²)^(½+ε), with one norm over all parameters of all groups.

    With `delayed=False` the sum includes g_t: that is Ward, Wu and Bottou's AdaGrad-Norm.
    The paper allows β = 0, but the first delayed step would divide by it.
    """

    lr: float = 1.0
    beta: float = 1.0
    eps: float = 0.0
    delayed: bool = True

    elementwise = traceable = True

    def init_shared(self) -> dict[str, float]:
        return {"past": 0.0, "total": 0.0}

    def observe(self, squared_norm: Tensor, past: Tensor, total: Tensor) -> None:
        past.copy_(total)  # Σ_{i<t} ‖g_i‖²
        total.add_(squared_norm)  # Σ_{i≤t} ‖g_i‖²

    def direction(self, g: Tensor, past: Tensor, total: Tensor) -> Tensor:
        squares = past if self.delayed else total
        return g / ((self.beta + squares) ** (0.5 + self.eps)).to(g.dtype)

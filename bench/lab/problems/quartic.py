"""A function whose curvature grows with its gradient, as in Zhang, He, Sra and Jadbabaie (2020)."""

from torch import Tensor

from bench.lab.problem import Facts, Problem


class Quartic(Problem):
    """f(x) = ¼ Σ x_i⁴, which is (4, 1)-smooth and L-smooth for no L.

    With m = max |x_i|, the Hessian's norm is 3m² and ‖∇f‖ ≥ m³, and 3m² − m³ is at most 4, at m = 2.
    """

    facts = Facts(l0=4.0, l1=1.0, infimum=0.0, convex=True)

    def f(self, x: Tensor) -> Tensor:
        return x.square().square().sum() / 4

"""PSGD with a Kronecker-factored whitening preconditioner, from Li, "Preconditioned Stochastic Gradient
Descent", with the schedule and safeguards of kron_torch.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from optimizers.baselines.factors import fibers, gram, multiply, solve_transposed
from optimizers.baselines.matrices import MatrixOptimizer
from optimizers.registry import builtin

LARGEST_RMS = 1.1  # of a tensor's direction
DAMPING = torch.finfo(torch.float32).eps ** 0.5  # bounds Q along directions that have no gradient
BALANCING_PERIOD = 100  # fits


@builtin("psgd_kron", limits={"preconditioner_lr": "(0, 1)", "max_dim": "[1, inf)"})
class PSGDKron(MatrixOptimizer):
    """Steps by QᵀQm, where Q is fitted to whiten the momentum m.

    Q has an upper triangular factor for each dimension, or a diagonal one for a vector or a dimension above
    `max_dim`. A fit draws from torch's global generator, which a run seeds at each step.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 3e-4,
        momentum: float = 0.9,
        preconditioner_lr: float = 0.1,
        max_dim: int = 8192,
        weight_decay: float = 0.0,
    ) -> None:
        own = {"momentum": momentum, "preconditioner_lr": preconditioner_lr, "max_dim": max_dim}
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, **own})

    def step_group(self, group: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> None:
        for x, g in pairs:
            direction = _direction(torch.atleast_1d(g.to_dense()), self.state[x], group).reshape(x.shape)
            x.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])


def _direction(g: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
    if not state:
        ones = [g.new_ones(size) for size in g.shape]
        factors = [q.diag() if g.dim() > 1 and 1 < len(q) <= group["max_dim"] else q for q in ones]
        state.update(t=0, fitted_at=0, fits=0, m=torch.zeros_like(g), factors=factors)
    state["t"] += 1
    t, factors = state["t"], state["factors"]
    m = state["m"].lerp_(g, 1 - group["momentum"]) / (1 - group["momentum"] ** t)
    if t - state["fitted_at"] >= _steps_between_fits(t):
        state.update(fitted_at=t, fits=state["fits"] + 1)
        if state["fits"] % BALANCING_PERIOD == 0:
            _balance(factors)
        # With nothing to whiten, Q would grow at every fit until it overflowed.
        _fit(factors, m, group["preconditioner_lr"] * m.any().to(m.dtype))
    for dim, q in enumerate(factors):
        m = multiply(q.t(), multiply(q, m, dim), dim)
    return m * (LARGEST_RMS / (m.square().mean().sqrt() + 1e-12)).clamp(max=1)


def _steps_between_fits(t: int) -> float:
    """Returns 1 for 500 steps, and then more, up to 33⅓ from about step 4,000."""
    return 1 / max(math.exp(-0.001 * max(t - 501, 0)), 0.03)


def _fit(factors: list[Tensor], m: Tensor, rate: Tensor) -> None:
    """Takes a normalized step down ‖Qm‖² + ‖Q⁻ᵀv‖² for a random v, on the group of triangular matrices."""
    v = torch.randn_like(m)
    a, b = m + DAMPING * m.abs().mean() * v, v
    for dim, q in enumerate(factors):
        a, b = multiply(q, a, dim), solve_transposed(q, b, dim)
    tiny = torch.finfo(m.dtype).tiny
    for dim, q in enumerate(factors):
        if q.dim() == 1:
            aa, bb = (fibers(each, dim).square().sum(dim=1) for each in (a, b))
            q.sub_((aa - bb) * (rate / (aa + bb).max().clamp_min(tiny)) * q)
        else:
            aa, bb = gram(a, dim), gram(b, dim)
            q.sub_((aa - bb).triu_().mul_(rate / _spectral_norm_from_below(aa + bb).clamp_min(tiny)) @ q)


def _spectral_norm_from_below(symmetric: Tensor) -> Tensor:
    """Returns the bound that two power iterations give, from the longest row."""
    scale = symmetric.diagonal().max()
    scaled = symmetric / scale
    x = scaled.index_select(0, scaled.square().sum(dim=1).argmax()) @ scaled
    return scale * ((x / x.norm()) @ scaled).norm()


def _balance(factors: list[Tensor]) -> None:
    """Gives all factors the same largest entry, which leaves their Kronecker product as it is."""
    sizes = torch.stack([q.abs().max() for q in factors])
    for q, scale in zip(factors, sizes.log().mean().exp() / sizes, strict=True):
        q.mul_(scale)

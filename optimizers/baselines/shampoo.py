"""Shampoo, in the form of Shi et al., "A Distributed Data-Parallel PyTorch Implementation of the Distributed
Shampoo Optimizer for Training Neural Networks At-Scale".
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from optimizers.baselines.factors import gram, multiply
from optimizers.baselines.matrices import MatrixOptimizer, split
from optimizers.model_roles import lookup_tables
from optimizers.registry import builtin


@builtin("shampoo", limits={"matrix_eps": "(0, inf)", "frequency": "[1, inf)", "max_dim": "[1, inf)"})
class Shampoo(MatrixOptimizer):
    """Steps along L^(−1/4) M R^(−1/4), as far as Adam would in that tensor: Adam's length is grafted on.

    Each dimension has a factor, an average of GGᵀ, and k factors have the power −1/(2k). A dimension above
    `max_dim` has none, nor has an embedding's vocabulary. The powers are computed every `frequency` steps;
    until the first time, the step is AdamW's. `eps` is Adam's, and `matrix_eps` is added to the eigenvalues.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.003,
        beta1: float = 0.9,
        beta2: float = 0.99,
        eps: float = 1e-8,
        matrix_eps: float = 1e-12,
        frequency: int = 10,
        max_dim: int = 5000,
        weight_decay: float = 0.0,
    ) -> None:
        adamw = {"lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": weight_decay}
        own = {"matrix_eps": matrix_eps, "frequency": frequency, "max_dim": max_dim, "embedding": False}
        super().__init__(params, adamw | own)

    @staticmethod
    def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
        return split(model, lookup_tables(model), embedding=True)

    def step_group(self, group: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> None:
        for x, g in pairs:
            state = self.state[x]
            if not state:
                state.update(_initial_state(x, group))
            _observe(g.to_dense(), state, group)
            x.mul_(1 - group["lr"] * group["weight_decay"]).sub_(_direction(state, group), alpha=group["lr"])


def _initial_state(x: Tensor, group: dict[str, Any]) -> dict[str, Any]:
    dims = [dim for dim in range(int(group["embedding"]), x.dim()) if x.shape[dim] <= group["max_dim"]]
    factors = {dim: x.new_zeros(x.shape[dim], x.shape[dim]) for dim in dims}
    return {"t": 0, "m": torch.zeros_like(x), "v": torch.zeros_like(x), "factors": factors, "roots": {}}


def _observe(g: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
    """Adds a gradient to the averages, and computes the factors' inverse roots if they are due."""
    state["t"] += 1
    (beta1, beta2), t, factors = group["betas"], state["t"], state["factors"]
    state["m"].lerp_(g, 1 - beta1)
    state["v"].lerp_(g * g, 1 - beta2)
    for dim, factor in factors.items():
        factor.lerp_(gram(g, dim), 1 - beta2)
        if t % group["frequency"] == 0:
            corrected = factor / (1 - beta2**t)
            state["roots"][dim] = _inverse_root(corrected, 2 * len(factors), group["matrix_eps"])


def _direction(state: dict[str, Any], group: dict[str, Any]) -> Tensor:
    (beta1, beta2), t = group["betas"], state["t"]
    m = state["m"] / (1 - beta1**t)
    adam = m / (state["v"] / (1 - beta2**t)).sqrt_().add_(group["eps"])
    if not state["roots"]:
        return adam
    for dim, root in state["roots"].items():
        m = multiply(root, m, dim)
    return m * (adam.norm() / (m.norm() + 1e-16))


def _inverse_root(factor: Tensor, degree: int, eps: float) -> Tensor:
    """Returns (F + εI)^(−1/degree), with the eigenvalues shifted up if rounding made one negative."""
    # eigh raises on a NaN, where the run should go on to be recorded as diverged.
    finite = factor.nan_to_num(0, 0, 0)
    try:
        values, vectors = torch.linalg.eigh(finite)
    except torch.linalg.LinAlgError:  # float32 can fail to converge on repeated eigenvalues
        values, vectors = torch.linalg.eigh(finite.double())
    powers = (values - values.min().clamp(max=0) + eps) ** (-1 / degree)
    return ((vectors * powers) @ vectors.T).to(factor.dtype)

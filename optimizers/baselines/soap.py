"""SOAP, from Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam"."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from optimizers.baselines.factors import gram
from optimizers.baselines.matrices import MatrixOptimizer, split
from optimizers.model_roles import lookup_tables
from optimizers.registry import builtin


@builtin("soap", limits={"frequency": "[1, inf)", "max_dim": "[1, inf)"})
class SOAP(MatrixOptimizer):
    """AdamW in the eigenbases of Shampoo's factors, one for each dimension of a tensor.

    A vector has no factor, nor has a dimension above `max_dim` or an embedding's vocabulary.
    As in the authors' code, a tensor's first gradient only sets its bases.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.003,
        beta1: float = 0.95,
        beta2: float = 0.95,
        eps: float = 1e-8,
        frequency: int = 10,
        max_dim: int = 5000,
        weight_decay: float = 0.0,
    ) -> None:
        adamw = {"lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**adamw, "frequency": frequency, "max_dim": max_dim, "embedding": False})

    @staticmethod
    def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
        return split(model, lookup_tables(model), embedding=True)

    def step_group(self, group: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> None:
        for x, g in pairs:
            state = self.state[x]
            if not state:
                state.update(_initial_state(g, group))
                if state["bases"]:
                    continue
            state["t"] += 1
            x.mul_(1 - group["lr"] * group["weight_decay"])
            x.sub_(_adam_in_bases(g, state, group), alpha=group["lr"])
            for dim, factor in state["factors"].items():
                factor.lerp_(gram(g, dim), 1 - group["betas"][1])
                if state["t"] % group["frequency"] == 0:
                    _refresh_basis(state, dim)


def _initial_state(g: Tensor, group: dict[str, Any]) -> dict[str, Any]:
    dims = range(int(group["embedding"]), g.dim()) if g.dim() >= 2 else ()
    small = [dim for dim in dims if g.shape[dim] <= group["max_dim"]]
    factors = {dim: (1 - group["betas"][1]) * gram(g, dim) for dim in small}
    # eigh raises on a NaN, where the run should go on to be recorded as diverged.
    bases = {
        dim: torch.linalg.eigh(factor.nan_to_num().double()).eigenvectors.flip(1).to(g.dtype)
        for dim, factor in factors.items()
    }
    return {"t": 0, "m": torch.zeros_like(g), "v": torch.zeros_like(g), "factors": factors, "bases": bases}


def _adam_in_bases(g: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
    (beta1, beta2), t, bases = group["betas"], state["t"], state["bases"]
    m = state["m"].lerp_(g, 1 - beta1)
    v = state["v"].lerp_(_rotate(g, bases).square(), 1 - beta2)
    step = _rotate(m, bases) / (1 - beta1**t) / (v / (1 - beta2**t)).sqrt_().add_(group["eps"])
    return _rotate(step, {dim: basis.T for dim, basis in bases.items()})


def _refresh_basis(state: dict[str, Any], dim: int) -> None:
    """One power iteration. QR needs the largest eigenvalue first, and v follows its basis vectors."""
    power = state["factors"][dim] @ state["bases"][dim]
    order = (state["bases"][dim] * power).sum(dim=0).argsort(descending=True, stable=True)
    state["v"] = state["v"].index_select(dim, order)
    state["bases"][dim] = torch.linalg.qr(power[:, order]).Q


def _rotate(x: Tensor, bases: dict[int, Tensor]) -> Tensor:
    """Q_Lᵀ X Q_R for a matrix."""
    for dim, basis in bases.items():
        x = torch.tensordot(x, basis, dims=([dim], [0])).movedim(-1, dim)
    return x

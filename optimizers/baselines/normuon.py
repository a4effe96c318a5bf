"""NorMuon, from Li et al., "NorMuon: Making Muon more efficient and scalable"."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT

from optimizers.baselines.matrices import MatrixOptimizer
from optimizers.baselines.muon import Muon
from optimizers.registry import builtin

ADAMW_RMS = 0.2
TINY = 1e-10  # added to each divisor


@builtin("normuon", limits={"ns_steps": "[1, 99]"})
class NorMuon(MatrixOptimizer):
    """Divides each row of Muon's update by its running root mean square. AdamW takes the other weights.

    The update is then scaled to a root mean square of 0.2, as in the paper, so one `lr` serves both.
    The momentum is Nesterov's, as in the authors' code. `beta2` serves both; `beta1` and `eps` are AdamW's.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.001,
        momentum: float = 0.95,
        ns_steps: int = 5,
        beta1: float = 0.9,
        beta2: float = 0.95,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        adamw = {"lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**adamw, "momentum": momentum, "ns_steps": ns_steps, "hidden": True})

    @staticmethod
    def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
        return Muon.parameter_groups(model)

    def step_group(self, group: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> None:
        others = []
        for x, g in pairs:
            if group["hidden"] and x.dim() >= 2:
                direction = _direction(g.to_dense().flatten(1), self.state[x], group).reshape(x.shape)
                x.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])
            else:
                others.append((x, g.to_dense()))
        settings = {key: group[key] for key in ("lr", "weight_decay", "betas", "eps")}
        self.delegate(torch.optim.AdamW, others, **settings)


def _direction(g: Tensor, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
    if not state:
        state.update(m=torch.zeros_like(g), v=g.new_zeros(len(g), 1))
    m = state["m"].lerp_(g, 1 - group["momentum"])
    update = _orthogonalized(g.lerp(m, group["momentum"]), group["ns_steps"])
    v = state["v"].lerp_(update.square().mean(dim=1, keepdim=True), 1 - group["betas"][1])
    update = update / (v.sqrt() + TINY)
    return update * (ADAMW_RMS * update.numel() ** 0.5 / (update.norm() + TINY))


def _orthogonalized(matrix: Tensor, steps: int) -> Tensor:
    """Returns Muon's quintic Newton–Schulz iterate, in bf16 only on a GPU, where that is faster.

    torch's own is private and always in bf16, which would keep float64 weights from the authors' values.
    """
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if is_tall else matrix).to(torch.bfloat16 if matrix.is_cuda else matrix.dtype)
    x = x / (x.norm() + 1e-7)
    for _ in range(steps):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.T if is_tall else x).to(matrix.dtype)

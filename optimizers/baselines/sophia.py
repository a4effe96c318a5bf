"""Sophia-H, from Liu et al., "Sophia: A Scalable Stochastic Second-order Optimizer for Language Model
Pre-training".
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from optimizers.baselines.hutchinson import HutchinsonOptimizer
from optimizers.registry import builtin


@builtin("sophia", limits={"gamma": "(0, inf)", "frequency": "[1, inf)"})
class Sophia(HutchinsonOptimizer):
    """Steps by clip(m / max(γh, ε), ±1), where h averages Hutchinson's estimates of the Hessian's diagonal.

    One is made every `frequency` steps, from the first, on the step's whole batch. Sophia-G's estimator
    samples labels from the model, which not every task has.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 3e-4,
        beta1: float = 0.96,
        beta2: float = 0.99,
        gamma: float = 0.01,
        eps: float = 1e-12,
        frequency: int = 10,
        weight_decay: float = 0.0,
    ) -> None:
        adamw = {"lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**adamw, "gamma": gamma, "frequency": frequency})

    def is_due(self, t: int, group: dict[str, Any]) -> bool:
        return bool((t - 1) % group["frequency"] == 0)

    def draw(self, x: Tensor) -> Tensor:
        return torch.randn_like(x)

    def direction(self, g: Tensor, diagonal: Any, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        (beta1, beta2), m, h = group["betas"], state["m"], state["h"]
        m.lerp_(g, 1 - beta1)
        if self.is_due(state["t"], group):
            h.lerp_(diagonal, 1 - beta2)
        return (m / (group["gamma"] * h).clamp_min_(group["eps"])).clamp_(-1, 1)

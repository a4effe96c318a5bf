"""SAM, from Foret et al., "Sharpness-Aware Minimization for Efficiently Improving Generalization"."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from optimizers.baselines.matrices import MatrixOptimizer
from optimizers.registry import builtin


@builtin("sam", limits={"rho": "[0, inf)"}, roles={"rho": None})
class SAM(MatrixOptimizer):
    """Takes AdamW's step from x with the same batch's gradient at x + ρg/‖g‖.

    The norm spans all groups. A step takes two gradients, both from the closure.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.001,
        rho: float = 0.05,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        adamw = {"lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**adamw, "rho": rho})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        evaluate = torch.enable_grad()(closure)
        loss = evaluate()
        starts = self._ascend()
        self.zero_grad()
        try:
            evaluate()
        finally:
            for x, start in starts.items():
                x.copy_(start)
        super().step()
        return loss

    def step_group(self, group: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> None:
        settings = {key: group[key] for key in ("lr", "weight_decay", "betas", "eps")}
        self.delegate(torch.optim.AdamW, [(x, g.to_dense()) for x, g in pairs], **settings)

    def _ascend(self) -> dict[Tensor, Tensor]:
        """Moves the weights by ρg/‖g‖, and returns where they were."""
        work = [
            (x, x.grad.to_dense(), group["rho"])
            for group in self.param_groups
            for x in group["params"]
            if x.grad is not None
        ]
        starts = {x: x.clone() for x, _, _ in work}
        norm = torch.nn.utils.get_total_norm([g for _, g, _ in work]) + 1e-12
        for x, g, rho in work:
            x.add_(g / norm, alpha=rho)
        return starts

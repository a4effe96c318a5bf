"""AdaHessian, from Yao et al., "ADAHESSIAN: An Adaptive Second Order Optimizer for Machine Learning"."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d
from torch.optim.optimizer import ParamsT

from optimizers.baselines.hutchinson import HutchinsonOptimizer
from optimizers.registry import builtin


@builtin("adahessian", limits={"hessian_power": "(0, 1]", "block": "[1, inf)"})
class AdaHessian(HutchinsonOptimizer):
    """Runs AdamW with an estimate of the Hessian's diagonal in place of g in the second moment, `h`.

    As in the authors' code, the estimate's absolute value is averaged over each window of a convolution,
    and over each `block` consecutive entries of a matrix.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.15,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-4,
        hessian_power: float = 1.0,
        block: int = 1,
        weight_decay: float = 0.0,
    ) -> None:
        adamw = {"lr": lr, "betas": (beta1, beta2), "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**adamw, "hessian_power": hessian_power, "block": block})

    def draw(self, x: Tensor) -> Tensor:
        return torch.randint_like(x, 2).mul_(2).sub_(1)

    def direction(self, g: Tensor, diagonal: Any, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        (beta1, beta2), t = group["betas"], state["t"]
        m = state["m"].lerp_(g, 1 - beta1)
        h = state["h"].lerp_(_averaged(diagonal.abs(), group["block"]).square(), 1 - beta2)
        return m / (1 - beta1**t) / (h / (1 - beta2**t)).pow_(group["hessian_power"] / 2).add_(group["eps"])


def _averaged(diagonal: Tensor, block: int) -> Tensor:
    """Returns the mean of each entry's window or block. A matrix's last block may be shorter."""
    if diagonal.dim() > 2:
        return diagonal.mean(dim=tuple(range(2, diagonal.dim())), keepdim=True)
    if diagonal.dim() < 2 or block == 1:
        return diagonal
    block = min(block, diagonal.numel())
    means = avg_pool1d(diagonal.reshape(1, -1), block, ceil_mode=True)
    return means.repeat_interleave(block)[: diagonal.numel()].view(diagonal.shape)

"""torch's Adafactor, with convolutions factored as matrices."""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from optimizers.baselines.matrices import MatrixOptimizer
from optimizers.registry import builtin


@builtin("adafactor", limits={"beta2_decay": "(-inf, 0]", "min_scale": "[0, inf)", "d": "[1, inf)"})
class Adafactor(MatrixOptimizer):
    """torch factors the last two dimensions, which in a convolution are only the 3×3 window.

    A step is min(lr, 1/√t) times the tensor's root mean square, or `min_scale` (the paper's ε₂) if larger.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 0.01,
        beta2_decay: float = -0.8,
        min_scale: float = 0.001,
        d: float = 1.0,
        weight_decay: float = 0.0,
    ) -> None:
        settings = {"beta2_decay": beta2_decay, "eps": (None, min_scale), "d": d}
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, **settings})

    def step_group(self, group: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> None:
        settings = {key: group[key] for key in ("lr", "beta2_decay", "eps", "d", "weight_decay")}
        self.delegate(torch.optim.Adafactor, pairs, **settings)

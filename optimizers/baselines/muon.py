"""Muon for the hidden matrices and AdamW for the rest, both torch's, as one optimizer."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT
from torch.overrides import TorchFunctionMode

from optimizers.baselines.matrices import MatrixOptimizer, embeddings, split
from optimizers.registry import builtin


class _WideProducts(TorchFunctionMode):
    """torch's Muon multiplies in bf16, which a CPU without it emulates fifty times more slowly.

    A float32 product of the same numbers, rounded at the end, is what bf16 hardware computes too.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = func in (Tensor.matmul, Tensor.__matmul__, torch.addmm)
        if is_product and args[0].is_cpu and args[0].dtype == torch.bfloat16:
            return func(*(matrix.float() for matrix in args), **kwargs or {}).bfloat16()
        return func(*args, **kwargs or {})


@builtin("muon", limits={"ns_steps": "[1, 99]"})
class Muon(MatrixOptimizer):
    """Its updates are scaled to AdamW's size, so one `lr` and one `weight_decay` serve both.

    `beta1`, `beta2` and `eps` are AdamW's. AdamW takes the vectors, and groups with `hidden=False`.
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
        both = {"lr": lr, "weight_decay": weight_decay, "hidden": True}
        super().__init__(
            params, {**both, "momentum": momentum, "ns_steps": ns_steps, "betas": (beta1, beta2), "eps": eps}
        )

    @staticmethod
    def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
        """Embeddings, the first convolution and the last linear layer are not hidden."""
        layers = list(model.modules())
        convolutions = [layer for layer in layers if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)]
        linears = [layer for layer in layers if isinstance(layer, nn.Linear)]
        ends = {x for layer in convolutions[:1] + linears[-1:] for x in layer.parameters()}
        matrices = {x for x in model.parameters() if x.dim() >= 2 and x.requires_grad} - embeddings(model)
        hidden = matrices - ends or matrices  # or else Muon on a shallow model would be AdamW
        return split(model, set(model.parameters()) - hidden, hidden=False)

    def step_group(self, group: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> None:
        with _WideProducts():
            self.delegate(
                torch.optim.Muon,
                [(x, g) for x, g in pairs if group["hidden"] and x.dim() >= 2],
                adjust_lr_fn="match_rms_adamw",
                **{key: group[key] for key in ("lr", "weight_decay", "momentum", "ns_steps")},
            )
        self.delegate(
            torch.optim.AdamW,
            [(x, g) for x, g in pairs if not group["hidden"] or x.dim() < 2],
            **{key: group[key] for key in ("lr", "weight_decay", "betas", "eps")},
        )

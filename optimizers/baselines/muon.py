"""Muon for the hidden matrices and AdamW for the rest, both torch's, as one optimizer."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT
from torch.overrides import TorchFunctionMode

from optimizers.baselines.matrices import MatrixOptimizer, split
from optimizers.model_roles import lookup_tables, weight_roles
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
    With `original_scale`, an update is scaled by Jordan's max(1, rows / columns)^½ instead.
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
        original_scale: bool = False,
    ) -> None:
        both = {"lr": lr, "weight_decay": weight_decay, "hidden": True, "original_scale": original_scale}
        super().__init__(
            params, {**both, "momentum": momentum, "ns_steps": ns_steps, "betas": (beta1, beta2), "eps": eps}
        )

    @staticmethod
    def parameter_groups(model: nn.Module) -> list[dict[str, Any]]:
        """Puts the hidden matrices first. A model that has none gives its input layers, or else its head."""
        roles, tables = weight_roles(model), lookup_tables(model)
        matrices = {x for x in roles if x.dim() >= 2 and x.requires_grad} - tables
        by_role = ({x for x in matrices if roles[x] == role} for role in ("hidden", "embedding", "head"))
        hidden = next(filter(None, by_role), set())  # or else Muon on a shallow model would be AdamW
        return split(model, set(model.parameters()) - hidden, hidden=False)

    def step_group(self, group: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> None:
        with _WideProducts():
            self.delegate(
                torch.optim.Muon,
                [(x, g) for x, g in pairs if group["hidden"] and x.dim() >= 2],
                adjust_lr_fn="original" if group.get("original_scale") else "match_rms_adamw",
                **{key: group[key] for key in ("lr", "weight_decay", "momentum", "ns_steps")},
            )
        self.delegate(
            torch.optim.AdamW,
            [(x, g) for x, g in pairs if not group["hidden"] or x.dim() < 2],
            **{key: group[key] for key in ("lr", "weight_decay", "betas", "eps")},
        )

"""What the matrix methods share: which weights are which, and convolutions seen as matrices."""

from collections.abc import Callable, Container, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer


def split(model: nn.Module, chosen: Container[Tensor], **options: Any) -> list[dict[str, Any]]:
    """The trainable parameters in up to two groups: the others, then `chosen` with `options`."""
    trainable = [x for x in model.parameters() if x.requires_grad]
    groups = [
        {"params": [x for x in trainable if x not in chosen]},
        {"params": [x for x in trainable if x in chosen], **options},
    ]
    return [group for group in groups if group["params"]]


class MatrixOptimizer(Optimizer):
    """Runs the closure, then `step_group` on each group's parameters that have a gradient."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                self.step_group(group, [(x, x.grad) for x in group["params"] if x.grad is not None])
        return loss

    def step_group(self, group: dict[str, Any], pairs: list[tuple[Tensor, Tensor]]) -> None:
        raise NotImplementedError

    def delegate(
        self, cls: Callable[..., Optimizer], pairs: Iterable[tuple[Tensor, Tensor]], **hyper: Any
    ) -> None:
        """One step of torch's `cls` on our state, with each convolution as a matrix of one row a filter."""
        matrices = {}
        for x, g in pairs:
            matrices[x] = _as_matrix(x.detach())
            matrices[x].grad = _as_matrix(g)
        if not matrices:
            return
        inner = cls(list(matrices.values()), **hyper)
        inner.state.update({matrix: self.state[x] for x, matrix in matrices.items()})
        inner.step()
        for x, matrix in matrices.items():
            if matrix.data_ptr() != x.data_ptr():  # channels_last filters were copied
                x.copy_(matrix.view_as(x))


def _as_matrix(x: Tensor) -> Tensor:
    return x.flatten(1) if x.dim() > 2 else x

"""Several optimizers for different weights, as one."""

from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from optimizers.errors import OptimizerError
from optimizers.stepping import (
    Closure,
    gradients_of,
    keeps_edited_gradient,
    step_with_closure,
    steps_in_place,
    weights_of,
)
from optimizers.torch_private import complete_wrapper


class Combined(Optimizer):
    """Steps its parts in turn, each from the gradient that was there before the first of them moved."""

    def __init__(self, parts: Sequence[Optimizer]) -> None:
        self.parts = list(parts)
        self.defaults = dict(ChainMap(*(part.defaults for part in parts)))
        if sum(len(weights_of(part)) for part in parts) > len(weights_of(self)):
            raise OptimizerError("two of the factory's optimizers share a weight; give each weight to one")
        complete_wrapper(self)

    # Both are read anew each time, since loading a part's state replaces its own.

    @property
    def param_groups(self) -> list[dict[str, Any]]:  # type: ignore[override]
        return [group for part in self.parts for group in part.param_groups]

    @property
    def state(self) -> dict[Tensor, Any]:  # type: ignore[override]
        return {x: state for part in self.parts for x, state in part.state.items()}

    def zero_grad(self, *arguments: Any, **options: Any) -> None:
        for part in self.parts:
            part.zero_grad(*arguments, **options)

    def step(self, closure: Closure | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for part in self.parts:
            if closure and not steps_in_place(part) and (step := step_with_closure(part)):
                step(self._closure_for(part, loss, closure))
            else:
                part.step()
        return loss

    def _closure_for(self, part: Optimizer, loss: Any, closure: Closure) -> Closure:
        """Returns a closure that leaves the other parts' gradients alone, and repeats no pass for nothing."""
        unused = [(_entries(weights_of(part)), _entries(gradients_of(part)))]

        def own_closure() -> Any:
            if unused:
                weights, gradients = unused.pop()
                is_kept = torch.equal(gradients, _entries(gradients_of(part))) or keeps_edited_gradient(part)
                if is_kept and torch.equal(weights, _entries(weights_of(part))):
                    return loss
            kept = {x: x.grad for other in self.parts if other is not part for x in weights_of(other)}
            for x in kept:
                x.grad = None
            again = closure()
            for x, gradient in kept.items():
                x.grad = gradient
            return again

        return own_closure

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for part, state in zip(self.parts, state_dict["parts"], strict=True):
            part.load_state_dict(state)


@torch.no_grad()
def _entries(tensors: list[Tensor]) -> Tensor:
    return torch.cat([x.to_dense().flatten() for x in tensors] or [torch.zeros(0)])

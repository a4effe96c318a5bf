"""Several optimizers for different weights, as one."""

import functools
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from optimizers.closures import closure_of
from optimizers.errors import OptimizerError
from optimizers.stepping import Closure, step_with_closure, steps_in_place, weights_of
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
                step(closure_of(part, loss, functools.partial(self._evaluate_for, part, closure)))
            else:
                part.step()
        return loss

    def _evaluate_for(self, part: Optimizer, closure: Closure) -> Any:
        """Takes the gradient anew for one part, and leaves the other parts' gradients as they were."""
        kept = {x: x.grad for other in self.parts if other is not part for x in weights_of(other)}
        for x in weights_of(self):
            x.grad = None
        loss = closure()
        for x, gradient in kept.items():
            x.grad = gradient
        return loss

    def state_dict(self) -> dict[str, Any]:
        return {"parts": [part.state_dict() for part in self.parts]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for part, state in zip(self.parts, state_dict["parts"], strict=True):
            part.load_state_dict(state)

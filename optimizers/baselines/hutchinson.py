"""The base of the methods that estimate the Hessian's diagonal from its product with a random vector."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from optimizers.errors import OptimizerError


class HutchinsonOptimizer(Optimizer):
    """Runs the closure, estimates the diagonal as u ⊙ Hu if that is due, and steps each tensor.

    u spans the weights of all groups. It comes from torch's global generator, which a run seeds at each step.
    """

    needs_graph = True

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
            work = [
                (x, x.grad.to_dense(), group)
                for group in self.param_groups
                for x in group["params"]
                if x.grad is not None
            ]
            is_due = any(self.is_due(self.state[x].get("t", 0) + 1, group) for x, _, group in work)
            diagonals = self._diagonals({x: g for x, g, _ in work}) if is_due else {}
        with torch.no_grad():
            for x, g, group in work:
                state = self.state[x]
                if not state:
                    state.update(t=0, m=torch.zeros_like(x), h=torch.zeros_like(x))
                state["t"] += 1
                direction = self.direction(g, diagonals.get(x), state, group)
                x.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=group["lr"])
        return loss

    def is_due(self, t: int, group: dict[str, Any]) -> bool:
        """Returns whether a tensor's step t needs an estimate."""
        return True

    def draw(self, x: Tensor) -> Tensor:
        """Returns x's part of u: independent entries of mean 0 and variance 1."""
        raise NotImplementedError

    def direction(self, g: Tensor, diagonal: Any, state: dict[str, Any], group: dict[str, Any]) -> Tensor:
        """Advances a tensor's `m` and `h`, and returns d. `diagonal` may be None unless it is due."""
        raise NotImplementedError

    def _diagonals(self, gradients: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        # A gradient that depends on no weight has no graph, and adds nothing to Hu.
        curved = [x for x, g in gradients.items() if g.requires_grad]
        if not curved:
            raise OptimizerError(
                f"{type(self).__name__} differentiates the gradient, which has no graph; "
                "call backward(create_graph=True) on a loss that is not linear"
            )
        u = {x: self.draw(x) for x in gradients}
        products = torch.autograd.grad(
            [gradients[x] for x in curved], list(u), [u[x] for x in curved], materialize_grads=True
        )
        return {x: u[x] * product.detach().to_dense() for x, product in zip(u, products, strict=True)}

"""One new optimizer, sign descent with momentum, written in both of the ways that adabench takes.

adabench check optimizer=examples/my_optimizer.py:Signum
adabench optimizer=examples/my_optimizer.py:Signum optimizer.lr=0.003
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from optimizers import Rule, State


class Signum(torch.optim.Optimizer):
    """Any `torch.optim.Optimizer` works unchanged. Its hyperparameters are read from this signature."""

    def __init__(self, params: ParamsT, lr: float = 0.002, beta: float = 0.9) -> None:
        super().__init__(params, {"lr": lr, "beta": beta})

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for x in group["params"]:
                if x.grad is None:
                    continue
                if "m" not in self.state[x]:
                    self.state[x]["m"] = torch.zeros_like(x)
                m = self.state[x]["m"].lerp_(x.grad, 1 - group["beta"])
                x.sub_(m.sign(), alpha=group["lr"])
        return loss


class SignumRule(Rule):
    """The functional form also gets weight decay, the compiled step and batches of seeds."""

    lr: float = 0.002
    beta: float = 0.9

    elementwise = True

    def init(self, x: Tensor) -> State:
        return {"m": torch.zeros_like(x)}

    def direction(self, g: Tensor, m: Tensor) -> Tensor:
        return m.lerp_(g, 1 - self.beta).sign()

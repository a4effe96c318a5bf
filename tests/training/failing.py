"""Optimizers that raise, or that keep their state in odd places, and a task that raises inside a closure."""

import numpy as np
import torch

import optimizers
from tests.plugins import Linear, rank

ERRORS = {"assertion": AssertionError, "memory": torch.OutOfMemoryError, "disk": OSError}


class Raises(torch.optim.SGD):
    """Raises in its third step, or in the hook before it: on all ranks, or on one."""

    def __init__(self, model, lr=0.1, error="assertion", where="step", only_rank=-1):
        super().__init__(model.parameters(), lr)
        self.error, self.where, self.only_rank, self.taken = error, where, only_rank, 0
        next(model.parameters()).register_hook(lambda _: self.fail("hook"))

    def fail(self, where):
        if (where, self.taken) == (self.where, 2) and self.only_rank in (-1, rank()):
            raise ERRORS[self.error]("exploded")

    def step(self, closure=None):
        self.fail("step")
        self.taken += 1
        return super().step()


class Fragile(Linear):
    """Raises at its second pass over a batch."""

    def training_loss(self, batch, carry, shared):
        assert not self.x.any() or not self.training, "the task's own fault"
        return super().training_loss(batch, carry, shared)


class Guard(torch.optim.SGD):
    """Refuses a gradient above `limit`."""

    def __init__(self, params, lr=0.1, limit=1.0):
        super().__init__(params, lr)
        self.limit = limit

    def step(self, closure=None):
        assert all(x.grad.abs().max() <= self.limit for x in self.param_groups[0]["params"]), "exploded"
        return super().step()


class GuardRule(optimizers.Rule):
    """The same as a rule, which steps all seeds as one tensor."""

    elementwise = True
    limit: float = 1.0

    def direction(self, g):
        assert g.abs().max() <= self.limit, "exploded"
        return g


class Hoards(torch.optim.Optimizer):
    """Holds 4 + 4 + 8 + 4 bytes a weight, none of them in its own `state`."""

    def __init__(self, params, lr=0.1):
        params = list(params)
        super().__init__(params, {"lr": lr})
        self.inner = torch.optim.SGD(params, lr, momentum=0.5)
        self.slow = [x.detach().clone() for x in params]
        self.aliases = [x.detach() for x in params] + [x[:1] for x in self.slow]
        self.counts = {"visits": [np.zeros(x.shape) for x in params]}

    def step(self):
        self.inner.step()
        for x in self.param_groups[0]["params"]:
            x.previous = x.grad.clone()

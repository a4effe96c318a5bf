"""A task whose output layer is declared first, and optimizers that meet its weights' roles."""

import random

import torch
from torch import nn
from torch.utils.data import TensorDataset

import optimizers
from bench.tasks import Task


class HeadFirst(Task):
    """All of its examples are one, so that a plain loop needs none of the suite's batches."""

    recipe = {"steps": 4, "batch_size": 4, "iterate": "last", "evaluations": 1, "weight_decay": 0.1}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.last, self.first, self.middle = nn.Linear(4, 2), nn.Linear(3, 4), nn.Linear(4, 4)
        for place, x in enumerate(self.parameters()):
            x.data = torch.arange(x.numel()).add(place).square().sin().view_as(x) / 2

    def datasets(self, folder):
        return [TensorDataset(torch.tensor([1.0, -2.0, 0.5]).repeat(8, 1))] * 3

    def loss(self, batch):
        return (self.last(self.middle(self.first(batch[0]).tanh()).tanh()) - 1).square().mean()


class Declared(HeadFirst):
    recipe = HeadFirst.recipe | {"lr_scale": {"hidden": 2}}
    weight_roles = {"first.w*": "hidden"}  # noqa: RUF012


class Misdeclared(HeadFirst):
    weight_roles = {"lats.weight": "head"}  # noqa: RUF012


class Restless(HeadFirst):
    """Each pass moves a counter, BatchNorm's statistics and three generators. It needs a whole batch."""

    def __init__(self):
        super().__init__()
        self.norm, self.calls, self.own = nn.BatchNorm1d(3), 0, random.Random(0)

    def loss(self, batch):
        self.calls += 1
        x = self.norm(batch[0] + torch.randn_like(batch[0]) + self.own.random() + random.random())
        assert len(x) >= 4
        return super().loss([x]) * self.calls


def watching(model, lr=0.01, asks=False):
    """Descent whose step size grows with each pass that its hook sees, and with a random number."""
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)

    def note(*_):
        optimizer.param_groups[0]["lr"] += lr

    next(layer for layer in model.modules() if isinstance(layer, nn.Linear)).register_forward_hook(note)
    if asks:
        optimizers.weight_roles(model)
    optimizer.param_groups[0]["lr"] *= float(torch.rand(())) + random.random()
    return optimizer


def two_parts(params, lr=0.05, weight_decay=0.0):
    matrices, vectors = ([x for x in params if (x.dim() > 1) is wanted] for wanted in (True, False))
    both = {"lr": lr, "weight_decay": weight_decay}
    return [torch.optim.AdamW(matrices, **both), torch.optim.SGD(vectors, **both)]


def for_this_task(model, lr=0.05):
    return torch.optim.SGD([*model.first.parameters(), *model.last.parameters()], lr=lr)


class OwnStepSize(torch.optim.Optimizer):
    """Reads its settings from itself, and not from its groups."""

    def __init__(self, params, lr=0.1, weight_decay=0.0, stores=True):
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay} if stores else {})
        self.lr, self.weight_decay = lr, weight_decay

    @torch.no_grad()
    def step(self):
        for x in (x for group in self.param_groups for x in group["params"]):
            x -= self.lr * (x.grad + self.weight_decay * x)


class NormOfGroup(torch.optim.SGD):
    """Normalizes each group's gradient, so that more groups make it another method."""

    def step(self):
        for group in self.param_groups:
            torch.nn.utils.clip_grad_norm_(group["params"], 0.01)
        super().step()

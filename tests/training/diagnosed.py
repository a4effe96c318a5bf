"""Tasks and optimizers with diagnostics whose values are known."""

import random

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

import optimizers
from bench.tasks import Task


class Slope(Task):
    """Its two weights start at 0, and each has the gradient 1. Its examples are the numbers 0 to 7."""

    recipe = {"steps": 4, "batch_size": 8, "evaluations": 1, "iterate": "last"}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(1))

    def datasets(self, folder):
        return (TensorDataset(torch.arange(8.0)),) * 3

    def loss(self, batch):
        self.seen = batch[0].mean()
        return (self.a + self.b).sum()


class Watched(Slope):
    def diagnostics(self):
        return {"a": self.a[0], "mean example": self.seen, "<b>=$x_1$/../%": 7}


class NamesALayerSo(Slope):
    def __init__(self):
        super().__init__()
        self.diagnostics = nn.Identity()


class Faulty(Slope):
    def __init__(self, name="x", value=None, since=1, raises=False):
        super().__init__()
        self.fault, self.since, self.raises = {name: value}, since, raises

    def diagnostics(self):
        is_due = -self.a.item() >= self.since  # under SGD with a step size of 1
        return {"a": self.a[0] / 1 if not (is_due and self.raises) else 1 / 0} | (
            self.fault if is_due else {}
        )


class Dropping(Task):
    recipe = {"steps": 5, "batch_size": 8, "evaluations": 2}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 1))
        self.scale = 1.0

    def datasets(self, folder):
        return (TensorDataset(torch.randn(32, 3)),) * 3

    def loss(self, batch):
        return self.scale * (self.model(batch[0]) - 1).square().mean()


class Meddling(Dropping):
    def diagnostics(self):
        output = self.model(torch.randn(4, 3)).mean()
        self.scale *= 2
        self.model.eval()
        self.model[0].weight.data.add_(1)
        return {"output": output, "drawn": random.random() + np.random.rand()}


class Jittery(torch.optim.SGD):
    def __init__(self, params, lr=0.05):
        super().__init__(params, lr=lr, momentum=0.5)
        self.rng, self.noise = np.random.default_rng(0), torch.Generator().manual_seed(0)

    def step(self):
        super().step()
        x = self.param_groups[0]["params"][0]
        x.data.add_(0.01 * self.rng.normal() * torch.randn(x.shape, generator=self.noise))


class JitteryMeddling(Jittery):
    def diagnostics(self):
        momenta = [state["momentum_buffer"].square_().sum() for state in self.state.values()]
        return {"energy": sum(momenta), "jitter": self.rng.normal() * torch.rand((), generator=self.noise)}


class Reports(torch.optim.SGD):
    def __init__(self, params, lr=1.0):
        super().__init__(params, lr=lr)

    def diagnostics(self):
        return {"first": self.param_groups[0]["params"][0].flatten()[0]}


class Wraps(torch.optim.Optimizer):
    def __init__(self, params, lr=1.0):
        self.inner = Reports(params, lr)
        self.param_groups, self.state, self.defaults = self.inner.param_groups, self.inner.state, {}

    def step(self):
        self.inner.step()

    def diagnostics(self):
        return {"outer": 3}


def side_by_side(model, lr=1.0):
    return [Reports([model.a], lr), Reports([model.b], 2 * lr)]


class Sums(optimizers.Rule):
    """SGD that keeps the sum of its gradients and of their squared norms."""

    lr: float = 1.0
    elementwise = traceable = True

    def init(self, x):
        return {"total": torch.zeros_like(x)}

    def init_shared(self):
        return {"squares": 0.0}

    def observe(self, squared_norm, squares):
        squares.add_(squared_norm)

    def direction(self, g, total):
        total.add_(g)
        return g

    def diagnostics(self, x, total, squares, t):
        return {"f": x.square().sum() / 2, "sum": total.sum(), "mean square": squares / t, "rate": self.lr}


class ReadsItsSums(Sums):
    def diagnostics(self, x):
        return {"f": float(x.square().sum() / 2)}


class DrawsInPython(Sums):
    def diagnostics(self):
        return {"drawn": random.random()}


class Misspells(Sums):
    def diagnostics(self, totl):
        return {"sum": totl.sum()}


class ReportsF(Reports):
    def diagnostics(self):
        return {"f": self.param_groups[0]["params"][0].square().sum() / 2}

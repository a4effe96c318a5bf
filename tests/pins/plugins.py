"""The plug-ins of the regression pins. Their ids are hashes of this file, so it must not change."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

from bench.tasks import Task


class Waves(Task):
    recipe = {"steps": 24, "batch_size": 12, "evaluations": 3, "clip": 1.0}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        layers = nn.Linear(4, 16, bias=False), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 1)
        self.model = nn.Sequential(*layers)

    def datasets(self, folder):
        x = torch.rand(130, 4) * 4 - 2
        return torch.utils.data.random_split(TensorDataset(x, x.sum(1, keepdim=True).sin()), [90, 20, 20])

    def loss(self, batch):
        return (self.model(batch[0]) - batch[1]).square().mean()


class Decaying(torch.optim.Optimizer):
    """Steps by lr/√t along the gradient halfway to the next point, which it asks the closure for."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})
        self.t = 0

    @torch.no_grad()
    def step(self, closure):
        self.t += 1
        (group,) = self.param_groups
        starts, size = [x.clone() for x in group["params"]], group["lr"] / self.t**0.5
        for x in group["params"]:
            x -= size / 2 * x.grad
        closure()
        for x, start in zip(group["params"], starts, strict=True):
            x.copy_(start - size * x.grad)

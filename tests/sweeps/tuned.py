"""Plug-ins for the tests of tuning."""

import torch
from torch import nn
from torch.utils.data import TensorDataset

from bench.tasks import Task


class TimidAdamW(torch.optim.AdamW):
    """AdamW with a default step size that is 1,000 times too small."""

    def __init__(self, params, lr=1e-6, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01):
        super().__init__(params, lr, betas, eps, weight_decay)


class TinyAdamW(torch.optim.AdamW):
    def __init__(self, params, lr=1e-9, weight_decay=0.01):
        super().__init__(params, lr, weight_decay=weight_decay)


def two_kinds(model, lr=1e-3, weight_decay=0.0):
    matrices, vectors = (
        [x for x in model.parameters() if (x.dim() > 1) == wanted] for wanted in (True, False)
    )
    return [
        torch.optim.SGD(matrices, lr=lr, momentum=0.9, weight_decay=weight_decay),
        torch.optim.AdamW(vectors, lr=lr, weight_decay=weight_decay),
    ]


class OddlyNamed(torch.optim.SGD):
    def __init__(self, params, gain=1e-6, momentum=0.9):
        super().__init__(params, lr=gain, momentum=momentum)


class Bold(torch.optim.SGD):
    """Raises a step size above 1 to the 21st power, so that 100 overflows float32 at the second step."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=lr)

    def step(self):
        super().step()
        self.param_groups[0]["lr"] *= max(1, self.param_groups[0]["lr"]) ** 20


class IgnoresStepSizeOnly(torch.optim.SGD):
    def __init__(self, params, lr=0.1, momentum=0.9):
        super().__init__(params, lr=0.01, momentum=momentum)


class IgnoresStepSize(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=0.05)


class Choosy(torch.optim.SGD):
    def __init__(self, params, lr=0.1, sane=True):
        if lr > 0.5 or not sane:
            raise ValueError("lr must be at most 0.5")
        super().__init__(params, lr=lr)


class Lookahead(torch.optim.SGD):
    search = {"k": {"linear": [2.0, 10.0]}}  # noqa: RUF012

    def __init__(self, params, lr=0.05, k: int = 5, period=3, share=1):
        super().__init__(params, lr=lr)


class Misleading(torch.optim.SGD):
    roles = {"gain": "step_size", "lr": None, "eps": None, "shrink": "weight_decay"}  # noqa: RUF012

    def __init__(self, params, lr=1.0, gain=0.1, eps=0.0, shrink=0.0):
        super().__init__(params, lr=lr * gain, weight_decay=shrink)


class UnknownRole(torch.optim.SGD):
    roles = {"lr": "speed"}  # noqa: RUF012


class Decayed(Task):
    """A small regression whose recipe has weight decay."""

    recipe = {  # noqa: RUF012
        "steps": 24,
        "batch_size": 8,
        "evaluations": 8,
        "weight_decay": 0.01,
        "decoupled_weight_decay": 0.1,
    }

    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1))

    def datasets(self, folder):
        return [
            TensorDataset(points := torch.randn(64, 3), points.sum(1, keepdim=True).sin()) for _ in range(3)
        ]

    def loss(self, batch):
        return nn.functional.mse_loss(self.model(batch[0]), batch[1])


class Fragile(Decayed):
    def loss(self, batch):
        if (loss := super().loss(batch)) > 1000:
            raise ValueError("the scale is out of range")
        return loss

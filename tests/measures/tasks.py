"""Tasks whose true gradient is known at every step."""

import traceback

import torch
from torch import nn
from torch.utils.data import TensorDataset

from bench.measures import Measurement, Metric
from bench.tasks import Task


class LeastSquares(Task):
    """Scores as `exact` the mean of ‖∇f(x_t)‖² from t = 2, which it adds up in buffers as it trains.

    `kind` names what, if anything, keeps the mean over all examples from being f.
    """

    recipe = {"steps": 200, "batch_size": 16, "evaluations": 1, "iterate": "last", "growth": False}  # noqa: RUF012

    def __init__(self, kind="plain", spike_at=0):
        super().__init__()
        self.kind, self.spike_at = kind, spike_at
        self.x = nn.Parameter(torch.randn(10) / 10)
        self.register_buffer("step", torch.tensor(0))
        self.register_buffer("total", torch.tensor(0.0, dtype=torch.float64))

    def datasets(self, folder):
        self.rows, self.targets = torch.randn(500, 10), torch.randn(500)
        return [TensorDataset(self.rows, self.targets)] * 3

    def gradient(self):
        return self.rows.T @ (self.rows @ self.x.detach() - self.targets) / len(self.rows)

    def loss(self, batch):
        loss = (batch[0] @ self.x - batch[1]).square().mean() / 2
        if not self.training:
            return loss
        self.step += 1
        factor = 30.0 if self.step == self.spike_at else 1.0
        self.total += (self.step > 1) * (factor * self.gradient()).square().sum()
        if self.kind == "random" or (self.kind == "random later" and self.step > 20):
            loss = loss + self.x @ torch.randn(10) / 10
        elif self.kind == "coupled":
            loss = loss + (batch[0] @ self.x).mean().square()
        elif self.kind == "fixed size":
            batch[1].view(16)
        return factor * loss

    def scores(self, batch):
        return {"loss": self.loss(batch), "exact": self.total / (self.step - 1)}


class Declares(LeastSquares):
    def true_gradient(self):
        return {"x": self.gradient()[: 3 if self.kind == "short" else None]}


class FailsInProbes(LeastSquares):
    """Its loss is NaN in this share of the probes' passes."""

    def __init__(self, share=1.0):
        super().__init__("random")
        self.share = share

    def loss(self, batch):
        is_probe = any(frame.name == "draw_gradient" for frame in traceback.extract_stack(limit=8))
        return super().loss(batch) * (torch.nan if is_probe and torch.rand(()) < self.share else 1.0)


class Counted(Measurement):
    """Estimates the number of steps from the probes' chances, and tells at which weights they were made."""

    metrics = (Metric("counted", "steps"),)

    def __init__(self, subject):
        super().__init__(subject)
        self.counted = 0.0

    def on_probe(self, t, probes):
        self.counted += 1 / probes[0].chance
        return {"x_probed": self.subject.weights["task.x"].detach().sum()}

    def observe(self, step):
        self.x = self.subject.weights["task.x"].detach().sum()

    def history(self, t, is_curve_point, is_last):
        return {"x_stepped": self.x}

    def results(self, t):
        return {"counted": self.counted}

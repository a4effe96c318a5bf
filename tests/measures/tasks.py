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
        elif self.kind == "coupled" or (self.kind == "coupled later" and self.step > 45):
            loss = loss + (batch[0] @ self.x).mean().square()
        elif self.kind == "fixed size":
            batch[1].view(16)
        return factor * loss

    def scores(self, batch):
        return {"loss": self.loss(batch), "exact": self.total / (self.step - 1)}


class Declares(LeastSquares):
    def true_gradient(self):
        return {"x": self.gradient()[: 3 if self.kind == "short" else None]}


class FailsToDeclare(LeastSquares):
    def true_gradient(self):
        return [self.gradient() * (torch.nan if self.step == 10 else 1)]


class Clock:
    t = 0


passes = 0


def counted_globally(step):
    global passes
    passes += step
    return passes


class Anneals(LeastSquares):
    """Scales its loss by 1 + 10/t, and counts t in some `place` other than a buffer."""

    calls = 0

    def __init__(self, place):
        super().__init__()
        Anneals.calls = counted_globally(-passes)
        self.place, self.tensor, self.table, self.clock = place, torch.zeros(()), {"t": 0}, Clock()
        self.frozen = nn.Parameter(torch.zeros(()), requires_grad=False)

    def gradient(self):
        return self.scale * super().gradient()

    def loss(self, batch):
        self.tensor += self.training
        self.frozen.data += self.training
        self.table["t"] += self.training
        self.clock.t += self.training
        Anneals.calls += self.training
        counts = {
            "class": Anneals.calls,
            "global": counted_globally(self.training),
            "tensor": self.tensor,
            "frozen": self.frozen,
            "dict": self.table["t"],
            "object": self.clock.t,
        }
        self.scale = 1 + 10 / max(1, float(counts[self.place]))
        return self.scale * super().loss(batch)


class Sparse(Task):
    """Each example touches one of 20,000 weights, all of them 1, so ‖∇f‖² is 1/20,000 until they move."""

    recipe = LeastSquares.recipe

    def __init__(self):
        super().__init__()
        self.x = nn.Parameter(torch.ones(20_000))

    def datasets(self, folder):
        return [TensorDataset(torch.arange(20_000)), *[TensorDataset(torch.arange(8))] * 2]

    def loss(self, batch):
        return self.x[batch[0]].square().mean() / 2 + 0 * torch.rand(())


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

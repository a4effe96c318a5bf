"""Classifiers whose scores are `torchmetrics` objects, written in the ways that users write them."""

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.utils.data import TensorDataset
from torchmetrics import MetricCollection, SumMetric
from torchmetrics.classification import (
    BinaryAUROC,
    BinaryF1Score,
    BinaryPrecision,
    BinaryRecall,
    MulticlassF1Score,
)
from torchmetrics.functional.classification import binary_f1_score

from bench.tasks import Task


def examples(count, seed):
    """Points on a line, most of whose positives come last, so that no batch is like the whole."""
    generator = torch.Generator().manual_seed(seed)
    labels = (torch.rand(count, generator=generator) < torch.linspace(0, 1, count) ** 2).long()
    return labels - 0.5 + torch.randn(count, generator=generator), labels


class Returns(Task):
    recipe = {"steps": 4, "batch_size": 16, "evaluations": 2}  # noqa: RUF012
    metrics = {"f1": "max", "auroc": "max", "examples": "max"}  # noqa: RUF012
    objective = "val_f1"

    def __init__(self, size=601):
        super().__init__()
        self.size, self.bias = size, nn.Parameter(torch.tensor(-1.0))
        self.f1, self.auroc, self.examples = BinaryF1Score(), BinaryAUROC(), SumMetric()

    def datasets(self, folder):
        return tuple(TensorDataset(*examples(*each)) for each in ((64, 0), (self.size, 1), (700, 2)))

    def loss(self, batch):
        return binary_cross_entropy_with_logits(batch[0] + self.bias, batch[1].float())

    def judged(self, batch):
        return (batch[0] + self.bias).sigmoid(), batch[1]

    def update(self, batch):
        self.f1.update(*self.judged(batch))
        self.auroc.update(*self.judged(batch))
        self.examples.update(len(batch[0]))

    def scores(self, batch):
        self.update(batch)
        return {"loss": self.loss(batch), "f1": self.f1, "auroc": self.auroc, "examples": self.examples}


class OnlyHolds(Returns):
    def scores(self, batch):
        self.update(batch)
        return {"loss": self.loss(batch)}


class Calls(Returns):
    def __init__(self):
        super().__init__()
        self.first, self.second = BinaryF1Score(), BinaryAUROC()

    def scores(self, batch):
        both = self.judged(batch)
        return {"loss": self.loss(batch), "f1": self.first(*both), "auroc": self.second(*both)}


class Collects(Returns):
    def __init__(self, calls=False):
        super().__init__()
        self.calls, self.all = calls, MetricCollection({"f1": BinaryF1Score(), "auroc": BinaryAUROC()})

    def scores(self, batch):
        if self.calls:
            return {"loss": self.loss(batch), **self.all(*self.judged(batch))}
        self.all.update(*self.judged(batch))
        return {"loss": self.loss(batch), "all": self.all}


class AlsoInTraining(Returns):
    def training_loss(self, batch, carry, shared):
        self.update(batch)
        return super().training_loss(batch, carry, shared)

    def diagnostics(self):
        return {"trained on": self.examples.compute()}


class Derives(Returns):
    """Makes numbers from its metrics, in each way. All of them are F1, or 100 times that."""

    metrics = dict.fromkeys(("f1", "item", "harmonic", "running", "formula", "beside"), "max")

    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = BinaryF1Score(), BinaryF1Score(), BinaryF1Score()
        self.both = MetricCollection({"p": BinaryPrecision(), "r": BinaryRecall()})

    def scores(self, batch):
        judged = self.judged(batch)
        p, r = self.both(*judged).values()
        self.second.update(*judged)
        self.third.update(*judged)
        return {
            "loss": self.loss(batch),
            "f1": 100 * self.f1(*judged),
            "item": (value := self.first(*judged)).item(),
            "beside": value,
            "harmonic": 2 * p * r / (p + r),
            "running": self.second.compute(),
            "formula": 100 * self.third,
        }


class Functional(Returns):
    metrics = {"f1": "max", "error": "min"}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        del self.f1, self.auroc, self.examples

    def scores(self, batch):
        chances, labels = self.judged(batch)
        error = (chances - labels).abs().mean()
        return {"loss": self.loss(batch), "f1": binary_f1_score(chances, labels), "error": error}


class Mistaken(Returns):
    def __init__(self, how="plain"):
        super().__init__()
        self.how, self.other, self.classes = how, BinaryF1Score(), MulticlassF1Score(2, average=None)

    def scores(self, batch):
        chances, labels = self.judged(batch)
        ways = {
            "plain": lambda: self.f1.update(chances, labels) or 0.99,
            "state": lambda: self.other.update(chances, labels) or self.other.tp.sum(),
            "twice": lambda: self.f1(chances, labels) - self.f1(1 - chances, labels),
            "reset": lambda: self.f1.reset() or 100 * self.f1(chances, labels),
            "fresh": lambda: BinaryF1Score(),
            "empty": lambda: self.f1,
            "classes": lambda: self.classes(chances.round(), labels),
        }
        return {"loss": self.loss(batch), "f1": ways[self.how]()}


class Misdeclares(Returns):
    metrics = {"f1": BinaryF1Score()}  # noqa: RUF012

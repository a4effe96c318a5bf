"""Tasks as users write them: with late models, generators of their own, and means over tokens."""

import random
import types

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset, TensorDataset

from bench.tasks import Task

OF_THE_MODULE = np.random.default_rng(0)


class Sized(Task):
    """Builds its model in the `place` given. `test_total` shows which examples the split holds."""

    recipe = {"steps": 2, "batch_size": 8, "evaluations": 1}  # noqa: RUF012
    metrics = {"total": "min", "first": "min"}  # noqa: RUF012

    def __init__(self, place="hook"):
        super().__init__()
        self.place = place
        self.weight = nn.Parameter(torch.ones(()))  # the name is free, for a task with no such method
        self.model = nn.LazyLinear(1) if "lazy" in place else nn.Linear(3, 1)

    def datasets(self, folder):
        x = torch.randn(24, 3)
        match self.place:
            case "datasets":
                self.model = nn.Linear(3, 1)
            case "reset":
                self.model.reset_parameters()
            case "lazy_called":
                self.model(x)
            case "bias":
                self.model.bias.data.fill_(x.mean())
                self.teacher = nn.Linear(3, 3).requires_grad_(False)
        return torch.utils.data.random_split(TensorDataset(x), [8, 8, 8])

    def build_from_data(self, train):
        if self.place == "hook":
            self.model = nn.Linear(len(train[0][0]), 1)

    def loss(self, batch):
        return (self.weight * self.model(batch[0])).square().mean()

    def scores(self, batch):
        return {"loss": self.loss(batch), "total": batch[0].mean(), "first": self.model.weight[0, 0]}


def noise_of(kind):
    match kind:
        case "numpy":
            return np.random.default_rng(0).random
        case "legacy":
            return np.random.RandomState(np.random.PCG64(0)).rand
        case "python":
            return random.Random(0).random
        case "torch":
            generator = torch.Generator().manual_seed(0)
            return lambda: torch.rand((), generator=generator).item()
    return lambda: OF_THE_MODULE.random()


class Jittered(Dataset):
    def __init__(self, noise):
        self.transforms = [{"noise": noise}]

    def __len__(self):
        return 8

    def __getitem__(self, index):
        return torch.tensor(self.transforms[0]["noise"]())


class Noisy(Task):
    """The gradient is a sum of two numbers, which a layer's generator and the data set's draw."""

    recipe = {"steps": 6, "batch_size": 2, "evaluations": 1, "iterate": "last"}  # noqa: RUF012

    def __init__(self, kind="numpy"):
        super().__init__()
        self.kind, self.x, self.layer = kind, nn.Parameter(torch.zeros(())), nn.Identity()
        self.layer.noise = noise_of(kind)

    def datasets(self, folder):
        return [Jittered(noise_of(self.kind))] * 3

    def loss(self, batch):
        return self.x * (self.layer.noise() + batch.mean())


class Late(Noisy):
    """The gradient is the next number of a generator that the first pass makes, in a layer or a helper."""

    def __init__(self, kind="numpy", place="layer"):
        super().__init__(kind)
        self.holder = nn.Identity() if place == "layer" else types.SimpleNamespace()

    def loss(self, batch):
        if not hasattr(self.holder, "noise"):
            self.holder.noise = noise_of(self.kind)
        return self.x * self.holder.noise()


class Unweighted(Task):
    """Rows of 1, 0, 3 and 4 real tokens, of value 8, 0, 0 and 2. Their mean, and so the gradient, is 2."""

    recipe = {"steps": 2, "batch_size": 4, "evaluations": 1, "iterate": "last"}  # noqa: RUF012
    copies = 100  # of each row, in the data that is scored

    def __init__(self):
        super().__init__()
        self.x = nn.Parameter(torch.ones(()))

    def datasets(self, folder):
        lengths, values = torch.tensor([1.0, 0, 3, 4]), torch.tensor([8.0, 0, 0, 2])
        scored = TensorDataset(*(column.repeat_interleave(self.copies) for column in (lengths, values)))
        return TensorDataset(lengths, values), scored, scored

    def loss(self, batch):
        lengths, values = batch
        return (self.x * lengths * values).sum() / lengths.sum()


class Weighted(Unweighted):
    copies = 256  # so that one batch of an evaluation has no real token

    def weight(self, batch):
        return batch[0].sum()


class Untrained(Unweighted):
    """Every token has the loss 1, but a gradient of its own."""

    def loss(self, batch):
        lengths, values = batch[0] + 1, batch[1]
        return 1 + ((self.x - 1) * lengths * values).sum() / lengths.sum()


class WeightPerRow(Unweighted):
    def weight(self, batch):
        return batch[0]

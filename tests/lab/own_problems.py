"""Problems as users write them, right and wrong."""

import math

import numpy as np
import torch

from bench.lab import Facts, Problem
from bench.lab.noise import gaussian
from bench.lab.problems.nonconvex import Nonconvex


class Bowl(Problem):
    def f(self, x):
        return x.square().sum() / 2


class Coupled(Problem):
    """Its gradient x/‖x‖ would shrink with the number of seeds if the norm were over all of them."""

    start = (3.0, 4.0)

    def f(self, x):
        return x.norm()


class Wells(Problem):
    noise, distribution, distance = 0.5, "bounded", 5.0

    def f(self, x):
        return torch.log1p(x * x).sum()


class RandomData(Problem):
    def __init__(self, rows=6):
        super().__init__(torch.ones(3))
        self.a = torch.randn(rows, 3)

    def f(self, x):
        return (self.a @ x).square().mean()


class Multiplicative(Bowl):
    dim, noise = 1, 0.5

    def sampled_f(self, x, sample):
        return ((1 + sample) * x * x).sum() / 2


class NotAffine(Bowl):
    noise = 1.0

    def sampled_f(self, x, sample):
        return (sample * x).square().sum() / 2


class Biased(Bowl):
    noise = 1.0

    def sampled_f(self, x, sample):
        return self.f(x) + ((sample + 1) * x).sum()


class SumsOverSeeds(Problem):
    def value(self, x):
        return x.square().sum()


class GradientOfOnePoint(Coupled):
    def gradient(self, x):
        return x / x.norm()


class ProjectsAllSeeds(Bowl):
    def project(self, x):
        x /= x.norm().clamp(min=1)


class GlobalNoise(Bowl):
    def sample(self, keys):
        return torch.randn(len(keys), self.dim)


class WrongGradient(Bowl):
    def grad(self, x):
        return 2 * x


class NoSum(Problem):
    def f(self, x):
        return x * x


class Branches(Problem):
    def f(self, x):
        return x.square().sum() if x.norm() < 1 else x.norm()


class Typo(Problem):
    def f(self, x):
        return x.sqare().sum()


class Hidden(Nonconvex):
    def __init__(self):
        super().__init__(dim=2, noise=0, distribution="bounded", distance=1)

    def f(self, x):
        return x.square().sum()


class LateNoise(Bowl):
    def __init__(self, noise=1.0):
        super().__init__()
        self.noise = noise


class LateFacts(Bowl):
    def __init__(self, dim=4):
        super().__init__(dim=dim, noise=0.5)
        self.dim, self.facts = dim, Facts(smoothness=1)

    def project(self, x):
        x.clamp_(-1, 1)


class OtherWord(Bowl):
    def stochastic_gradient(self, x):
        return x + torch.randn_like(x)


class NumpyNoise(Bowl):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(0)

    def sampled_f(self, x, sample):
        return self.f(x) + 1e-2 * self.rng.normal() * x.sum()


class FlatSample(Bowl):
    def sample(self, keys):
        return gaussian(keys, 1)[:, 0]


class InNumpy(Problem):
    def f(self, x):
        return np.linalg.norm(x)


class InMath(Problem):
    def f(self, x):
        return math.log1p(x @ x)


class DoubleMatrix(Problem):
    def f(self, x):
        return x @ torch.from_numpy(np.eye(10)) @ x


class FactsAsDict(Bowl):
    facts = {"smoothness": 1}  # noqa: RUF012


class Watched(RandomData):
    def __init__(self, rows=6):
        Problem.__init__(self, torch.ones(3), noise=0.5)
        self.a = torch.randn(rows, 3)

    def diagnostics(self, x):
        return {"own f": self.f(x), "axes": x.dim()}

"""Tasks whose curvature and noise are known."""

import torch
from torch import nn
from torch.autograd.function import once_differentiable
from torch.utils.data import TensorDataset

from bench.tasks import Task


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    @once_differentiable
    def backward(ctx, gradient):
        return 2 * ctx.saved_tensors[0] * gradient


class Bowl(Task):
    """f(x) = ½ Σ λ_i x_i² from x = 1, with λ evenly spaced, and noise that is added to the gradient."""

    recipe = {"steps": 40, "batch_size": 1, "evaluations": 1, "iterate": "last", "growth": False}  # noqa: RUF012
    lower_bound = 0.0

    def __init__(self, size=1, first=4.0, last=4.0, noise=1.0, spike=1.0, kind="plain"):
        super().__init__()
        self.x, self.kind = nn.Parameter(torch.ones(size)), kind
        self.curvatures = torch.linspace(first, last, size)
        self.deviations = noise * torch.tensor([spike, *[1.0] * (size - 1)])

    def datasets(self, folder):
        return [TensorDataset(torch.zeros(4))] * 3

    def value(self):
        if self.kind == "exponential":
            return (3 * self.x).exp().sum()
        if self.kind == "one derivative":  # half of it, so that a double backward would find the other half
            return self.curvatures @ (Square.apply(self.x) + self.x.square()) / 4
        if self.kind == "not implemented":
            return (
                torch.cdist((self.curvatures.sqrt() * self.x)[None], 0 * self.x[None].detach()).square().sum()
                / 2
            )
        if self.kind == "root":
            return (self.x - 1).abs().pow(1.5).sum()
        return self.curvatures @ self.x.square() / 2

    def loss(self, batch):
        noise = self.deviations * torch.randn(len(self.x)) * self.training
        return self.value() + noise @ (self.x - self.x.detach())


class Pareto(Bowl):
    """Its noise has P(|ξ| > z) = z⁻³ from z = 1, and it declares ∇f."""

    def loss(self, batch):
        noise = (1 - torch.rand(())) ** (-1 / 3) * torch.randn(()).sign() * self.training
        return self.value() + noise * self.x.sum()

    def true_gradient(self):
        return [self.curvatures * self.x.detach()]


class Network(Task):
    """A regression with 41 weights on 200 examples. It notes its `path`.

    With `is_sampled` its loss draws a random number, so that the probes cannot pass over all examples.
    """

    recipe = {"steps": 40, "batch_size": 16, "evaluations": 2, "iterate": "last", "growth": False}  # noqa: RUF012
    lower_bound = 0.0

    def __init__(self, is_sampled=True):
        super().__init__()
        self.is_sampled, self.x = is_sampled, nn.Parameter(torch.randn(41) / 2)
        self.path, self.step = nn.Buffer(torch.zeros(40, 41)), nn.Buffer(torch.tensor(0))

    @staticmethod
    def examples():
        generator = torch.Generator().manual_seed(0)
        rows = torch.randn(200, 3, generator=generator)
        return rows, 2 + rows[:, 0].sin() + rows[:, 1] / 2 + torch.randn(200, generator=generator) / 4

    def datasets(self, folder):
        return [TensorDataset(*self.examples())] * 3

    @staticmethod
    def error(x, rows, targets):
        hidden = (rows @ x[:24].view(3, 8) + x[24:32]).tanh()
        return (hidden @ x[32:40] + x[40] - targets).square().mean() / 2

    def loss(self, batch):
        if self.training and self.step < len(self.path):
            self.path[self.step] = self.x.detach()
            self.step += 1
        return self.error(self.x, *batch) + (0 * torch.rand(()) if self.is_sampled else 0)


class Rebinds(torch.optim.Optimizer):
    """Gradient descent that gives the weights new memory at each step."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    def step(self):
        (x,) = self.param_groups[0]["params"]
        x.data = x.data - self.param_groups[0]["lr"] * x.grad

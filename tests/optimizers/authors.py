"""Optimizers in the forms that their authors give them, and a task whose steps can be followed by hand."""

import pytorch_optimizer
import torch
import torch.distributed as dist
from torch import nn
from torch.optim import SGD, Optimizer
from torch.utils.data import TensorDataset

from bench.tasks import Task


class Bowl(Task):
    """f = (a² + 4b²) / 2 from (1, 1), so the gradient is (a, 4b) and the Hessian's diagonal is (1, 4)."""

    recipe = {"steps": 2, "batch_size": 4, "iterate": "last", "evaluations": 1}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))

    def datasets(self, folder):
        return [TensorDataset(torch.zeros(20, 1))] * 3

    def loss(self, batch):
        return (self.a.square() + 4 * self.b.square()).sum() / 2


class Attending(Bowl):
    def loss(self, batch):
        x = (torch.arange(32.0).sin().view(1, 1, 4, 8) * self.a + self.b).tanh()
        return nn.functional.scaled_dot_product_attention(x, x, x).square().mean()


class Base(Optimizer):
    def __init__(self, params, defaults):
        super().__init__(params, defaults)

    def pairs(self):
        return [(x, group["lr"]) for group in self.param_groups for x in group["params"]]

    @torch.no_grad()
    def step(self):
        for x, lr in self.pairs():
            x -= lr * x.grad


class OnBase(Base):
    def __init__(self, params, lr=0.1, **kwargs):
        super().__init__(params, {"lr": lr})


class OtherDefaults(SGD):
    def __init__(self, params, **kwargs):
        super().__init__(params, **{"lr": 0.1, "momentum": 0.5} | kwargs)


class Fixes(SGD):
    def __init__(self, params, lr=0.1, **kwargs):
        super().__init__(params, lr=lr, momentum=0.5, **kwargs)


class Overrules(SGD):
    def __init__(self, params, lr=0.1, **kwargs):
        super().__init__(params, lr=lr, **kwargs | {"momentum": 0.5})


class Derives(SGD):
    def __init__(self, params, lr=0.1, **kwargs):
        super().__init__(params, lr=lr, **{"momentum": 5 * lr} | kwargs)


class Sized(SGD):
    def __init__(self, params, **kwargs):
        super().__init__(params, **{"lr": 0.2 / sum(x.numel() for x in params)} | kwargs)


class Choosy(OtherDefaults):
    def __init__(self, model, **kwargs):
        super().__init__([model.a, model.b], **kwargs)


class Pops(SGD):
    def __init__(self, params, **kwargs):
        gain = kwargs.pop("gain", 2.0)
        super().__init__(params, lr=0.05 * gain, **kwargs)
        self.defaults["gain"] = gain


class Halving(Base):
    """Stores another step size than it is given, and keeps a setting outside its `defaults`."""

    def __init__(self, params, lr=0.2, divisor=2.0):
        super().__init__(params, {"lr": lr / divisor})


class Quartering(Halving):
    def __init__(self, params, **kwargs):
        super().__init__(params, **{"divisor": 4} | kwargs)


class Demanding(Base):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})


class InheritsDemand(Demanding):
    def __init__(self, params, **kwargs):
        super().__init__(params, **kwargs)


def forwards(params, **kwargs):
    return OtherDefaults(params, **kwargs)


class TakesModel(SGD):
    def __init__(self, model, lr=0.1):
        super().__init__(model.parameters(), lr=lr)


class TakesBoth(SGD):
    def __init__(self, params, model, lr=0.1):
        assert isinstance(model, nn.Module)
        super().__init__(params, lr=lr)


def by_name(model, lr=0.1):
    """Cannot be built on any other model than `Bowl`."""
    return SGD([model.a], lr=lr, momentum=0.5), SGD([model.b], lr=lr / 2)


def overlapping(model):
    return [SGD(model.parameters()), SGD(list(model.parameters())[:1])]


def muon_with_adamw(params, lr=0.02):
    matrices, others = ([x for x in params if (x.dim() == 2) is wanted] for wanted in (True, False))
    return [torch.optim.Muon(matrices, lr=lr), torch.optim.AdamW(others, lr=lr / 10)]


def sam_beside_sgd(model, lr=0.1):
    return [pytorch_optimizer.SAM([model.a], SGD, rho=1.0, lr=lr), OnBase([model.b], lr=lr)]


class Averaging(OnBase):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        self.size, self.group = dist.get_world_size(), dist.new_group()

    def step(self):
        for x, _ in self.pairs():
            dist.all_reduce(x.grad)
            dist.broadcast(x.grad, 0, self.group)
            x.grad /= self.size
        super().step()


class Alone(OnBase):
    def step(self):
        assert not dist.is_initialized()
        super().step()


class Passing(Optimizer):
    """A wrapper that changes nothing."""

    def __init__(self, wrapped):
        self.param_groups, self.held = wrapped.param_groups, {"only": wrapped}

    def step(self):
        self.held["only"].step()


def schedule_free(params, lr=0.1):
    return pytorch_optimizer.ScheduleFreeAdamW(params, lr=lr)


def wrapped_schedule_free(params, lr=0.1):
    return Passing(Passing(schedule_free(params, lr)))


def two_schedule_free(model, lr=0.1):
    return [schedule_free([x], lr) for x in model.parameters()]


class Newton(OnBase):
    """Divides the gradient by the Hessian's row sums, from step `start` on."""

    def __init__(self, params, lr=0.5, start=1):
        super().__init__(params, lr)
        self.wait = start

    def step(self):
        self.wait -= 1
        if self.wait <= 0:
            xs = [x for x, _ in self.pairs()]
            sums = torch.autograd.grad(sum(x.grad.sum() for x in xs), xs)
            for x, curvature in zip(xs, sums, strict=True):
                x.grad = x.grad.detach() / curvature
            super().step()


class LateNewton(Newton):
    def __init__(self, params, start=20):
        super().__init__(params, start=start)


class DeclaredNewton(LateNewton):
    needs_graph = True


def wrapped_newton(model):
    return Passing(DeclaredNewton([model.a, model.b], start=1))


class CallsBackward(OnBase):
    def step(self, closure):
        closure().backward()
        super().step()

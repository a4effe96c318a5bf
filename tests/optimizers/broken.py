"""A sound optimizer, and subclasses with one fault each, or with an oddity that is no fault."""

import decimal
import random

import torch

import optimizers


class Sound(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1, momentum=0.5):
        super().__init__(params, {"lr": lr, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure=None):
        if closure:
            closure()
        for group in self.param_groups:
            for x in self.stepped(group):
                b = self.state_of(x).setdefault("b", torch.zeros_like(x))
                x.sub_(self.step_size(group) * b.mul_(group["momentum"]).add_(self.gradient(x)))

    def stepped(self, group):
        return [x for x in group["params"] if x.grad is not None]

    def state_of(self, x):
        return self.state[x]

    def step_size(self, group):
        return group["lr"]

    def gradient(self, x):
        return x.grad


class Noisy(Sound):
    """Not a fault: its noise follows torch's seed."""

    def gradient(self, x):
        return x.grad + 1e-3 * torch.randn_like(x)


class Ascends(Sound):
    def gradient(self, x):
        return -x.grad


class TakesNoClosure(Sound):
    """Not a fault: the gradient is computed before the step."""

    def step(self):
        super().step()


class Unseeded(Sound):
    def gradient(self, x):
        return x.grad * random.SystemRandom().uniform(0.5, 1)


class HidesState(Sound):
    """Not a fault: a checkpoint holds attributes too."""

    def state_of(self, x):
        return vars(self).setdefault("hidden", {}).setdefault(x, {})


class KeepsStateInAClosure(Sound):
    """Not a fault: a checkpoint holds that too."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        hidden = {}
        self.state_of = lambda x: hidden.setdefault(x, {})


class CountsInItsClass(Sound):
    """Not a fault: each run has a process of its own."""

    calls = 0

    def step_size(self, group):
        CountsInItsClass.calls += 1
        return group["lr"] * (1 + 1 / self.calls)


class KeepsObjects(Sound):
    def state_of(self, x):
        self.state[x]["ratio"] = decimal.Decimal(1)
        return self.state[x]


class IgnoresHyperparameter(Sound):
    def __init__(self, params, lr=0.1, betas=(0.5, 0.9)):
        super().__init__(params, lr, betas[0])


class StoresAndForgets(Sound):
    def __init__(self, params, lr=0.1, decay=0.5):
        super().__init__(params, lr)
        if decay < 0:
            raise ValueError(f"decay is {decay}")
        self.defaults.update({"decay": decay})


class RareFlags(Sound):
    """Not a fault: one flag acts only under a schedule, and another only beside two more."""

    def __init__(self, params, lr=0.1, follows=False, first=False, second=False, third=False):
        super().__init__(params, lr)
        self.peak, self.follows, self.halves = lr, follows, first and second and third

    def step_size(self, group):
        return group["lr"] * (group["lr"] / self.peak if self.follows else 1) / (1 + self.halves)


class UsesCurvature(Sound):
    """Not a fault: it declares that it differentiates the gradient again."""

    needs_graph = True

    def gradient(self, x):
        with torch.enable_grad():
            (curvature,) = torch.autograd.grad(x.grad.sum(), x, retain_graph=True)
        return x.grad / (1 + curvature.abs())

    def step(self):
        directions = {x: self.gradient(x) for group in self.param_groups for x in self.stepped(group)}
        for group in self.param_groups:
            for x in self.stepped(group):
                x.data -= group["lr"] * directions[x].detach()


def makes_its_own_groups(params, lr=0.1):
    """Not a fault, and neither is scaling the initial weights."""
    for x in params:
        x.data.mul_(0.9)
    return Sound([{"params": [x]} for x in params], lr)


class DeclaresSwitch(Sound):
    """Not a fault: the flag is declared to change nothing."""

    switches = ("fast_path",)

    def __init__(self, params, lr=0.1, fast_path=False):
        super().__init__(params, lr)


class ReadsFirstGroup(Sound):
    def step_size(self, group):
        return self.param_groups[0]["lr"]


class StepsFirstGroup(Sound):
    def stepped(self, group):
        return super().stepped(group) if group is self.param_groups[0] else []


class CachesStepSize(Sound):
    def step_size(self, group):
        return group.setdefault("cached", group["lr"])


class NeedsEveryGradient(Sound):
    def stepped(self, group):
        return group["params"]


class DividesByNorm(Sound):
    def gradient(self, x):
        return 0.1 * x.grad / x.grad.norm()


class StaysInEval(Sound):
    def train(self):
        pass

    @torch.no_grad()
    def eval(self):
        self.param_groups[0]["params"][0].mul_(0.99)


class MixesSeeds(optimizers.Rule):
    lr: float = 0.1

    elementwise = True

    def direction(self, g):
        return g / (g.norm() + 1)

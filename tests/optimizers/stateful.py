"""Optimizers that keep their state in unusual places, with and without a `state_dict` of their own."""

import ctypes
import dataclasses
import itertools
import logging
import random
import sys
import time
import types
import uuid
import weakref

import numpy as np
import torch

STEPS = ctypes.c_int()


class Scaled(torch.optim.Optimizer):
    """Steps along `direction`, by lr times `factor`."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})
        self.weights = [x for group in self.param_groups for x in group["params"]]
        self.prepare()

    @torch.no_grad()
    def step(self, closure=None):
        factor = self.factor()
        for group in self.param_groups:
            for x in group["params"]:
                if x.grad is not None:
                    x -= group["lr"] * factor * self.direction(x)

    def prepare(self):
        pass

    def factor(self):
        return 1

    def direction(self, x):
        return x.grad


class ById(Scaled):
    def prepare(self):
        self.sums = {}

    def key(self, x):
        return id(x)

    def direction(self, x):
        return self.sums.setdefault(self.key(x), torch.zeros_like(x)).mul_(0.5).add_(x.grad)


class ByAddressInText(ById):
    def key(self, x):
        return f"sum of {x.data_ptr()}"


class SavesById(ById):
    def state_dict(self):
        return super().state_dict() | {"sums": [self.sums.get(self.key(x)) for x in self.weights]}

    def load_state_dict(self, state):
        sums = zip(self.weights, state.pop("sums"), strict=True)
        self.sums = {self.key(x): saved for x, saved in sums if saved is not None}
        super().load_state_dict(state)


class SavesByRandomKey(SavesById):
    """Only its own `state_dict` can tell which sum belongs to which weight."""

    def prepare(self):
        keys = {x: uuid.uuid4().hex for x in self.weights}
        self.sums, self.key = {}, lambda x: keys[x]


class MissesCounter(SavesByRandomKey):
    t = 0

    def factor(self):
        self.t += 1
        return 1 / self.t


class SavesLossily(SavesById):
    def state_dict(self):
        state = super().state_dict()
        return state | {"sums": [each if each is None else each.half().float() for each in state["sums"]]}


class SavesTheTime(SavesById):
    def state_dict(self):
        return super().state_dict() | {"saved_at": time.perf_counter_ns()}


class Wraps(torch.optim.Optimizer):
    def __init__(self, params, lr=0.1):
        self.inner = MissesCounter(params, lr)
        self.param_groups = self.inner.param_groups

    def step(self):
        self.inner.step()


class Draws(Scaled):
    def prepare(self):
        self.generators = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)

    def factor(self):
        return sum(each.random() for each in self.generators) / 3


@dataclasses.dataclass(slots=True)
class Slotted:
    total: torch.Tensor
    t: int = 0


class KeepsOddObjects(Scaled):
    def prepare(self):
        self.slotted, self.spaced = Slotted(torch.ones(())), types.SimpleNamespace(t=0)
        self.weak, self.learned = weakref.WeakKeyDictionary(), torch.nn.Parameter(torch.ones(()))
        self.phase = self.first

    def first(self):
        self.phase = self.later
        return 1

    def later(self):
        return 2

    def factor(self):
        self.slotted.t += 1
        self.slotted.total += 1
        self.spaced.t += 1
        self.weak[self] = self.weak.get(self, 0) + 1
        self.learned += 1
        counts = self.slotted.t, self.slotted.total, self.spaced.t, self.weak[self], self.learned
        return self.phase() / sum(counts)

    def direction(self, x):
        x.previous, previous = x.grad.clone(), getattr(x, "previous", 0)
        return x.grad + previous


class SharesWithAHook(Scaled):
    def prepare(self):
        counts = self.counts = {"passes": 0}
        self.register_step_pre_hook(lambda *_: counts.update(passes=counts["passes"] + 1))

    def factor(self):
        return 1 / self.counts["passes"]


class HasAScheduler(Scaled):
    def prepare(self):
        self.dummy = torch.optim.SGD([torch.zeros(1)], lr=1)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.dummy, 2, 0.5)

    def factor(self):
        self.dummy.step()
        self.scheduler.step()
        return self.scheduler.get_last_lr()[0]


class Counts(Scaled):
    def prepare(self):
        self.counter, self.t = iter(range(1, 999)), 0

    def factor(self):
        self.t = next(self.counter)
        return 1 / self.t


class ForgetsItsCounter(Counts):
    def state_dict(self):
        return {"t": self.t}

    def load_state_dict(self, state):
        self.t = state["t"]


class RebuildsItsCounter(ForgetsItsCounter):
    def load_state_dict(self, state):
        self.counter = iter(range(state["t"] + 1, 999))


class SavesMoreThanItLoads(Scaled):
    def prepare(self):
        self.taken = ctypes.c_int()

    def factor(self):
        self.taken.value += 1
        return 1 / self.taken.value

    def state_dict(self):
        return super().state_dict() | {"count": self.taken.value}


class CountsInC(Scaled):
    """Starts counting at its first step, so it resumes rightly in the process that saved it."""

    def factor(self):
        STEPS.value = STEPS.value + 1 if self.state else 1
        self.state[self.weights[0]]["started"] = True
        return 1 if STEPS.value > 3 else 0.5


class MakesThingsLate(Scaled):
    """Gets a closure, a view of a weight, a generator, a logger and a file only as it steps."""

    count = None

    def factor(self):
        if self.count is None:
            taken = []
            self.count = lambda: taken.append(1) or len(taken)
            self.first, self.rng = self.weights[-1].data[:1], np.random.default_rng(0)
            self.log, self.out = logging.getLogger("late"), sys.stderr
        self.log.debug("step")
        return (self.rng.random() + self.first.item() ** 2) / self.count()


class CachesAnIterator(Scaled):
    not_saved = ("ones",)

    def factor(self):
        return next(vars(self).setdefault("ones", itertools.repeat(1)))


class Hangs(Scaled):
    def factor(self):
        while True:
            time.sleep(0.01)


class Dies(Scaled):
    """Was written for a task whose weights are vectors."""

    def direction(self, x):
        if x.dim() > 2:
            raise SystemExit
        return x.grad


def stock_with_a_counter(params):
    optimizer = torch.optim.SGD(params, lr=0.1)
    optimizer.t = 0

    def shrink(optimizer, *_):
        optimizer.t += 1
        for x in optimizer.param_groups[0]["params"]:
            x.data.mul_(1 - 0.1 / optimizer.t)

    optimizer.register_step_post_hook(shrink)
    return optimizer

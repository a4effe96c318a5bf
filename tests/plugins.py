"""Tasks and optimizers that tests give to the suite as a user's file."""

import ctypes
import os
import signal
import time
import traceback
from collections import deque
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

import optimizers
from bench.measures import Measurement, Metric
from bench.tasks import Task


def rank():
    return (
        int(os.environ.get("RANK", 0))
        if not torch.distributed.is_initialized()
        else torch.distributed.get_rank()
    )


class Linear(Task):
    """f(x) = ⟨slope, x⟩ from x = 0, with the loss 4 added: every gradient is `slope`."""

    recipe = {"steps": 4, "batch_size": 4, "iterate": "last", "evaluations": 1}  # noqa: RUF012

    def __init__(self, slope=(3.0, 4.0), other_rank=None, overflow_at=0):
        super().__init__()
        self.x = nn.Parameter(torch.zeros(2))
        self.slope = other_rank if other_rank and rank() else slope
        self.overflow_at, self.calls = overflow_at, 0

    def datasets(self, folder):
        return [TensorDataset(torch.zeros(20, 1))] * 3

    def loss(self, batch):
        self.calls += 1
        x = self.x.clone()
        if self.calls == self.overflow_at and x.requires_grad:
            x.register_hook(lambda gradient: gradient * float("inf"))
        return (x * x.new_tensor(self.slope)).sum() + 4


class OneInFive(Linear):
    """Five examples, of which the first alone is classified correctly."""

    def datasets(self, folder):
        return [TensorDataset(torch.tensor([1.0, 0, 0, 0, 0]))] * 3

    def scores(self, batch):
        return {"loss": batch[0].mean(), "accuracy": batch[0].mean()}


class Regression(Task):
    """A small network with dropout and BatchNorm. FAULT="rank,phase,call,action" makes it misbehave."""

    recipe = {"steps": 24, "batch_size": 12, "evaluations": 3, "clip": 1.0, "schedule": "cosine"}  # noqa: RUF012

    def __init__(self, dropout=0.2, norm=True):
        super().__init__()
        middle = nn.BatchNorm1d(16) if norm else nn.Identity()
        self.model = nn.Sequential(nn.Linear(4, 16), middle, nn.Tanh(), nn.Dropout(dropout), nn.Linear(16, 1))
        self.calls = {phase: ctypes.c_int() for phase in ("step", "probe", "validation")}  # of this process

    def datasets(self, folder):
        x = torch.randn(130, 4)
        return torch.utils.data.random_split(TensorDataset(x, x.sum(1, keepdim=True).sin()), [90, 20, 20])

    def training_loss(self, batch, carry, shared):
        is_probe = any(frame.name == "draw_gradient" for frame in traceback.extract_stack(limit=7))
        loss = super().training_loss(batch, carry, shared)
        return loss._replace(objective=loss.objective * self.fault("probe" if is_probe else "step"))

    def scores(self, batch):
        self.fault("validation")
        return super().scores(batch)

    def loss(self, batch):
        return (self.model(batch[0]) - batch[1]).square().mean()

    def fault(self, phase):
        self.calls[phase].value += 1
        *when, action = os.environ.get("FAULT", "").split(",")
        if when != [str(rank()), phase, str(self.calls[phase].value)]:
            return 1.0
        if action == "nan":
            return float("nan")
        if action == "memory":
            torch.empty(2**50)
        if action == "wait":
            gate = Path(os.environ["GATE"])
            gate.write_text(str(os.getpid()))
            while gate.exists():
                time.sleep(0.01)
            return 1.0
        for name in action.split("+"):
            os.kill(os.getpid(), getattr(signal, name))
        return 1.0


class Plain(torch.optim.Optimizer):
    """Gradient descent whose `step` takes no closure."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, {"lr": lr})

    def pairs(self):
        return [(x, group["lr"]) for group in self.param_groups for x in group["params"]]

    @torch.no_grad()
    def step(self):
        for x, lr in self.pairs():
            x -= lr * x.grad


class Rebinds(Plain):
    """Gives each weight new memory at every step."""

    def step(self):
        for x, lr in self.pairs():
            x.data = x.data - lr * x.grad


class IgnoresClosure(Plain):
    def step(self, closure=None):
        Plain.step(self)


class OverwritesGradient(Plain):
    @torch.no_grad()
    def step(self, closure=None):
        closure()
        Plain.step(self)
        for x, _ in self.pairs():
            x.grad.fill_(1000)


class SignsThenSteps(torch.optim.SGD):
    def __init__(self, params, lr=0.5):
        super().__init__(params, lr=lr)

    def step(self, closure=None):
        for x in self.param_groups[0]["params"]:
            x.grad.sign_()
        return super().step(closure)


class AsksSignsThenSteps(SignsThenSteps):
    def step(self, closure=None):
        if closure:
            with torch.enable_grad():
                closure()
        return super().step(closure)


class NeedsItsClosure(AsksSignsThenSteps):
    """Can run only in a loop that gives a closure, whose second call undoes the edit."""

    def step(self, closure):
        return super().step(closure)


class Mirrors(Plain):
    """Steps along the gradient at −x, which has the norm of x."""

    def step(self, closure):
        for x, _ in self.pairs():
            x.data.neg_()
        closure()
        for x, _ in self.pairs():
            x.data.neg_()
        Plain.step(self)


def asks_in_a_list(params):
    return [AsksSignsThenSteps(params[:1]), torch.optim.SGD([torch.zeros(1)], lr=0.5)]


def needs_in_a_list(params):
    return [NeedsItsClosure(params[:1]), torch.optim.SGD([torch.zeros(1)], lr=0.5)]


def signs_in_a_list(params):
    return [SignsThenSteps(params)]


class ClearsThenAsks(Plain):
    def step(self, closure=None):
        self.zero_grad(set_to_none=False)
        closure()
        Plain.step(self)


class LooksAhead(Plain):
    """Steps along the gradient at x + g, which it asks the closure for, as sharpness-aware methods do."""

    def step(self, closure):
        shifts = [x.grad.clone() for x, _ in self.pairs()]
        for (x, _), shift in zip(self.pairs(), shifts, strict=True):
            x.data += shift
        self.zero_grad()
        closure()
        for (x, _), shift in zip(self.pairs(), shifts, strict=True):
            x.data -= shift
        Plain.step(self)


class Shifted(Plain):
    """Is scored at its training point plus 10, as a schedule-free method is scored at its average."""

    @torch.no_grad()
    def _move(self, mode):
        for group in self.param_groups:
            if group.setdefault("mode", "train") != mode:
                for x in group["params"]:
                    x += 10 if mode == "eval" else -10
            group["mode"] = mode

    def train(self):
        self._move("train")

    def eval(self):
        self._move("eval")


class Noisy(Plain):
    @torch.no_grad()
    def step(self):
        for x, lr in self.pairs():
            x -= lr * (x.grad + torch.randn_like(x))


class Bowl(Linear):
    """f(x) = ½‖x − 1‖² from x = 0."""

    def loss(self, batch):
        return (self.x - 1).square().sum() / 2


class Normalized(Linear):
    """Validation loss is the mean of BatchNorm(x): zero if its running mean belongs to this x."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(2, affine=False, eps=1.0)

    def loss(self, batch):
        normalized = self.norm(self.x.expand(len(batch[0]), 2))
        return self.x.sum() if self.training else normalized.mean()


class Witness(Bowl):
    """Writes each rank's weights and random numbers to the folder NOTES."""

    def __init__(self):
        super().__init__()
        self.x.data.normal_()
        self.notes = type("Notes", (), {"all": []})

    def loss(self, batch):
        mask = torch.rand(2)
        if self.training:
            self.notes.all.append((self.x.detach().clone(), mask))
            torch.save(self.notes.all, Path(os.environ["NOTES"]) / f"rank{rank()}.pt")
        return (self.x - mask).square().sum()


class Drifts(Regression):
    """Adds to the loss on each rank a share of its own past losses."""

    past = 0.0

    def loss(self, batch):
        loss = super().loss(batch)
        self.past += loss.item() * self.training
        return loss * (1 + self.past * self.training)


class Projector:
    uses = 0


class Forgetful(Plain):
    """Keeps what changes where `state_dict` misses it, or in forms that `load_state_dict` spoils."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        self.count, self.rank, self.noise = 0, rank(), torch.Generator().manual_seed(1)
        self.param_groups[0]["decay"] = lambda t: 1 / np.sqrt(t)

    @torch.no_grad()
    def step(self):
        assert self.rank == rank()
        self.count += 1
        for x, lr in self.pairs():
            fresh = {"sum": x.double(), "phase": "on", "total": np.float32(1), "last": deque(maxlen=2)}
            state = self.state[x] = self.state[x] or fresh
            state["sum"] += x.grad / 3
            state["total"] += x.grad.numpy().std()
            state["last"].append(state["sum"] / state["total"])
            state.setdefault("projector", Projector()).uses += 1
            size = (
                lr / state["projector"].uses * self.param_groups[0]["decay"](self.count) * len(state["phase"])
            )
            x -= size * (sum(state["last"]) + torch.rand((), generator=self.noise))


class Wrapper(torch.optim.Optimizer):
    """Shares its groups with an inner optimizer, as the usual Lookahead and SAM do."""

    def __init__(self, params, lr=0.1):
        self.inner = torch.optim.SGD(params, lr=lr, momentum=0.9)
        self.param_groups = self.inner.param_groups

    def step(self, scale=1.0, closure=None):
        assert scale == 1.0
        self.inner.step(closure)


class HoldsIterator(Plain):
    def step(self):
        next(vars(self).setdefault("counter", iter(range(100))))
        Plain.step(self)


class Unreduced(Linear):
    def __init__(self, size=4):
        super().__init__()
        self.size = size

    def loss(self, batch):
        return super().loss(batch).expand(self.size)


class NoAccuracy(Linear):
    objective = "val_accuracy"

    def scores(self, batch):
        return {"loss": 1.0, "accuracy": float("nan")}


class Factorizes(Plain):
    """Raises on a gradient that is not finite, as Shampoo's decompositions do."""

    def step(self):
        for x, _ in self.pairs():
            torch.linalg.svd(x.grad.reshape(len(x), -1))
        Plain.step(self)


def listed_twice(params, lr=0.1):
    """As when groups are made module by module, and a weight is tied."""
    optimizer = Plain(params, lr)
    optimizer.param_groups[0]["params"] *= 2
    return optimizer


def wrapped_step(params, lr=0.1):
    """torch's own class, with a step that needs its closure."""
    optimizer = torch.optim.SGD(params, lr=lr)
    step = optimizer.step
    optimizer.step = lambda closure: step(lambda: closure())
    return optimizer


class WatchesGradients(Plain):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        for x, _ in self.pairs():
            x.register_hook(lambda gradient: gradient / 2)


class Halves(Plain):
    """Moves the weights halfway to 1 when it is built."""

    def __init__(self, params, lr=0.1):
        super().__init__(params, lr)
        for x, _ in self.pairs():
            x.data.add_(1).div_(2)


class Scored(Bowl):
    """Has a score of its own, 1 − f, on which it chooses."""

    metrics = {"fit": "max"}  # noqa: RUF012
    objective = "val_fit"

    def scores(self, batch):
        return {"loss": self.loss(batch), "fit": 1 - self.loss(batch)}


class FirstEntry(Measurement):
    """The mean over the steps of the gradient's first entry."""

    metrics = (Metric("first_entry", "mean first entry", ".2f", larger_is_worse=False),)

    def __init__(self, subject):
        super().__init__(subject)
        self.total = subject.zeros()

    def observe(self, step):
        self.total += self.subject.coordinates(step.gradients[0])[..., 0]

    def history(self, t, is_curve_point, is_last):
        return {"first_entries": self.total}

    def results(self, t):
        return {"first_entry": self.total / t}


class Clashes(FirstEntry):
    metrics = (Metric("s", "another s"),)


class TraceableSign(optimizers.Rule):
    traceable = True

    def direction(self, g):
        return g.sign()


class InheritsSign(TraceableSign):
    pass


class Keeps(Measurement):
    """Keeps each step's ‖g‖² as it gets it, and only adds them up in `finish`."""

    metrics = (Metric("kept", "sum of the kept norms"),)

    def __init__(self, subject):
        super().__init__(subject)
        self.norms, self.total = [], None

    def observe(self, step):
        assert step.was_clipped.dtype == torch.bool
        self.norms.append(step.sq_norm)

    def history(self, t, is_curve_point, is_last):
        return {"seen": len(self.norms)}

    def finish(self):
        self.total = sum(self.norms)

    def results(self, t):
        return {} if self.total is None else {"kept": self.total}


class CountsInADict(Measurement):
    metrics = (Metric("count", "steps seen"),)
    traceable = True

    def __init__(self, subject):
        super().__init__(subject)
        self.counts = {"steps": (subject.zeros(),)}

    def observe(self, step):
        self.counts["steps"][0].add_(1)

    def results(self, t):
        return {"count": self.counts["steps"][0]}


class NeedsProbes(Measurement):
    def on_probe(self, t, probes):
        pass

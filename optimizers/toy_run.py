"""The small training problem on which `checks` tries an optimizer."""

import contextlib
import dataclasses
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from optimizers.closures import closure_of
from optimizers.model_roles import find_with, traced
from optimizers.modes import evaluating, set_mode
from optimizers.registry import create, describe, resolve
from optimizers.state import RunState, read_plain
from optimizers.stepping import declares_graph, step_with_closure
from optimizers.variables import Snapshot


class Model(nn.Module):
    """One of each kind of parameter that the suite's models have, and a fixed batch to fit."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(7, 4)
        self.stem, self.convolution = nn.Conv2d(1, 3, 2), nn.Conv2d(3, 2, 2)
        self.hidden, self.norm, self.head = nn.Linear(8, 6), nn.LayerNorm(6), nn.Linear(6, 3)
        self.tokens = torch.randint(6, (24, 4))  # the embedding's last row never has a gradient

    def forward(self) -> Tensor:
        x = self.stem(self.embedding(self.tokens)[:, None]).tanh()
        x = self.hidden(self.convolution(x).flatten(1))
        return nn.functional.cross_entropy(self.head(self.norm(x)), self.tokens[:, 0] % 3)


class LinearLayers(nn.Module):
    description = "linear layers alone"
    has_biases = True

    def __init__(self) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(8, 6, self.has_biases), nn.Linear(6, 3, self.has_biases)
        self.inputs = torch.randn(24, 8)

    def forward(self) -> Tensor:
        return nn.functional.cross_entropy(
            self.head(self.hidden(self.inputs).tanh()), self.inputs[:, :3].argmax(1)
        )


class Matrices(LinearLayers):
    description = "linear layers without biases"
    has_biases = False


MODELS = (Model, LinearLayers, Matrices)


@dataclasses.dataclass
class Setup:
    """What the toy runs of one optimizer share."""

    model: type[Any]
    needs_graph: bool
    objection: Exception | None = None  # what the optimizer raised on the first of the `MODELS`
    variables: Snapshot | None = None  # the plug-in's, as each run must find them


_setups: list[Setup] = []  # the last is in force


@contextlib.contextmanager
def set_up(name: str, hyper: dict[str, Any]) -> Iterator[None]:
    """Gives the block's toy runs the first model that the optimizer can step, and fresh variables."""
    variables = Snapshot({"optimizer": resolve(name)})
    _setups.append(setup := Setup(Model, bool(describe(name).get("needs_graph")), variables=variables))
    try:
        for setup.model in MODELS:
            try:
                ToyRun(name, hyper).run(1)
                break
            except Exception as error:
                setup.objection = setup.objection or error
        else:
            setup.model, setup.objection = Model, None
        yield
    finally:
        _setups.pop()
        variables.restore()


class ToyRun:
    """A run from fixed weights. As in a real run, each step seeds the global generators anew."""

    def __init__(self, name: str, hyper: dict[str, Any], setup: Setup | None = None) -> None:
        self.name, self.hyper, self.taken = name, hyper, 0
        self.setup = setup or (_setups[-1] if _setups else Setup(Model, needs_graph=False))
        _seed(0)
        self.model = self.setup.model()
        find_with(self.model, lambda model: traced(model, model))
        self.restart(self.model)

    def restart(self, params: Any) -> None:
        """Replaces the optimizer with a new one."""
        if self.setup.variables:
            self.setup.variables.restore()
        _seed(0)
        self.optimizer = create(self.name, params, **self.hyper)
        self._keeps_graph = self.setup.needs_graph or declares_graph(self.optimizer)
        self._state = RunState(self.optimizer, self.model)
        set_mode(self.optimizer, training=True)

    def save(self, path: Path) -> None:
        state = {"model": self.model.state_dict(), "optimizer": self._state.save(), "taken": self.taken}
        torch.save(state, path)

    def load(self, path: Path) -> None:
        state = read_plain(path)
        self.taken = state["taken"]
        self.model.load_state_dict(state["model"])
        self._state.load(state["optimizer"])

    def groups(self) -> list[dict[str, Any]]:
        """The groups in which the optimizer wants the model."""
        grouping = getattr(resolve(self.name), "parameter_groups", None)
        return grouping(self.model) if grouping else [{"params": list(self.model.parameters())}]

    def run(self, steps: int, *, scale: float = 1.0) -> Tensor:
        """Takes steps on the loss times `scale`, and returns the weights.

        As in a real run, the gradient is there before `step`, which is also given a closure if it takes one.
        """

        @torch.enable_grad()
        def closure() -> Any:
            self.model.zero_grad()
            loss = self.model() * scale
            loss.backward(create_graph=self._keeps_graph)
            return loss

        step = step_with_closure(self.optimizer) or (lambda _: self.optimizer.step())
        for _ in range(steps):
            self.taken += 1
            _seed(self.taken)
            step(closure_of(self.optimizer, closure(), closure))
        return self.weights()

    def weights(self) -> Tensor:
        return joined(list(self.model.parameters()))

    def score(self) -> float:
        with evaluating(self.optimizer), torch.no_grad():
            return float(self.model())


def joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([x.detach().flatten() for x in tensors])


@contextlib.contextmanager
def kept_generators() -> Iterator[None]:
    """Puts back the global generators, which a toy run seeds."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _seed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)

"""What a signature does not tell of an optimizer, found by building and stepping it on a toy model."""

import contextlib
import inspect
import io
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optimizers.arguments import constructors
from optimizers.declarations import USUAL_LIMITS
from optimizers.hyperparameters import REQUIRED, as_json, defaults, own_names
from optimizers.modes import set_mode
from optimizers.process_group import process_group_on_demand
from optimizers.stepping import CLOSURE_FIX, declares_graph, step_with_closure
from optimizers.time_limit import time_limit

Hyper = dict[str, Any]
Build = Callable[[nn.Module, Hyper], Optimizer]

STEPS = 12  # Sophia and its kin estimate the Hessian at every tenth
STEP_SECONDS = 20  # for them all: a search may never end on a model that it was not written for


@contextlib.contextmanager
def without_trace() -> Iterator[None]:
    """Keeps a trial from printing, compiling, or moving the caller's random numbers."""
    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        torch.compiler.set_stance("force_eager"),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
        process_group_on_demand(),
    ):
        yield


def toy_model(width: int = 8) -> nn.Module:
    torch.default_generator.manual_seed(0)
    hidden = nn.Linear(4, width), nn.Tanh(), nn.LayerNorm(width)
    return nn.Sequential(nn.Embedding(4, 4), *hidden, nn.Linear(width, 4))


def stand_ins(declared: Hyper) -> Hyper:
    """Returns a value for each setting that has no default: a small step size, and otherwise 1."""
    return {key: 0.01 if key == "lr" else 1 for key, value in declared.items() if value is REQUIRED}


def real_settings(factory: Callable[..., Any], build: Build) -> tuple[Hyper, list[str]]:
    """Returns the defaults that the optimizer really has, and the names of those that cannot be changed.

    A signature is true of its own arguments. What goes through `**kwargs` is observed, and is None if it
    follows from another setting or from the model.
    """
    declared, own = defaults(factory), own_names(factory)
    try:
        usual = _observed(factory, build, stand_ins(declared))
    except TypeError as error:  # a base may need an argument that its subclass does not give it
        needed = [each.name for base in constructors(factory) for each in base if each.default is each.empty]
        declared |= {key: REQUIRED for key in needed if repr(key) in str(error)}
        usual = _observed(factory, build, stand_ins(declared))
    given = stand_ins(declared)

    def built_with(change: Hyper, width: int = 8) -> Hyper | None:
        try:
            return _observed(factory, build, given | change, width)
        except TypeError:  # it takes no such argument, or passes its own value too
            return usual
        except Exception:  # it dislikes the value
            return None

    passed_on = {key: value for key, value in usual.items() if key not in {*own, *given}}
    if not passed_on:
        return declared, []
    values = as_json(declared) | given | passed_on
    changed = {key: built_with({key: _other(value)}) for key, value in values.items()}
    changed["the model"] = built_with({}, width=16)
    settings, fixed = dict(declared), []
    for key, value in passed_on.items():
        if changed[key] == usual:
            if key not in declared:  # a constant or a counter, which no signature offers
                continue
            fixed.append(key)
        elif (again := built_with({key: value})) and again.get(key) != value:
            continue  # what it stores is not what it is given
        follows = any(found and found.get(key) != value for other, found in changed.items() if other != key)
        if follows or as_json(declared).get(key, REQUIRED) != value:
            is_float = (key in USUAL_LIMITS or type(declared.get(key)) is float) and type(value) is int
            settings[key] = None if follows else float(value) if is_float else value
    return settings, fixed


def _observed(factory: Callable[..., Any], build: Build, hyper: Hyper, width: int = 8) -> Hyper:
    """Builds it, and returns its `defaults`, corrected by the arguments that its constructors received."""
    methods = [inspect.unwrap(vars(cls).get("__init__", abs)) for cls in getattr(factory, "__mro__", ())]
    codes, names = {getattr(method, "__code__", None) for method in methods}, defaults(factory).keys()
    model, received, profiler = toy_model(width), dict[str, Any](), sys.getprofile()

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code in codes:
            received.update({key: frame.f_locals[key] for key in names & frame.f_locals.keys()} | received)

    sys.setprofile(note)
    try:
        optimizer = build(model, hyper)
    finally:
        sys.setprofile(profiler)
    return as_json(optimizer.defaults) | dict.fromkeys(received) | as_json(received)


def _other(value: Any) -> Any:
    """Returns another value of the same kind, which is likely to be allowed."""
    if isinstance(value, list):
        return [_other(each) for each in value]
    if isinstance(value, float):
        return value / 2 or 0.5
    return not value if value is None or isinstance(value, bool) else value + 1 if type(value) is int else ""


def way_of_stepping(name: str, optimizer: Optimizer, model: nn.Module) -> dict[str, Any]:
    """Takes some steps, and returns whether it `needs_graph`, and a `refusal` if no run could step it."""
    found: dict[str, Any] = {"needs_graph": declares_graph(optimizer)}
    tokens = torch.arange(4)

    def note_graph(_: Tensor) -> None:
        found["needs_graph"] = True

    def note_backward(_: Tensor) -> None:
        found["refusal"] = f"{name} differentiates the loss that its closure returns. {CLOSURE_FIX}"

    def closure() -> Tensor:
        with torch.enable_grad():
            model.zero_grad()
            loss = nn.functional.cross_entropy(model(tokens), tokens)
            loss.backward(create_graph=True)
        for x in model.parameters():
            if x.grad is not None and x.grad.requires_grad:
                x.grad.register_hook(note_graph)
        loss.register_hook(note_backward)
        return loss

    try:
        set_mode(optimizer, training=True)
        step = step_with_closure(optimizer) or (lambda _: optimizer.step())
        with time_limit(STEP_SECONDS):
            for _ in range(STEPS):
                closure()
                step(closure)
    except Exception as error:  # it may dislike the toy, or a gradient that has a graph
        if isinstance(error, NotImplementedError) and not error.args:
            found["refusal"] = f"{name} does not implement step(). Define one that updates from .grad."
    return found

"""What a training loop needs to know of any optimizer: its weights, and how to call its `step`."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from optimizers.torch_private import has_step_hooks

Closure = Callable[[], Any]

CLOSURE_FIX = "The closure has already called backward, as torch's convention is: read .grad instead."

# These would declare `in_place` and `complete_state_dict`, if they were ours.
TORCH_OPTIMIZERS = {
    getattr(torch.optim, name)
    for name in "Adadelta Adafactor Adagrad Adam Adamax AdamW ASGD Muon NAdam RAdam RMSprop Rprop SGD".split()  # noqa: SIM905
}


def weights_of(optimizer: Optimizer) -> list[Tensor]:
    """Returns each of its weights once, though the groups may list a tied weight twice."""
    return list({id(x): x for group in optimizer.param_groups for x in group["params"]}.values())


def gradients_of(optimizer: Optimizer) -> list[Tensor]:
    return [x.grad for x in weights_of(optimizer) if x.grad is not None]


def nested(optimizer: Optimizer, stops_at: Callable[[Optimizer], bool] = lambda _: False) -> list[Optimizer]:
    """Returns the optimizer and those that it wraps, at any depth, but for those inside one it `stops_at`."""
    reached = [optimizer]
    for each in reached:
        for inner in [] if stops_at(each) else _wrapped_by(each):
            reached += [] if inner in reached else [inner]
    return reached


def _wrapped_by(optimizer: Optimizer) -> list[Optimizer]:
    """Returns the optimizers in its attributes, or in lists and dicts there."""
    held = [list(each.values()) if isinstance(each, dict) else each for each in vars(optimizer).values()]
    items = [item for each in held for item in (each if isinstance(each, list | tuple) else [each])]
    return [item for item in items if hasattr(type(item), "step") and hasattr(item, "param_groups")]


def declares_graph(optimizer: Optimizer) -> bool:
    """Whether it, or one that it wraps, sets `needs_graph`: its step differentiates the gradient again."""
    return any(getattr(each, "needs_graph", False) for each in nested(optimizer))


@contextlib.contextmanager
def explaining_missing_graph(kind: type[Exception]) -> Iterator[None]:
    """Raises advice as a `kind` in place of autograd's error, if a step differentiates what has no graph."""
    try:
        yield
    except RuntimeError as error:
        if "does not require grad and does not have a grad_fn" not in str(error):
            raise
        raise kind(
            "The optimizer's step differentiates a tensor that has no graph. If that is the gradient, set "
            f"needs_graph = True on its class or factory. Is it the closure's loss? {CLOSURE_FIX}"
        ) from error


def promises(instance: object, name: str) -> bool:
    """Whether its very class sets the flag `name`. A subclass may break a promise, so none is inherited."""
    return bool(vars(type(instance)).get(name))


def steps_in_place(optimizer: Optimizer) -> bool:
    """Whether `step` needs no closure, changes the weights in place, and keeps no gradient."""
    is_declared = promises(optimizer, "in_place") or type(optimizer) in TORCH_OPTIMIZERS
    return is_declared and "step" not in vars(optimizer) and not has_step_hooks(optimizer)


def step_with_closure(optimizer: Optimizer) -> Callable[[Closure], Any] | None:
    """Returns `step` as a function of a closure, or None if it takes none, like `step(self, epoch=0)`."""
    step: Callable[..., Any] = optimizer.step
    parameters = inspect.signature(step).parameters
    if (first := next(iter(parameters.values()), None)) is None:
        return None
    if "closure" in parameters or first.kind is first.VAR_KEYWORD:
        return lambda closure: step(closure=closure)
    return step if first.default is first.empty or first.default is None else None

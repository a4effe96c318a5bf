"""What a training loop needs to know of any optimizer: its weights, and how to call its `step`."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from optimizers.torch_private import has_step_hooks

Closure = Callable[[], Any]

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

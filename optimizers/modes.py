"""Optimizers that train at one point and are scored at another, as schedule-free methods do."""

import contextlib
from collections.abc import Iterator

import torch
from torch.optim import Optimizer

from optimizers.stepping import nested, weights_of


def has_modes(optimizer: Optimizer) -> bool:
    """Whether it has `train()` and `eval()`, or wraps an optimizer that has."""
    return any(map(_has_own_modes, nested(optimizer, _has_own_modes)))


def set_mode(optimizer: Optimizer, *, training: bool) -> None:
    """Calls `train()` or `eval()`. A wrapper that has them answers for the optimizers inside it."""
    for each in filter(_has_own_modes, nested(optimizer, _has_own_modes)):
        getattr(each, "train" if training else "eval")()


def _has_own_modes(optimizer: Optimizer) -> bool:
    return all(callable(getattr(optimizer, mode, None)) for mode in ("train", "eval"))


@contextlib.contextmanager
def evaluating(optimizer: Optimizer) -> Iterator[None]:
    """Holds the parameters at the point to score, and then puts back the training point bit for bit.

    `eval()` and `train()` alone round, so a run would depend on how often it is evaluated.
    """
    params = weights_of(optimizer) if has_modes(optimizer) else []
    saved = [x.detach().clone() for x in params]
    set_mode(optimizer, training=False)
    try:
        yield
    finally:
        set_mode(optimizer, training=True)
        with torch.no_grad():
            for x, value in zip(params, saved, strict=True):
                x.copy_(value)

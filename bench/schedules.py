"""Schedules, as pure functions of the step: resuming cannot shift them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bench.config.run_config import Choice
from bench.errors import InputError


def lr_factor(schedule: Choice, taken: int, total: int, dimension: int) -> float:
    """Returns the multiple of the optimizer's step size for the step after `taken` of `total`."""
    settings = schedule.settings
    warmup = settings["warmup"] if settings["warmup"] >= 1 else round(settings["warmup"] * total)
    rise = min(1.0, (taken + 1) / warmup) if warmup else 1.0
    match schedule.name:
        case "step":
            passed = sum(taken >= round(milestone * total) for milestone in settings["milestones"])
            return rise * settings["gamma"] ** passed
        case "cosine" if taken >= warmup:
            return (1 + math.cos(math.pi * (taken - warmup) / (total - warmup))) / 2
        case "wsd":
            return rise * min(1.0, (1 - taken / total) / settings["decay"])
        case "zhou":
            return rise * dimension**-0.5 * total ** -(0.25 + settings["s"] / 2)
    return rise


def constant_factor(schedule: Choice, total: int, dimension: int) -> float | None:
    """Returns the multiple of the step size that every step has, or None if it changes."""
    first = lr_factor(schedule, 0, total, dimension)
    is_constant = all(
        lr_factor(schedule, taken, total, dimension) == first for taken in reversed(range(total))
    )
    return first if is_constant else None


class Scheduled:
    """Scales the step sizes that an optimizer's groups have now by `factor(taken)`."""

    def __init__(self, optimizer: Any, factor: Callable[[int], float], total: int) -> None:
        self._optimizer, self._factor = optimizer, factor
        self._bases = [group.get("lr") for group in optimizer.param_groups]
        if None in self._bases and (factor(0), factor(total - 1)) != (1, 1):
            raise InputError("This optimizer has no lr for a schedule to scale. Use schedule=constant.")

    def set(self, taken: int) -> None:
        """Sets the next step's `lr` if the factor has changed. Some optimizers adapt `lr` themselves."""
        factor = self._factor(taken)
        if factor != (self._factor(taken - 1) if taken else 1):
            for group, base in zip(self._optimizer.param_groups, self._bases, strict=True):
                group["lr"] = base * factor


def is_spaced(step: int, total: int, count: int) -> bool:
    """Whether `step` is one of `count` evenly spaced steps, the last of which is `total`."""
    return step * count // total > (step - 1) * count // total


def random_iterate(step_sizes: Sequence[float] | np.ndarray, uniform: np.ndarray | float) -> np.ndarray:
    """Returns the t of Zhou et al.'s x_out for each draw from [0, 1): one of 2..T, with chance ∝ α_{t−1}.

    `step_sizes` is α_1..α_T, up to a factor. x_t is the point after t − 1 steps; with T = 1 it is x_2.
    """
    cumulative = np.cumsum(step_sizes[:-1] if len(step_sizes) > 1 else [1.0])
    return 2 + np.searchsorted(cumulative, np.multiply(uniform, cumulative[-1]), side="right")

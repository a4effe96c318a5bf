"""Finds out by trial steps whether an optimizer's weight decay is coupled or decoupled."""

import contextlib
import itertools
import re
import statistics
from typing import Any

import torch
from torch import Tensor

from optimizers.discovery import Build, Hyper, stand_ins, toy_model
from optimizers.modes import set_mode
from optimizers.stepping import step_with_closure

SWITCH = re.compile("decay|decoupl|wd|l2|adam_?w")
MOST_SWITCHES = 4
STEPS = 12  # RAdam and its kin are SGD at first
STEP_SIZE = 0.01  # a default may be too small to show anything
STRENGTH = 1.0
NOISE, CURVATURE = 10, 0.1  # at 1, a rule that divides by either would make the two kinds look alike
TOLERANCE, ROUNDING = 0.3, 1e-3  # of the decay's whole effect


def describe_decay(build: Build, defaults: Hyper, roles: dict[str, str], needs_graph: bool) -> dict[str, Any]:
    """Returns the settings on which the kind may depend, and the kind for each way to change them.

    Those are switches such as `decoupled_weight_decay`, and a momentum that is off by default. The kinds are
    in the order of `itertools.product`, from none changed to all. That of another word is not known.
    """
    changes: Hyper = {roles["momentum"]: 0.9} if defaults.get(roles.get("momentum", "")) == 0 else {}
    for key in sorted(filter(SWITCH.search, defaults), key=lambda key: "decoupl" not in key):
        if isinstance(defaults[key], bool | str) and len(changes) < MOST_SWITCHES:
            changes[key] = not defaults[key] if isinstance(defaults[key], bool) else None
    sizes: list[Hyper] = [{roles["step_size"]: STEP_SIZE}] if "step_size" in roles else []

    def kind_with(change: Hyper) -> str | None:
        for size, dtype in itertools.product([*sizes, {}], (torch.float64, torch.float32)):
            with contextlib.suppress(Exception):  # it may dislike the toy, or these values
                hyper = stand_ins(defaults) | size | change
                return _kind(build, hyper, roles["weight_decay"], needs_graph, dtype)
        return None

    ways = itertools.product(*([{}, {key: value}] for key, value in changes.items()))
    merged = [{key: value for part in way for key, value in part.items()} for way in ways]
    kinds = [None if None in change.values() else kind_with(change) for change in merged]
    return {"decay": kinds, "decay_switches": list(changes)}


def _kind(build: Build, hyper: Hyper, name: str, needs_graph: bool, dtype: torch.dtype) -> str | None:
    """Returns "coupled" if the setting `name` acts as λx added to the gradient does, or else "decoupled".

    Where both act alike, as in plain SGD, that makes it coupled. Each tensor is judged alone, since some
    optimizers spare the vectors: if they disagree it is "mixed", and if none is affected, None.
    """
    without, decayed, by_hand = (
        trained_toy(build, hyper | {name: own}, added, needs_graph, dtype)
        for own, added in ((0.0, 0.0), (STRENGTH, 0.0), (0.0, STRENGTH))
    )
    misses = [
        float((x - x_by_hand).norm() / (x - x_without).norm())
        for x_without, x, x_by_hand in zip(without, decayed, by_hand, strict=True)
        if (x - x_without).norm() > 0
    ]
    if not misses:
        return None
    if min(misses) < ROUNDING and max(misses) > 2 * TOLERANCE:
        return "mixed"
    return "coupled" if statistics.median(misses) <= TOLERANCE else "decoupled"


def trained_toy(
    build: Build, hyper: Hyper, added: float, needs_graph: bool, dtype: torch.dtype, size: float = NOISE
) -> list[Tensor]:
    """Returns the toy's weights after some steps on a loss that keeps its tensors apart.

    The gradient at step t is `size` times a random tensor, plus a multiple of the weights for a curvature,
    plus `added` times the weights at the step's start.
    """
    model = toy_model().to(dtype)
    optimizer, weights = build(model, hyper), list(model.parameters())
    set_mode(optimizer, training=True)
    step = step_with_closure(optimizer) or (lambda _: optimizer.step())
    noise = torch.Generator().manual_seed(0)
    slopes: list[Tensor] = []

    def closure() -> Tensor:
        with torch.enable_grad():
            model.zero_grad()
            loss = torch.stack(
                [(x * (CURVATURE * x / 2 + c)).sum() for x, c in zip(weights, slopes, strict=True)]
            ).sum()
            loss.backward(create_graph=needs_graph)
        return loss

    for _ in range(STEPS):
        slopes = [size * torch.randn(x.shape, generator=noise) + added * x.detach() for x in weights]
        closure()
        step(closure)
    return [x.detach() for x in weights]

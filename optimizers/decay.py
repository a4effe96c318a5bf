"""Finds out by trial steps whether an optimizer's weight decay is coupled or decoupled."""

import contextlib
import re
from typing import Any

import torch
from torch import Tensor

from optimizers.discovery import Build, Hyper, stand_ins, toy_model
from optimizers.modes import set_mode
from optimizers.stepping import step_with_closure

SWITCH = re.compile("decay|decoupl|wd|l2|adam_?w")
STEPS = 6
STRENGTH = 0.1
NOISE = 10  # a gradient of size 1 would make Adam's two kinds of decay look alike
TOLERANCE = 0.3  # of the decay's whole effect


def decay_kind(build: Build, hyper: Hyper, name: str, needs_graph: bool = False) -> str | None:
    """Returns "coupled" if the setting `name` acts as λx added to the gradient does, or else "decoupled".

    Where both act alike, as in plain SGD, that makes it coupled. If it has no effect, the result is None.
    """
    without, decayed, by_hand = (
        _trained(build, hyper | {name: own}, added, needs_graph)
        for own, added in ((0.0, 0.0), (STRENGTH, 0.0), (0.0, STRENGTH))
    )
    # Some optimizers spare vectors or embeddings, so each tensor is judged alone.
    is_coupled = [
        bool((x - x_by_hand).norm() <= TOLERANCE * (x - x_without).norm())
        for x_without, x, x_by_hand in zip(without, decayed, by_hand, strict=True)
        if (x - x_without).norm() > 0
    ]
    if not is_coupled:
        return None
    return "coupled" if 2 * sum(is_coupled) >= len(is_coupled) else "decoupled"


def describe_decay(build: Build, defaults: Hyper, roles: dict[str, str], needs_graph: bool) -> dict[str, Any]:
    """Returns the kind at the default settings, and the settings that turn it into the other.

    Those are a switch such as `decoupled_weight_decay`, or a momentum that is off by default.
    """

    def kind_with(change: Hyper) -> str | None:
        with contextlib.suppress(Exception):  # it may dislike the toy, or the switch
            return decay_kind(build, stand_ins(defaults) | change, roles["weight_decay"], needs_graph)
        return None

    usual = kind_with({})
    changes: Hyper = {key: not on for key, on in defaults.items() if type(on) is bool and SWITCH.search(key)}
    if defaults.get(roles.get("momentum", "")) == 0:
        changes[roles["momentum"]] = 0.9
    switches = [key for key in changes if usual and kind_with({key: changes[key]}) not in (usual, None)]
    return {"decay": usual, "decay_switches": switches}


def _trained(build: Build, hyper: Hyper, added: float, needs_graph: bool) -> list[Tensor]:
    """Returns the toy's weights after some steps on a loss that keeps its tensors apart.

    The gradient at step t is a random tensor, plus the weights so that there is a curvature, plus `added`
    times the weights at the step's start.
    """
    model = toy_model()
    optimizer, weights = build(model, hyper), list(model.parameters())
    set_mode(optimizer, training=True)
    step = step_with_closure(optimizer) or (lambda _: optimizer.step())
    noise = torch.Generator().manual_seed(0)
    slopes: list[Tensor] = []

    def closure() -> Tensor:
        with torch.enable_grad():
            model.zero_grad()
            loss = torch.stack([(x * (x / 2 + c)).sum() for x, c in zip(weights, slopes, strict=True)]).sum()
            loss.backward(create_graph=needs_graph)
        return loss

    for _ in range(STEPS):
        slopes = [NOISE * torch.randn(x.shape, generator=noise) + added * x.detach() for x in weights]
        closure()
        step(closure)
    return [x.detach() for x in weights]

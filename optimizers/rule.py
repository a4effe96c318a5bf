"""The functional form: an update rule, written once, that three drivers run."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, dataclass_transform

import torch
from torch import Tensor

from optimizers.errors import OptimizerError, suggestion

State = dict[str, Tensor]


@dataclass_transform(kw_only_default=True)
@dataclasses.dataclass(kw_only=True)
class Rule:
    """A subclass lists its hyperparameters as annotated fields, and defines `direction`.

    `direction(self, g, ...)` advances the state of one tensor in place and returns d; the driver then
    takes the step x ← x − lr·d. After `g` it names what it needs: keys of `init` and of `init_shared`,
    the iterate `x`, and the step count `t`, which starts at 1. It changes neither `g` nor `x`, and never
    branches on a float or a tensor: in a compiled step, float hyperparameters and `t` are tensors.

    An optional `diagnostics(self, ...)` names what it needs in the same way, but for `g`, gets each for
    all weights as one vector, and returns `{name: number}` for the history.
    """

    lr: float = 0.001
    weight_decay: float = 0.0

    direction: ClassVar[Callable[..., Tensor]]
    # Given ‖g‖² over all parameters of all groups and then the shared state, which it advances in place.
    observe: ClassVar[Callable[..., None]]
    # A promise that `direction` treats each coordinate alone, so that drivers may split or stack tensors.
    elementwise: ClassVar[bool] = False
    # A promise that `direction` reads no shape, and no tensor's value on the host. Runs then compile its step
    # unasked, record it as a CUDA graph, and step small tensors as one vector. It is not inherited.
    traceable: ClassVar[bool] = False
    # Weight decay shrinks x, as in AdamW, instead of being added to the gradient.
    decoupled: ClassVar[bool] = False
    inputs: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        # A dataclass would ignore a new default that has no annotation, such as `lr = 0.1`.
        for field in dataclasses.fields(cls):
            if field.name in vars(cls):
                cls.__annotations__.setdefault(field.name, field.type)
        dataclasses.dataclass(cls, kw_only=True)
        if hasattr(cls, "direction"):
            cls.inputs = tuple(inspect.signature(cls.direction).parameters)[2:]

    def init(self, x: Tensor) -> State:
        """The state of one parameter tensor before the first step."""
        return {}

    def init_shared(self) -> dict[str, float]:
        """Scalars common to all parameters, kept in float64. A rule that has some defines `observe`."""
        return {}


def zeros(x: Tensor, *names: str) -> State:
    return {name: torch.zeros_like(x) for name in names}


def root(v: Tensor, eps: float) -> Tensor:
    """√(v + ε), never zero: with ε = 0, a coordinate that has had no gradient stays where it is."""
    return (v + (eps + torch.finfo(v.dtype).tiny)).sqrt_()


def checked_state(rule: Rule, state: State) -> State:
    """Returns what `init` returned, if it gives `direction` all that it names."""
    owner, others = type(rule).__name__, {"x", "t", *rule.init_shared()}
    if taken := others & state.keys():
        raise OptimizerError(f"{owner}.init returns '{min(taken)}', a name that is taken; rename it")
    for name in rule.inputs:
        if name not in (known := others | state.keys()):
            raise OptimizerError(
                f"{owner}.direction takes '{name}', which init lacks; {suggestion(name, known)}"
            )
    return state


def gradient(rule: Rule, x: Tensor, g: Tensor) -> Tensor:
    """Returns the gradient that the rule consumes."""
    if rule.decoupled or _is_off(rule.weight_decay):
        return g
    if isinstance(rule.weight_decay, Tensor):
        return g + rule.weight_decay * x
    return g.add(x, alpha=rule.weight_decay)


def advance(rule: Rule, x: Tensor, g: Tensor, state: dict[str, Any]) -> None:
    """Takes one step of one tensor, in place."""
    known = {"x": x, **state}
    direction = rule.direction(gradient(rule, x, g), **{name: known[name] for name in rule.inputs})
    if rule.decoupled and not _is_off(rule.weight_decay):
        x.mul_(1 - rule.lr * rule.weight_decay)
    if isinstance(rule.lr, Tensor):
        x.sub_(direction * rule.lr)
    else:
        x.sub_(direction, alpha=rule.lr)


def _is_off(value: float | Tensor) -> bool:
    return not isinstance(value, Tensor) and value == 0

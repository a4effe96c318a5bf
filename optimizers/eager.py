"""A rule as a `torch.optim.Optimizer`."""

import dataclasses
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from optimizers.compiled import UNCOMPILED, compiled_advance, compiled_squared_norm, with_tensors
from optimizers.errors import OptimizerError
from optimizers.flat_buffers import FlatBuffer, flat_views, is_small
from optimizers.rule import Rule, State, advance, checked_state, gradient
from optimizers.stepping import promises

# On a CPU an elementwise rule runs over pieces of this many coordinates. Its several passes and its
# temporaries then stay in the cache, and main memory is read once, as in a fused kernel.
PIECE = 2**18
SHARED = "shared"

FlatBuffers = dict[tuple[Any, ...], FlatBuffer]
Pairs = list[tuple[Tensor, Tensor]]  # x and g
# Those of each optimizer's latest step. They hold no state of their own, so no copy or checkpoint needs them.
_buffers: "weakref.WeakKeyDictionary[RuleOptimizer, FlatBuffers]" = weakref.WeakKeyDictionary()


class Part(NamedTuple):
    """One call of a rule: on a parameter, or on a flat buffer of them."""

    x: Tensor
    g: Tensor
    state: State
    t: int


class RuleOptimizer(torch.optim.Optimizer):
    """Steps every parameter that has a gradient. One without keeps its value and its state."""

    in_place = complete_state_dict = True
    regroups = True  # joins small tensors in flat buffers, and on a CPU cuts large ones into pieces
    compiled = False  # sends large tensors through `torch.compile`

    def __init__(self, params: ParamsT, rule: Rule) -> None:
        self.rule = rule
        super().__init__(params, dataclasses.asdict(rule))

    def __getstate__(self) -> dict[str, Any]:
        return {
            **super().__getstate__(),
            "rule": self.rule,
            "regroups": self.regroups,
            "compiled": self.compiled,
        }

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if any(x.is_complex() for x in self.param_groups[-1]["params"]):
            raise OptimizerError("complex parameters are not supported; store them with torch.view_as_real")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            used: FlatBuffers = {}
            may_join = self._may_join()
            work = []
            for group in self.param_groups:
                rule = self.rule_of(group)
                work.append((rule, list(self._parts(rule, group, used, may_join))))
            shared = self._observe(work)
            for rule, parts in work:
                self._advance(rule, parts, shared)
            for buffer in used.values():
                buffer.scatter()
            _buffers[self] = used
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Unlike torch's, keeps the dtype of each state tensor, and shares no memory with `state_dict`."""
        super().load_state_dict(state_dict)
        saved = state_dict["state"]
        for group, saved_group in zip(self.param_groups, state_dict["param_groups"], strict=True):
            for x, index in zip(group["params"], saved_group["params"], strict=True):
                if saved.get(index):
                    fresh = self.rule_of(group).init(x.detach())
                    self.state[x].update({key: fresh[key].copy_(saved[index][key]) for key in fresh})
        if SHARED in saved:
            self._state[SHARED] = self._as_shared(saved[SHARED])

    @property
    def _state(self) -> dict[Any, Any]:
        return self.state

    @property
    def shared_state(self) -> State:
        return self._state.get(SHARED, {})

    def rule_of(self, group: dict[str, Any]) -> Rule:
        """Returns the rule with a group's hyperparameters."""
        fields = dataclasses.fields(self.rule)
        return dataclasses.replace(self.rule, **{field.name: group[field.name] for field in fields})

    def _as_shared(self, values: dict[str, Any]) -> State:
        device = self.param_groups[0]["params"][0].device
        dtype = torch.float32 if device.type == "mps" else torch.float64  # MPS has no float64
        return {key: torch.as_tensor(value).to(device, dtype, copy=True) for key, value in values.items()}

    def _observe(self, work: list[tuple[Rule, list[Part]]]) -> State:
        if not (initial := self.rule.init_shared()):
            return {}
        if SHARED not in self._state:
            wide = {key: torch.tensor(value, dtype=torch.float64) for key, value in initial.items()}
            self._state[SHARED] = self._as_shared(wide)
        shared = self._state[SHARED]
        if squares := [square for rule, parts in work for square in self._squares(rule, parts)]:
            like = next(iter(shared.values()))
            self.rule.observe(torch.stack(squares).to(like).sum(), **shared)
        return shared

    def _may_join(self) -> bool:
        """Whether small tensors may share a buffer. Of two in one memory, only one would keep its step."""
        places = [x.data_ptr() for group in self.param_groups for x in group["params"]]
        is_allowed = self.regroups and self.rule.elementwise and promises(self.rule, "traceable")
        return is_allowed and len(set(places)) == len(places)

    def _parts(self, rule: Rule, group: dict[str, Any], used: FlatBuffers, may_join: bool) -> Iterator[Part]:
        """Begins the step of a group's parameters. Its buffers are added to `used`."""
        alike: dict[tuple[Any, ...], Pairs] = {}
        for x, g in _with_gradients(group):
            state = self.state[x]
            if not state:
                state.update(checked_state(rule, rule.init(x.detach())), t=0)
            state["t"] += 1
            tensors = {key: value for key, value in state.items() if key != "t"}
            if may_join and is_small(x):
                alike.setdefault((x.device, x.dtype, state["t"], *tensors), []).append((x, g))
            else:
                yield Part(x, g, tensors, state["t"])
        for (device, dtype, t, *keys), pairs in alike.items():
            members, gradients = map(list, zip(*pairs, strict=True))
            name, states = (device, dtype, *map(id, members)), [self.state[x] for x in members]
            buffer = _buffers.get(self, {}).get(name)
            used[name] = buffer = (
                buffer if buffer and buffer.holds(states) else FlatBuffer(members, states, keys)
            )
            buffer.gather(gradients)
            yield Part(buffer.x, buffer.g, buffer.state, t)

    def _squares(self, rule: Rule, parts: list[Part]) -> Iterator[Tensor]:
        """Yields the terms of ‖g‖², with weight decay. Without it, a compiler has no passes to fuse."""
        traced = with_tensors(rule) if self.compiled and rule.weight_decay else None
        for part in parts:
            if traced and part.x.numel() > UNCOMPILED:
                yield compiled_squared_norm(traced, part.x, part.g)
            else:
                yield from (_squared_norm(gradient(rule, *piece)) for piece in self._pieces(part.x, part.g))

    def _advance(self, rule: Rule, parts: list[Part], shared: State) -> None:
        traced = with_tensors(rule) if self.compiled else None
        for part in parts:
            if traced and part.x.numel() > UNCOMPILED:
                compiled_advance(traced, *part, shared)
                continue
            whole = (part.x, part.g, *part.state.values())
            for x, g, *state in self._pieces(*whole) if rule.elementwise else [whole]:
                advance(rule, x, g, dict(zip(part.state, state, strict=True), t=part.t, **shared))

    def _pieces(self, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
        is_large = self.regroups and tensors[0].is_cpu and tensors[0].numel() > PIECE
        if is_large and (flat := flat_views(*tensors)):
            return zip(*(tensor.split(PIECE) for tensor in flat), strict=True)
        return iter([tensors])


def _with_gradients(group: dict[str, Any]) -> Pairs:
    return [(x, x.grad.to_dense()) for x in group["params"] if x.grad is not None]


def _squared_norm(g: Tensor) -> Tensor:
    flat = g.reshape(-1).to(torch.promote_types(g.dtype, torch.float32))
    return torch.dot(flat, flat)

"""The model as it was before each of the last few steps, so that a step can be probed after it was taken."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bench.probes.own_state import Scope, is_short_container, may_be_state, own_objects, own_scopes
from optimizers.torch_private import foreach_copy_

# A step is judged this many steps later. By then its norm is on the host, and a GPU has a step in its queue.
LAG = 2
SLOTS = LAG + 1
OF_EVERY_MODULE = frozenset(vars(nn.Module()))

Attributes = list[tuple[dict[str, Any] | Scope, dict[str, Any]]]  # where values are kept, and what they were


class Moments:
    """Keeps copies of the weights, the buffers and what else may be state, and the rest by reference."""

    def __init__(self, model: nn.Module, weights: Sequence[Tensor], counters: Sequence[Any] = ()) -> None:
        """`counters` are objects outside the model that its loss may read, as for the step's number."""
        self._model, self._counters = model, [*counters, *own_objects(model)]
        self._scopes = own_scopes(model)
        self._weights = list(dict.fromkeys([*weights, *model.parameters()]))  # a frozen one may be an average
        self._weight_copies: list[list[Tensor]] = [[] for _ in range(SLOTS)]
        self._buffer_copies: list[list[Tensor]] = [[] for _ in range(SLOTS)]
        self._attributes: list[Attributes] = [[] for _ in range(SLOTS)]

    def keep(self, t: int) -> None:
        """Keeps the present state as that before step t, in place of the oldest."""
        slot, attributes = t % SLOTS, self._present_attributes()
        places = [place for _, saved in attributes for place in _places_of_state(saved)]
        _copy_into(self._buffer_copies[slot], [table[name] for table, name in places])
        for (table, name), copy in zip(places, self._buffer_copies[slot], strict=True):
            table[name] = copy
        _copy_into(self._weight_copies[slot], self._weights)
        self._attributes[slot] = attributes

    @contextlib.contextmanager
    def back_at(self, t: int, taken: int) -> Iterator[None]:
        """Has the model as it was before step t during the block, now that `taken` steps are behind it."""
        weights, attributes = self._weight_copies[(taken + 1) % SLOTS], self._present_attributes()
        _copy_into(weights, self._weights)
        try:
            self._load(self._weight_copies[t % SLOTS], self._attributes[t % SLOTS])
            yield
        finally:
            self._load(weights, attributes)

    def after(self, t: int, weights: Sequence[Tensor]) -> list[Tensor]:
        """Returns these of the weights as step t left them, during `back_at(t)`."""
        copies = dict(zip(self._weights, self._weight_copies[(t + 1) % SLOTS], strict=True))
        return [copies[x] for x in weights]

    def _present_attributes(self) -> Attributes:
        of_objects = ((vars(each), vars(each).copy()) for each in (*self._model.modules(), *self._counters))
        return [*of_objects, *((scope, scope.values()) for scope in self._scopes)]

    def _load(self, weights: list[Tensor], attributes: Attributes) -> None:
        foreach_copy_([x.data for x in self._weights], weights)  # autograd must not see a change
        torch.clear_autocast_cache()
        for own, saved in attributes:
            if isinstance(own, Scope):
                own.assign(saved)
            else:
                own.clear()
                own.update(saved)


def _places_of_state(saved: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Gives `saved` its own short containers, and yields where it holds a tensor that is to be copied."""
    if saved.get("_buffers"):
        buffers = saved["_buffers"] = saved["_buffers"].copy()
        yield from ((buffers, name) for name in buffers if _is_dense(buffers[name]))
    for name in [name for name in saved if name not in OF_EVERY_MODULE]:
        if is_short_container(value := saved[name]):
            value = saved[name] = value.copy()
            if isinstance(value, dict):
                yield from ((value, key) for key in value if may_be_state(value[key]))
        elif may_be_state(value):
            yield saved, name


def _is_dense(buffer: Tensor | None) -> bool:
    return buffer is not None and buffer.layout == torch.strided


@torch.no_grad()
def _copy_into(copies: list[Tensor], tensors: Sequence[Tensor]) -> None:
    """Makes `copies` equal to `tensors`, in the memory that they have if it still fits."""
    if [(x.shape, x.dtype) for x in copies] != [(x.shape, x.dtype) for x in tensors]:
        copies[:] = map(torch.empty_like, tensors)
    if copies:
        foreach_copy_(copies, list(tensors))

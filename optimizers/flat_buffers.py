"""Small tensors stepped as one vector: on its own, each costs more in calls than in arithmetic."""

import itertools

import torch
from torch import Tensor

from optimizers.rule import State
from optimizers.torch_private import foreach_copy_

SMALL_ON_CPU, SMALL_ON_GPU = 2**14, 2**20


def is_small(x: Tensor) -> bool:
    return x.numel() <= (SMALL_ON_CPU if x.is_cpu else SMALL_ON_GPU)


def flat_views(*tensors: Tensor) -> list[Tensor] | None:
    """Returns 1-D views in the order of memory, or None unless all tensors are dense and laid out alike."""
    order = sorted(range(tensors[0].dim()), key=tensors[0].stride, reverse=True)
    views = [tensor.permute(order) for tensor in tensors]
    return [view.view(-1) for view in views] if all(view.is_contiguous() for view in views) else None


class FlatBuffer:
    """Takes over the members' states: each of their tensors becomes a view of one in `state`."""

    def __init__(self, members: list[Tensor], states: list[State], keys: list[str]) -> None:
        self._members = members
        self.x, self._xs = self._vector(members[0])
        self.g, self._gs = self._vector(members[0])
        self.state: State = {}
        self._views: dict[str, list[Tensor]] = {}
        for key in keys:
            self.state[key], self._views[key] = self._vector(states[0][key])
            for state, view in zip(states, self._views[key], strict=True):
                state[key] = view.copy_(state[key])

    def _vector(self, like: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Returns a vector, and a view of it for each member, laid out as the member is."""
        starts = [0, *itertools.accumulate(x.numel() for x in self._members)]
        vector = like.new_empty(starts.pop())
        return vector, [
            vector.as_strided(x.shape, torch.empty_like(x, device="meta").stride(), start)
            for x, start in zip(self._members, starts, strict=True)
        ]

    def holds(self, states: list[State]) -> bool:
        """False once a tensor of the members' states has been replaced, as loading a checkpoint does."""
        return all(
            state[key] is view
            for key, views in self._views.items()
            for state, view in zip(states, views, strict=True)
        )

    def gather(self, gradients: list[Tensor]) -> None:
        foreach_copy_(self._xs + self._gs, self._members + gradients)

    def scatter(self) -> None:
        foreach_copy_(self._members, self._xs)

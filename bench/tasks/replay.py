"""A task's forward and backward pass, replayed from a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bench.tasks.graphs import Graphs
from bench.tasks.task import Carry, Loss, Task


def is_replayable(task: Task) -> bool:
    """An optimizer such as K-FAC watches the layers through hooks, which a graph would not call."""
    hooks = (
        part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in task.modules()
    )
    return vars(type(task)).get("replayable", False) and not any(hooks)


class Replayer:
    """`task.training_loss`, with its gradient, which each call leaves in `gradients`."""

    def __init__(self, task: Task, graphs: Graphs, shared: torch.Generator) -> None:
        self._pass, self._graphs, self._shared = _Pass(task), graphs, shared
        self.parameters = list(task.parameters())
        self.gradients = [torch.zeros_like(x) for x in self.parameters]
        self._places = self._present_places()
        self._recordings: dict[Any, tuple[list[Any], Callable[[], Loss]]] = {}

    def _present_places(self) -> list[tuple[int, bool]]:
        return [(x.data_ptr(), x.requires_grad) for x in self.parameters]

    def is_stale(self) -> bool:
        """After `x.data = ...`, as some optimizers write their step, a graph would read the old weights."""
        return self._present_places() != self._places

    def __call__(self, batch: Any, carry: Carry, is_probe: bool = False) -> Loss:
        given = (*batch, *carry)
        form = is_probe, *(part.shape if isinstance(part, Tensor) else part for part in given)
        if form not in self._recordings:
            self._recordings[form] = self._record(batch, carry, is_probe)
        inputs, replay = self._recordings[form]
        for recorded, part in zip(inputs, given, strict=True):
            if isinstance(part, Tensor):
                recorded.copy_(part)
        loss = replay()
        return Loss(loss.objective.clone(), loss.reported.clone(), tuple(map(torch.clone, loss.carry)))

    def _record(self, batch: Any, carry: Carry, is_probe: bool) -> tuple[list[Any], Callable[[], Loss]]:
        """A probe gets buffers of its own, so that it leaves BatchNorm's statistics alone."""
        batch = batch._make(part.clone() if isinstance(part, Tensor) else part for part in batch)
        carry = tuple(map(torch.clone, carry))
        buffers = {name: buffer.clone() for name, buffer in self._pass.named_buffers() if is_probe}
        replay = self._graphs.recorded(lambda: self._differentiate(batch, carry, buffers), self._shared)
        return [*batch, *carry], replay

    @torch.enable_grad()
    def _differentiate(self, batch: Any, carry: Carry, buffers: dict[str, Tensor]) -> Loss:
        # Aliases, because autograd ties a parameter to the stream on which it was first used.
        weights = {name: x.detach().requires_grad_() for name, x in self._pass.named_parameters()}
        with torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False):
            loss = functional_call(self._pass, weights | buffers, (batch, carry, self._shared))
        with torch.autocast("cuda", enabled=False):
            torch._foreach_copy_(self.gradients, torch.autograd.grad(loss.objective, list(weights.values())))
        return loss._replace(objective=loss.objective.detach())

    def attached(self, objective: Tensor) -> Tensor:
        """The latest objective, from which autograd hands each parameter a copy of its gradient."""
        return _KnownGradient.apply(objective, self.gradients, *self.parameters)


class _Pass(nn.Module):
    """`functional_call` calls only `forward`."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, *arguments: Any) -> Loss:
        return self.task.training_loss(*arguments)


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, objective: Tensor, gradients: list[Tensor], *_parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return objective.clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.gradients, scale)

"""A task's forward and backward pass as a CUDA graph.

A fast GPU runs the hundreds of small kernels of one pass in less time than Python needs to launch them. A
graph launches them all at once. They are the same kernels with the same random numbers, so no bit changes.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bench.seeding import forked_globals
from bench.tasks.task import Carry, Loss, Task


class Replayer:
    """Stands in for `task.training_loss`. A loss must be differentiated before the next one is asked for."""

    def __init__(self, task: Task) -> None:
        self._task, self._parameters = task, list(task.parameters())
        self._pool = torch.cuda.graph_pool_handle()
        self._recordings: dict[Any, _Recording] = {}
        self._recorded_weights: Any = None
        # An optimizer such as K-FAC watches the layers through hooks, which a graph would not call.
        self._is_off = any(
            part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in task.modules()
        )

    def __call__(self, batch: Any, carry: Carry, shared: torch.Generator, is_probe: bool) -> Loss:
        """A probe leaves the task's buffers alone."""
        weights = [(x.data_ptr(), x.requires_grad) for x in self._parameters]
        self._recorded_weights = self._recorded_weights or weights
        # After `x.data = ...`, as some optimizers write their step, a graph would read the old weights.
        self._is_off |= weights != self._recorded_weights
        if self._is_off:
            return self._task.training_loss(batch, carry, shared)
        form = is_probe, *(part.shape if isinstance(part, Tensor) else part for part in (*batch, *carry))
        if form not in self._recordings:
            self._recordings[form] = _Recording(self._task, batch, carry, shared, is_probe, self._pool)
        return self._recordings[form].replay(_tensors(batch, carry))

    def close(self) -> None:
        """Left to the garbage collector, a graph could be destroyed while a later run records its own."""
        self._recordings.clear()


class _Recording:
    def __init__(
        self, task: Task, batch: Any, carry: Carry, shared: torch.Generator, is_probe: bool, pool: Any
    ) -> None:
        self._pass, self._parameters = _Pass(task), list(task.parameters())
        batch, carry = type(batch)(*map(_copy, batch)), tuple(map(_copy, carry))
        self._inputs = _tensors(batch, carry)
        self._spare_buffers = {name: buffer.clone() for name, buffer in self._pass.named_buffers()}
        with forked_globals(shared.device):  # libraries set themselves up in a first pass, outside a graph
            self._differentiate(self._spare_buffers, batch, carry, torch.Generator(shared.device))
        self._graph = torch.cuda.CUDAGraph()
        self._graph.register_generator_state(shared)
        with torch.cuda.graph(self._graph, pool, capture_error_mode="thread_local"):
            buffers = self._spare_buffers if is_probe else {}
            self._loss, self._gradients = self._differentiate(buffers, batch, carry, shared)

    def _differentiate(self, buffers: dict[str, Tensor], *arguments: Any) -> tuple[Loss, list[Tensor]]:
        # Aliases, because autograd ties a parameter to the stream on which it was first used.
        weights = {name: x.detach().requires_grad_() for name, x in self._pass.named_parameters()}
        with torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False):
            loss = functional_call(self._pass, weights | buffers, arguments)
        with torch.autocast("cuda", enabled=False):
            found = torch.autograd.grad(loss.objective, list(weights.values()))
        gradients = [
            g if g.stride() == x.stride() else torch.empty_like(x).copy_(g)
            for x, g in zip(self._parameters, found, strict=True)
        ]
        return loss._replace(objective=loss.objective.detach()), gradients

    def replay(self, inputs: list[Tensor]) -> Loss:
        for recorded, given in zip(self._inputs, inputs, strict=True):
            recorded.copy_(given)
        self._graph.replay()
        objective = _KnownGradient.apply(self._loss.objective, self._gradients, *self._parameters)
        return Loss(objective, self._loss.reported.clone(), tuple(map(_copy, self._loss.carry)))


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


def _tensors(batch: Any, carry: Carry) -> list[Tensor]:
    return [part for part in (*batch, *carry) if isinstance(part, Tensor)]


def _copy(part: Any) -> Any:
    return part.clone() if isinstance(part, Tensor) else part

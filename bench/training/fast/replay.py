"""A task's forward and backward pass, replayed from a CUDA graph."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from bench.tasks.task import Carry, Loss, Task
from bench.training.fast.graphs import Graphs
from optimizers.torch_private import foreach_copy_, foreach_mul


class Replayer:
    """Returns `task.training_loss` when it is called, and leaves its gradient in `gradients`."""

    def __init__(self, task: Task, graphs: Graphs, shared: torch.Generator) -> None:
        self._pass, self._graphs, self._shared = _Pass(task), graphs, shared
        self.parameters = list(task.parameters())
        self.gradients = [torch.zeros_like(x) for x in self.parameters]
        self._places = self._present_places()
        self._inputs: dict[Any, tuple[Any, Carry, dict[str, Tensor]]] = {}  # of each form of batch

    def _present_places(self) -> list[tuple[int, bool]]:
        return [(x.data_ptr(), x.requires_grad) for x in self.parameters]

    def is_stale(self) -> bool:
        """Whether a graph would read old weights, as after the `x.data = ...` of some optimizers' steps."""
        return self._present_places() != self._places

    def __call__(self, batch: Any, carry: Carry, is_probe: bool = False) -> Loss:
        given = (*batch, *carry)
        form = is_probe, *(part.shape if isinstance(part, Tensor) else part for part in given)
        if form not in self._inputs:
            self._inputs[form] = (
                batch._make(part.clone() if isinstance(part, Tensor) else part for part in batch),
                tuple(map(torch.clone, carry)),
                # A probe gets buffers of its own, so that it leaves BatchNorm's statistics alone.
                {name: buffer.clone() if is_probe else buffer for name, buffer in self._pass.named_buffers()},
            )
        batch, carry, buffers = self._inputs[form]
        for fixed, part in zip((*batch, *carry), given, strict=True):
            if isinstance(part, Tensor):
                fixed.copy_(part)
        loss = self._graphs.run(
            "gradient",
            lambda: self._differentiate(batch, carry, buffers),
            lambda: [*self.gradients, *buffers.values()],
            variant=form,
        )
        return Loss(loss.objective.clone(), loss.reported.clone(), tuple(map(torch.clone, loss.carry)))

    @torch.enable_grad()
    def _differentiate(self, batch: Any, carry: Carry, buffers: dict[str, Tensor]) -> Loss:
        # Aliases, because autograd ties a parameter to the stream on which it was first used.
        weights = {name: x.detach().requires_grad_() for name, x in self._pass.named_parameters()}
        device = self.gradients[0].device.type
        with torch.autocast(device, enabled=torch.is_autocast_enabled(device), cache_enabled=False):
            loss = functional_call(self._pass, weights | buffers, (batch, carry, self._shared))
        with torch.autocast(device, enabled=False):
            foreach_copy_(self.gradients, torch.autograd.grad(loss.objective, list(weights.values())))
        return loss._replace(objective=loss.objective.detach())

    def copies(self) -> list[Tensor]:
        """Returns copies of the gradients, which the next call does not overwrite."""
        return list(foreach_mul(self.gradients, 1.0))


class _Pass(nn.Module):
    """The task's loss as a `forward`, which is all that `functional_call` can call."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task = task

    def forward(self, *arguments: Any) -> Loss:
        return self.task.training_loss(*arguments)

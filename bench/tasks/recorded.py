"""The Lightning module of a run on one GPU, whose step is a few CUDA graphs."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from bench.callbacks import probing
from bench.tasks.graphs import Graphs, can_record, recorded_step
from bench.tasks.module import TaskModule
from bench.tasks.replay import Replayer, is_replayable
from bench.tasks.stepping import needs_only_gradients
from bench.tasks.task import Carry, Loss
from optimizers.eager import RuleOptimizer


class RecordedModule(TaskModule):
    """The forward and backward pass are a graph under any optimizer.

    One that is known not to keep or move a tensor gets the graph's own gradients, which stay in place. Then
    clipping, the measurements' sums and a built-in rule's step are graphs too.
    """

    _replayer: Replayer | None = None
    _graphs: Graphs | None = None
    _is_in_place = False

    def prepare_optimizer(self, optimizer: Optimizer) -> None:
        if is_replayable(self.task):
            self._graphs = graphs = Graphs()
            self._replayer = Replayer(self.task, graphs, self.shared)
            self._is_in_place = needs_only_gradients(optimizer)
            if self._is_in_place and isinstance(optimizer, RuleOptimizer) and can_record(optimizer.rule):
                optimizer.step = recorded_step(optimizer, graphs)  # type: ignore[method-assign, assignment]
        self.clip = self.repeated(self.clip)  # type: ignore[method-assign]
        super().prepare_optimizer(optimizer)

    def repeated(self, function: Callable[[], None]) -> Callable[[], None]:
        return self._graphs.recorded(function) if self._graphs and self._is_in_place else function

    def _usable_replayer(self) -> Replayer | None:
        if self._replayer and not self._is_in_place and self._replayer.is_stale():
            self._replayer = None
        return self._replayer

    def batch_loss(self, batch: Any, carry: Carry) -> Loss:
        if not (replayer := self._usable_replayer()):
            return super().batch_loss(batch, carry)
        loss = replayer(batch, carry)
        return loss if self._is_in_place else loss._replace(objective=replayer.attached(loss.objective))

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: Optimizer) -> None:
        if not self._is_in_place:
            super().optimizer_zero_grad(epoch, batch_idx, optimizer)

    def backward(self, loss: Tensor, *arguments: Any, **options: Any) -> None:
        if not (self._replayer and self._is_in_place):
            super().backward(loss, *arguments, **options)
        elif self._replayer.parameters[0].grad is None:
            for x, gradient in zip(self._replayer.parameters, self._replayer.gradients, strict=True):
                x.grad = gradient

    def drawn_gradient(self, parameters: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
        replayer = self._usable_replayer()
        if not replayer or len(parameters) != len(replayer.parameters):
            return super().drawn_gradient(parameters, rng)
        probing.seed_draw(self, rng)  # each step seeds the generators anew, so none has to be put back
        with self.trainer.precision_plugin.forward_context():
            replayer(next(self.drawn_batches(rng)), (), is_probe=True)
        return list(torch._foreach_mul(replayer.gradients, 1.0))

    def close(self) -> None:
        if self._graphs:
            self._graphs.close()

"""The gradient of one global batch: over its parts and ranks, in any precision, or from a graph.

Every batch and every random number is a function of the seed and the step, so resuming needs no loader or
generator state, and ranks and accumulation only decide who takes which rows of one global batch.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor

from bench.norms import largest_entry
from bench.probes.backends import twice_differentiable
from bench.probes.draws import LEAST_LOSS_SCALE, draw_gradient, seed_draw
from bench.probes.exact import DeclaredGradient, ExactGradient, FullPass, has_true_gradient
from bench.probes.generators import Generator, seed_all
from bench.probes.landscape import Landscape
from bench.seeding import seed_globals
from bench.tasks.task import Carry, Loss, has_weight, weight_of
from bench.training.determinism import strict_determinism
from bench.training.double_backward import backward_with_graph, release_graphs
from bench.training.fast.graphs import Graphs
from bench.training.fast.replay import Replayer
from bench.training.parts import RunParts
from datamodules.datasets import DatasetData, columns
from datamodules.streams import stream
from optimizers.stepping import gradients_of, steps_in_place
from optimizers.torch_private import foreach_div_


class Gradients:
    """Takes the gradients of training batches, which it leaves in `.grad`, and those of probes."""

    def __init__(
        self, module: LightningModule, parts: RunParts, graphs: Graphs, masks: torch.Generator
    ) -> None:
        self._module, self._graphs, self.masks = module, graphs, masks
        self._task, self._data = parts.task, parts.data
        self._optimizer, self._ranks = parts.optimizer, parts.ranks
        self._accumulate, self._is_in_place = parts.config.accumulate, steps_in_place(parts.optimizer)
        self._replayer = Replayer(parts.task, graphs, masks) if "gradient" in parts.plan.graphs else None
        self._generators = parts.generators
        self._keeps_graph, self._is_independent = parts.plan.double_backward, parts.config.independent_batches
        self.batches = 0  # more than the steps taken, where loss scaling skipped one
        self.evaluations = 0  # passes over a training batch, those for closures included
        self._carries: list[Carry] = [()] * self._accumulate  # what the last batch left, for each part
        self._next_carries = self._carries
        self._passes = 0  # over the present batch

    def compute(self) -> Tensor:
        """Leaves the present batch's gradient in `.grad`, and returns its objective and its training loss.

        All three are means over the ranks. In fp16 the gradient is still scaled.
        """
        return self._pass(1.0)

    def unscale(self) -> bool:
        """Removes fp16's loss scale from the gradient, and returns False if that overflowed."""
        if scaler := self._scaler:
            scaler.unscale_(self._optimizer)
        return not scaler or self._is_finite()

    def compute_again(self) -> Tensor:
        """Does `compute` and `unscale` for a closure. An overflow repeats the pass at a smaller scale.

        Only a batch's first pass moves the carried state and the buffers, such as BatchNorm's statistics.
        """
        buffers = {name: buffer.clone() for name, buffer in self._task.named_buffers()}
        loss, factor = self._pass(1.0), 1.0
        if scaler := self._scaler:
            while not self._is_finite() and factor * scaler.get_scale() >= LEAST_LOSS_SCALE:
                factor /= 16
                loss = self._pass(factor)
            foreach_div_(gradients_of(self._optimizer), factor * scaler.get_scale())
        for name, buffer in self._task.named_buffers():
            buffer.data.copy_(buffers[name])
        return loss

    def next_batch(self) -> None:
        """Moves on, with the state that the first pass over this batch left, and adapts the loss scale."""
        self.batches, self._carries, self._passes = self.batches + 1, self._next_carries, 0
        if self._keeps_graph:
            release_graphs(self._task)
        if scaler := self._scaler:
            scaler.update()

    def _pass(self, factor: float) -> Tensor:
        self._drop_stale_replayer()
        if not (self._replayer and self._is_in_place):  # else the graph overwrites the gradients
            self._optimizer.zero_grad()
        shares = self._shares(map(self._seeded_batch, range(self._accumulate)))
        with strict_determinism(self._task):
            losses = [self._backward(part, factor, share) for part, share in enumerate(shares)]
        if not self._passes and not self._is_independent:
            self._next_carries = [loss.carry for loss in losses]
        self._passes += 1
        self.evaluations += 1
        both = [torch.stack([loss.objective.detach().float(), loss.reported.float()]) for loss in losses]
        mean = torch.stack(both).mean(dim=0) if len(both) > 1 else both[0]
        if self._ranks.size > 1:  # buffers, and an optimizer's own random numbers, are the same on all ranks
            self._ranks.share_from_leader(list(self._task.buffers()))
            seed_globals(stream(self._data.seed, "optimizer", self.batches, self._passes), mean.device)
        return self._ranks.mean(mean)

    def _seeded_batch(self, part: int) -> Any:
        """Seeds the generators for one of this rank's parts of the batch, and returns that part."""
        rows = self.rows(part)
        rng = stream(self._data.seed, "step", self.batches, rows.start)
        seed_all(rng, self._module.device, self._generators)
        if self._is_independent:
            return self._data.draw(stream(self._data.seed, "independent batches", self.batches), rows)
        return self._data.batch(self.batches, rows)

    def _shares(self, batches: Iterable[Any]) -> list[float]:
        """Returns each part's `weight` over the mean on all ranks. It reads `batches` only if it must."""
        if has_weight(self._task) and self._ranks.size * self._accumulate > 1:
            weights = [weight_of(self._task, batch) for batch in batches]
            if mean := float(np.mean(self._ranks.gather(weights))):
                return [weight / mean for weight in weights]
        return [1.0] * self._accumulate

    def _loss(self, batch: Any, carry: Carry, share: float) -> Loss:
        """Returns a part's loss, scaled so that the plain mean over the parts is the whole batch's."""
        loss = self._task.training_loss(batch, carry, self.masks)
        if not share:  # a mean over nothing is NaN, but the ranks still wait for a backward pass
            zero = next(x for x in self._task.parameters() if x.requires_grad).flatten()[:0].sum()
            return Loss(zero, zero.detach(), loss.carry)
        return loss if share == 1 else Loss(loss.objective * share, loss.reported * share, loss.carry)

    def _backward(self, part: int, factor: float, share: float) -> Loss:
        """Adds the gradient of one of this rank's parts of the batch to `.grad`."""
        module, seed = self._module, self._data.seed
        self.masks.manual_seed(int(stream(seed, "weight masks", self.batches).integers(2**63)))
        with module.trainer.precision_plugin.forward_context():
            batch, carry = self._seeded_batch(part), self._carries[part]
            if self._replayer:
                return self._replay(self._replayer, batch, carry)
            with twice_differentiable(self._task) if self._keeps_graph else contextlib.nullcontext():
                loss = self._loss(batch, carry, share)
        if self._keeps_graph:
            backward_with_graph(module, loss.objective / self._accumulate)
            return loss
        strategy: Any = module.trainer.strategy
        waits = self._ranks.size > 1 and part < self._accumulate - 1  # ranks average after the last part
        with strategy.block_backward_sync() if waits else contextlib.nullcontext():
            module.manual_backward(loss.objective / (self._accumulate / factor))
        return loss

    def _replay(self, replayer: Replayer, batch: Any, carry: Carry) -> Loss:
        """Replays the pass. Only an optimizer that steps in place gets the graph's own gradients."""
        loss = replayer(batch, carry)
        if not self._is_in_place or replayer.parameters[0].grad is None:
            gradients = replayer.gradients if self._is_in_place else replayer.copies()
            for x, gradient in zip(replayer.parameters, gradients, strict=True):
                x.grad = gradient if x.requires_grad else None
        return loss

    def _drop_stale_replayer(self) -> None:
        if self._replayer and not self._is_in_place and self._replayer.is_stale():
            self._replayer = None
            self._graphs.abandon("gradient", "the optimizer gave the weights new memory")

    def draw(self, weights: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
        """Returns the gradient of an independent batch, for a probe. It leaves no trace in the run."""
        with strict_determinism(self._task):
            return self._draw(weights, rng)

    def landscape(self, weights: list[Tensor]) -> Landscape:
        """Returns the loss around the present weights, on the batches that `draw` takes."""
        return Landscape(
            self._module,
            weights,
            self._drawn_losses,
            lambda: self._generators,
            self._data.seed,
            self.exact(weights),
            context=lambda: strict_determinism(self._task),
        )

    def _drawn_losses(self, _: LightningModule, rng: np.random.Generator) -> Iterator[Tensor]:
        batches, mask_seed = self._drawn_batches(rng)
        parts = list(batches) if has_weight(self._task) else batches  # weighed before any is used
        for share, batch in zip(self._shares(parts), parts, strict=True):
            self.masks.manual_seed(mask_seed)
            yield self._loss(batch, (), share).objective / self._accumulate

    def _draw(self, weights: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
        self._drop_stale_replayer()
        replayer = self._replayer
        if not replayer or len(weights) != len(replayer.parameters):
            return draw_gradient(self._module, weights, self._drawn_losses, rng, self._generators)
        seed_draw(self._module, rng, self._generators)  # each step seeds them anew, so none is put back
        batches, mask_seed = self._drawn_batches(rng)
        self.masks.manual_seed(mask_seed)
        with self._module.trainer.precision_plugin.forward_context():
            replayer(next(batches), (), is_probe=True)
        return replayer.copies()

    def exact(self, weights: list[Tensor]) -> ExactGradient | None:
        """Returns the way to ∇f itself, if the task or its data may have one."""
        task, data = self._task, self._data

        def own() -> list[Generator]:
            return [*self._generators, self.masks]

        if has_true_gradient(task):
            return DeclaredGradient(task, weights, own)
        # With `weight`, f is a mean of batches' ratios, which is not the ratio over all examples.
        if not isinstance(data, DatasetData) or has_weight(task):
            return None
        return FullPass(
            self._module,
            weights,
            own,
            lambda rows: task.training_loss(data.examples("train", rows), (), self.masks).objective,
            examples=data.training_size,
            batch_size=self.rows(0).stop - self.rows(0).start,
            is_in_memory=bool(columns(data.datasets["train"])),
        )

    def _drawn_batches(self, rng: np.random.Generator) -> tuple[Iterator[Any], int]:
        """Returns this rank's parts of an independent batch, and the seed of `masks` for each of them."""
        data_seed, mask_seed = rng.integers(2**63, size=2).tolist()
        rows = map(self.rows, range(self._accumulate))
        return (self._data.draw(np.random.default_rng(data_seed), own) for own in rows), mask_seed

    def rows(self, part: int) -> slice:
        """Returns the rows of the global batch that make one of this rank's parts."""
        size = self._data.batch_size // (self._ranks.size * self._accumulate)
        start = (self._ranks.rank * self._accumulate + part) * size
        return slice(start, start + size)

    @property
    def _scaler(self) -> torch.amp.GradScaler | None:
        return getattr(self._module.trainer.precision_plugin, "scaler", None)

    def _is_finite(self) -> bool:
        return bool(largest_entry([g.to_dense() for g in gradients_of(self._optimizer)]).isfinite())

    def state_dict(self) -> dict[str, Any]:
        """Gathers the carried state from all ranks, by global row, so that any number can resume."""
        own = [tuple(tensor.cpu() for tensor in carry) for carry in self._carries]
        in_order = [carry for carries in self._ranks.gather(own) for carry in carries]
        return {
            "scaler": self._module.trainer.precision_plugin.state_dict(),
            "carry": [torch.cat(rows) for rows in zip(*in_order, strict=True)],
            "batches": self.batches,
            "evaluations": self.evaluations,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._module.trainer.precision_plugin.load_state_dict(state["scaler"])
        self.batches, self.evaluations = state["batches"], state["evaluations"]
        self._carries = [
            tuple(tensor[self.rows(part)].to(self._module.device, copy=True) for tensor in state["carry"])
            for part in range(self._accumulate)
        ]

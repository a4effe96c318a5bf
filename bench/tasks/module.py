"""The Lightning module that trains a task.

Every batch and every random number is a function of the seed and the step, so resuming needs no loader or
generator state, and ranks and accumulation only decide who takes which rows of one global batch.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from bench.callbacks import probing
from bench.errors import InputError
from bench.measures.norms import clip_factor, squared_norm
from bench.runs.optimizer_state import OptimizerState
from bench.runs.ranks import Ranks
from bench.schedules import Scheduled, lr_factor
from bench.seeding import seed_globals
from bench.tasks.stepping import gradient_first, gradients_of
from bench.tasks.task import Carry, Loss, Task
from datamodules.stepped import SteppedData
from datamodules.streams import stream
from optimizers.modes import set_mode


class TaskModule(LightningModule):
    def __init__(
        self,
        task: Task,
        data: SteppedData[Any],
        config: dict[str, Any],
        make_optimizer: Callable[[Task], Optimizer],
        ranks: Ranks,
    ) -> None:
        super().__init__()
        self.task, self.data, self.config, self.ranks = task, data, config, ranks
        self._make_optimizer = make_optimizer
        self.total: int = config["steps"] or config["epochs"] * data.steps_per_epoch
        self.dimension = sum(x.numel() for x in task.parameters() if x.requires_grad)
        self.parts: int = config["accumulate"]
        self.taken = 0  # optimizer steps
        self.batches = 0  # more than `taken` where loss scaling skipped a step
        self.step_loss = torch.zeros(2)  # the latest batch's objective and training loss, over all ranks
        self._carries: list[Carry] = [()] * self.parts
        self._evaluated: dict[int, tuple[Tensor, Carry]] = {}  # each part of the present batch, at x_t

    def rows(self, part: int) -> slice:
        size = self.data.batch_size // (self.ranks.size * self.parts)
        start = (self.ranks.rank * self.parts + part) * size
        return slice(start, start + size)

    def train_dataloader(self) -> range:
        """The number of each part of each batch. The run ends by its count of steps, not with its data."""
        return range(self.batches * self.parts, 2**62)

    def configure_optimizers(self) -> Optimizer:
        """Lightning calls this once the module is on its device."""
        self.shared = torch.Generator(self.device)
        # The latest ‖g‖² before clipping, and whether it was clipped.
        self.clipping = torch.zeros(2, dtype=torch.float64, device=self.device)
        self.optimizer = self._make_optimizer(self.task)
        self._optimizer_state = OptimizerState(self.optimizer, self.task)
        self._scheduled = Scheduled(self.optimizer, self.lr_factor, self.total)
        self.prepare_optimizer(self.optimizer)
        return self.optimizer

    def prepare_optimizer(self, optimizer: Optimizer) -> None:
        gradient_first(optimizer, after_step=self._count_step)
        set_mode(optimizer, training=True)

    def repeated(self, function: Callable[[], None]) -> Callable[[], None]:
        """A faster `function`, if there is one, given that it does the same to the gradients at each step."""
        return function

    def close(self) -> None:
        """Called when the run has ended, however it did."""

    def lr_factor(self, taken: int) -> float:
        return lr_factor(self.config["schedule"], taken, self.total, self.dimension)

    def _count_step(self) -> None:
        self.taken += 1

    def on_train_batch_start(self, batch: int, batch_idx: int) -> None:
        self._scheduled.set(self.taken)

    def training_step(self, number: int) -> Tensor:
        index, part = divmod(number, self.parts)
        if part in self._evaluated and self.parts > 1:
            raise InputError("This optimizer evaluates the loss more than once a step. Use accumulate=1.")
        rows = self.rows(part)
        seed_globals(stream(self.data.seed, "step", index, rows.start), self.device)
        self.shared.manual_seed(int(stream(self.data.seed, "weight masks", index).integers(2**63)))
        loss = self.batch_loss(self.data.batch(index, rows), self._carries[part])
        self._latest = torch.stack([loss.objective.detach().float(), loss.reported.float()])
        self._evaluated.setdefault(part, (self._latest, loss.carry))
        return loss.objective

    def batch_loss(self, batch: Any, carry: Carry) -> Loss:
        return self.task.training_loss(batch, carry, self.shared)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None
    ) -> None:
        losses = []

        def closure() -> Tensor:
            """Every rank's optimizer gets the whole batch's loss, or a line search would part them."""
            optimizer_closure()
            earlier = [self._evaluated[part][0] for part in range(self.parts - 1)]
            own = torch.stack([*earlier, self._latest]).mean(dim=0) if earlier else self._latest
            losses.append(self.ranks.mean(own))
            if self.ranks.size > 1:  # an optimizer's own random numbers must be the same on all ranks
                seed_globals(stream(self.data.seed, "optimizer", self.batches, len(losses)), self.device)
            return losses[-1][0]

        optimizer.step(closure=closure)
        self.step_loss = losses[0]
        self._carries = [self._evaluated.pop(part)[1] for part in range(self.parts)]
        self.batches += 1

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if gradient_clip_val:
            self.clip()

    def clip(self) -> None:
        if gradients := gradients_of(self.optimizer):
            squared = squared_norm([g.to_dense() for g in gradients])
            factor = clip_factor(squared, self.config["clip"]).to(gradients[0].dtype)
            torch._foreach_mul_(gradients, factor)
            torch.stack([squared, (factor < 1).double()], out=self.clipping)
        else:
            self.clipping.zero_()

    def drawn_batches(self, rng: np.random.Generator) -> Iterator[Any]:
        """This rank's parts of an independent batch."""
        data_seed, shared_seed = rng.integers(2**63, size=2).tolist()
        for part in range(self.parts):
            self.shared.manual_seed(shared_seed)
            yield self.data.draw(np.random.default_rng(data_seed), self.rows(part))

    def drawn_gradient(self, parameters: list[Tensor], rng: np.random.Generator) -> list[Tensor]:
        def drawn_losses(_: LightningModule, rng: np.random.Generator) -> Iterator[Tensor]:
            for batch in self.drawn_batches(rng):
                yield self.task.training_loss(batch, (), self.shared).objective / self.parts

        return probing.draw(self, parameters, drawn_losses, rng)

    def has_diverged(self) -> bool:
        """Whether a weight or a gradient is not finite. Under loss scaling, a gradient may well not be."""
        trained = [x for x in self.task.parameters() if x.requires_grad]
        gradients = [x.grad for x in trained if x.grad is not None and self.config["precision"] != "fp16"]
        return not all(tensor.to_dense().isfinite().all() for tensor in trained + gradients)

    def progress_state(self) -> dict[str, Any]:
        """All ranks call this. The carried state is stored by global row, so any number can resume."""
        own = [tuple(tensor.cpu() for tensor in carry) for carry in self._carries]
        in_order = [carry for carries in self.ranks.gather(own) for carry in carries]
        scaler = self.trainer.precision_plugin.state_dict()
        return {
            "task": self.task.state_dict(),
            "optimizer": self._optimizer_state.save(),
            "scaler": scaler,
            "carry": [torch.cat(rows) for rows in zip(*in_order, strict=True)],
            "taken": self.taken,
            "batches": self.batches,
        }

    def load_progress_state(self, state: dict[str, Any]) -> None:
        self.task.load_state_dict(state["task"])
        self._optimizer_state.load(state["optimizer"])
        self.trainer.precision_plugin.load_state_dict(state["scaler"])
        self.taken, self.batches = state["taken"], state["batches"]
        self._carries = [
            tuple(tensor[self.rows(part)].to(self.device, copy=True) for tensor in state["carry"])
            for part in range(self.parts)
        ]

"""The training step: gradient, clip, measure, update."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Self

import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim import Optimizer

from bench.errors import InputError
from bench.measures.measurement import Step, Subject
from bench.measures.measurements import Measurements, present_gradients, stepped_weights
from bench.norms import clip_factor, largest_entry, squared_norm
from bench.probes.budget import Budget
from bench.probes.draws import trainable
from bench.probes.prober import Prober
from bench.schedules import Scheduled
from bench.seeding import default_generator
from bench.training.checkpoint import restore, state_of_ranks, state_of_this_rank
from bench.training.clock import Clock
from bench.training.fast.graphs import Graphs, RecordedUpdate
from bench.training.gradient import Gradients
from bench.training.optimizer_failure import optimizer_failure
from bench.training.parts import RunParts
from optimizers.closures import closure_of
from optimizers.modes import set_mode
from optimizers.state import RunState
from optimizers.stepping import explaining_missing_graph, gradients_of, step_with_closure, steps_in_place
from optimizers.torch_private import foreach_mul_


class TrainingModule(LightningModule):
    """Trains any task with any optimizer. `StepLoop` does what happens between two of its steps."""

    def __init__(self, parts: RunParts, clock: Clock) -> None:
        super().__init__()
        self.automatic_optimization = False
        super().to(parts.device)
        self.parts, self.task, self.optimizer, self.clock = parts, parts.task, parts.optimizer, clock
        self.steps_taken = 0  # optimizer steps
        self.loss = torch.zeros(2)  # the latest batch's objective and training loss

        masks = torch.Generator(parts.device)  # draws masks on weights, alike on all ranks
        self.graphs = Graphs(parts.plan, clock, [default_generator(parts.device), masks])
        self.gradients = Gradients(self, parts, self.graphs, masks)
        self.measurements = Measurements(parts.measurement_kinds, self._subject())
        # What `clip` found. They stay in place, for the graphs.
        self._unclipped_sq_norm = torch.zeros((), dtype=torch.float64, device=parts.device)
        self._unclipped_peak = torch.zeros_like(self._unclipped_sq_norm)
        self._was_clipped = torch.zeros((), dtype=torch.bool, device=parts.device)

        self._state = RunState(self.optimizer, self.task, data=parts.datasets, hooks=parts.hooks)
        self._schedule = Scheduled(self.optimizer, parts.lr_factor, parts.steps)
        self._step_with_closure = (
            None if steps_in_place(self.optimizer) else step_with_closure(self.optimizer)
        )
        self._recorded_update = (
            RecordedUpdate(self.optimizer, self.graphs) if "update" in parts.plan.graphs else None
        )
        set_mode(self.optimizer, training=True)

    def training_step(self, _number: int) -> None:
        """Takes step t, from x_t to x_{t+1}."""
        t = self.steps_taken + 1
        self._schedule.set(self.steps_taken)
        with self.clock.timed("diagnostics", wait=False):
            self.measurements.before_step(t)

        self.loss = self.gradients.compute()
        if self.gradients.unscale():  # a step whose gradient overflowed in fp16 is skipped
            self.clip()
            self.measure(t)
            with explaining_missing_graph(InputError):
                self.update()
            self.steps_taken = t
        self.gradients.next_batch()

    def clip(self) -> None:
        """Scales the gradient down to the norm `clip`, if the run has one and it is longer."""
        if self.parts.config.clip:
            found = self._unclipped_sq_norm, self._unclipped_peak, self._was_clipped
            self.graphs.run("clip", self._clip, changed=lambda: [*gradients_of(self.optimizer), *found])

    def measure(self, t: int) -> None:
        """Shows the measurements the gradient that the optimizer is about to get."""
        if self.measurements.all:
            with self.clock.timed("diagnostics", wait=False), torch.no_grad():
                self.graphs.run("measure", self._observe, changed=self.measurements.tensors)
                self.measurements.after_step(t)

    def update(self) -> None:
        """Has the optimizer step. One that takes a closure can ask for the gradient at other points."""
        with self.parts.hooks.noting():
            if self._step_with_closure:
                objective, _ = self.loss
                self._step_with_closure(closure_of(self.optimizer, objective, self._evaluate_again))
            else:
                (self._recorded_update or self.optimizer).step()

    def failure_of_optimizer(self, error: Exception) -> str | None:
        """Returns the cause if the optimizer's own code raised `error`, in its step, a hook or a mode."""
        entries: list[Any] = [self.update, self.optimizer.zero_grad, set_mode, *self.parts.hooks.functions]
        return optimizer_failure(error, self.steps_taken + 1, entries, exits=[self._evaluate_again])

    @torch.no_grad()  # as with torch's own clipping, a gradient's graph stays that of the unclipped one
    def _clip(self) -> None:
        if gradients := gradients_of(self.optimizer):
            dense = [g.to_dense() for g in gradients]
            squared = squared_norm(dense)
            self._unclipped_peak.copy_(largest_entry(dense))
            factor = clip_factor(squared, self.parts.config.clip or math.inf).to(gradients[0].dtype)
            foreach_mul_(gradients, factor)
            self._unclipped_sq_norm.copy_(squared)
            torch.lt(factor, 1, out=self._was_clipped)
        else:
            self._unclipped_sq_norm.zero_()
            self._unclipped_peak.zero_()
            self._was_clipped.zero_()

    def _observe(self) -> None:
        gradients = present_gradients(self.measurements.subject)
        if self.parts.config.clip:
            sq_norm, peak = self._unclipped_sq_norm.clone(), self._unclipped_peak.clone()
            step = Step(gradients, sq_norm, self._was_clipped.clone(), unclipped_peak=peak)
        else:
            step = Step(gradients, squared_norm(gradients), None)
        self.measurements.observe(step)

    def _evaluate_again(self) -> Tensor:
        objective, _ = self.gradients.compute_again()
        self.clip()
        return objective

    def _subject(self) -> Subject:
        config, weights = self.parts.config, stepped_weights(self, self.optimizer)
        if config.probes.strata == 0:
            return Subject(weights, config.clip)
        stepped = list(weights.values())
        prober = Prober(
            self,
            stepped,
            Budget(self.parts.steps, config.probes.strata, config.probes.draws, config.probes.error),
            self.gradients.landscape(stepped),
            draw=lambda rng: self.gradients.draw(trainable(stepped), rng),
            probing=self.probing,
        )
        return Subject(
            weights, config.clip, prober=prober, steps=self.parts.steps, lower_bound=self.task.lower_bound
        )

    @contextlib.contextmanager
    def probing(self) -> Iterator[None]:
        """Counts the block's time as diagnostics, and keeps its passes from leaving a trace."""
        with self.clock.timed("diagnostics"), self.parts.probing():
            yield

    def progress_state(self) -> dict[str, Any]:
        """Returns what a checkpoint needs of it. All ranks call this, after the probes have caught up."""
        state = {
            "task": self.task.state_dict(),
            "optimizer": state_of_ranks(self._state, self.parts.ranks),
            "taken": self.steps_taken,
        }
        return state | self.gradients.state_dict() | {"measurements": self.measurements.state_dict()}

    def load_progress_state(self, state: dict[str, Any]) -> None:
        self.steps_taken = state["taken"]
        self.task.load_state_dict(state["task"], strict=False)  # a buffer that training made is not yet there
        restore(self._state, state_of_this_rank(state["optimizer"], self.parts.ranks))
        self.task.load_state_dict(state["task"])
        self.gradients.load_state_dict(state)
        self.measurements.load_state_dict(state["measurements"])

    def configure_optimizers(self) -> Optimizer:
        return self.optimizer

    def train_dataloader(self) -> range:
        """Returns endless numbers: a step makes its own batch, and the run ends by its count of steps."""
        return range(2**62)

    def to(self, *_arguments: Any, **_options: Any) -> Self:
        """Stays where it is. Moving an LSTM to its own GPU would give the optimizer's weights new memory."""
        return self

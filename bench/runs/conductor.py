"""What happens between two steps of a neural run: recording, validating, checkpointing, stopping."""

import math
from typing import Any

from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch._dynamo.utils import calculate_time_spent

from bench.callbacks import GradientNorm, GrowthRate, probing
from bench.callbacks.iterates import OutputIterate
from bench.errors import InputError
from bench.runs.history import Curves
from bench.runs.session import Outcome, Session
from bench.schedules import is_spaced
from bench.tasks.evaluation import at_evaluation_point, evaluate
from bench.tasks.module import TaskModule

GPU_READ_STEPS = 64  # reading a loss makes the host wait for the GPU


class _RunsGradientNorm(GradientNorm):
    """Has the module draw its gradients, and takes the norm that the module has found for clipping."""

    state_key = "GradientNorm"

    def __init__(self, module: TaskModule, seed: int) -> None:
        self._module = module
        super().__init__(**module.config["probes"], steps=module.total, seed=seed)

    def drawer(self, trainer: Trainer) -> probing.Drawer:
        return self._module.drawn_gradient

    def on_before_optimizer_step(self, *_: Any) -> None:
        pass

    def before_clipping(self, gradients: list[Tensor]) -> Tensor:
        return self._module.clipping if self._module.config["clip"] else super().before_clipping(gradients)


class Conductor(Callback):
    """The last of `callbacks`, so that the others have seen a step before it is recorded."""

    outcome: Outcome

    def __init__(self, module: TaskModule, session: Session) -> None:
        self.module, self.session = module, session
        self.growth = GrowthRate() if module.config["growth"] else None
        probes = module.config["probes"]["strata"] != 0
        self.norms = _RunsGradientNorm(module, session.run.seed) if probes else None
        self.observers = [observer for observer in (self.growth, self.norms) if observer]
        self.iterate = OutputIterate(module, session.run.configuration.objective, self.norms)
        self.curves = Curves(module, self.growth, self.norms)
        self._stateful: list[Callback] = [*self.observers, self.iterate]
        self.callbacks = [*self._stateful, self]

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.module.data.to(pl_module.device)
        for observer in self.observers:
            observer.add_gradients = self.module.repeated(observer.add_gradients)  # type: ignore[method-assign]
        if state := self.session.resume():
            self.module.load_progress_state(state["module"])
            self.curves.state = state["curves"]
            for callback in self._stateful:
                callback.load_state_dict(state[callback.state_key])
        self._batches, self._taken = self.module.batches, self.module.taken
        self._compiling = calculate_time_spent()["total_wall_time"]

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.session.advance(self.module.taken, self.module.total)
        self.session.start_clock()
        if self.module.taken == self.module.total:  # a kept checkpoint, of which only the scoring is left
            self.outcome, trainer.should_stop = Outcome("finished"), True

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        if self.module.batches == self._batches:  # the batch has more parts to come
            return
        has_stepped = self.module.taken > self._taken
        self._batches, self._taken = self.module.batches, self.module.taken
        if outcome := self._between_steps(has_stepped):
            self.outcome, trainer.should_stop = outcome, True
            if self.norms:
                self.norms.paused = outcome.status != "finished"

    def _between_steps(self, has_stepped: bool) -> Outcome | None:
        module, session, curves = self.module, self.session, self.curves
        step = module.taken
        validates = has_stepped and is_spaced(step, module.total, module.config["evaluations"])
        self._claim_time()
        curves.note_batch()
        reads = module.device.type == "cpu" or curves.unread >= GPU_READ_STEPS or curves.has_means(step)
        if (reads or validates) and (cause := curves.read_losses()):
            return Outcome("diverged", details={"cause": cause})
        row = (curves.row() if has_stepped else {}) | (self._validate() if validates else {})
        if row:
            session.history.append({"step": step} | row)
        session.advance(step, module.total)
        for name in ("val_loss", self.iterate.objective.name):
            if not math.isfinite(row.get(name, 0)):
                cause = f"the validation {name.removeprefix('val_')} was {row[name]} at step {step}"
                return Outcome("diverged", details={"cause": cause})
        if step == module.total:
            return Outcome("finished")
        if not session.should_save():
            return None
        if curves.unread and (cause := curves.read_losses()):
            return Outcome("diverged", details={"cause": cause})
        self._save()
        return Outcome("interrupted") if session.signal else None

    def _claim_time(self) -> None:
        for observer in self.observers:
            self.session.claim("diagnostics", observer.seconds)
            observer.seconds = 0.0
        before, self._compiling = self._compiling, calculate_time_spent()["total_wall_time"]
        self.session.claim("compilation", self._compiling - before)

    def _validate(self) -> dict[str, float]:
        with self.session.timed("evaluation"), at_evaluation_point(self.module):
            scores = evaluate(self.module, "val")
            if missing := {"val_loss", self.iterate.objective.name} - scores.keys():
                raise InputError(f"The task's scores() must return '{missing.pop().removeprefix('val_')}'.")
            self.iterate.offer(scores)
        self.session.training_seconds_at.append((self.module.taken, self.session.timing["training"]))
        return scores

    def _state(self) -> dict[str, Any]:
        states = {callback.state_key: callback.state_dict() for callback in self._stateful}
        return states | {"module": self.module.progress_state(), "curves": self.curves.state}

    def _save(self) -> None:
        self.session.save(self._state())

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._claim_time()
        if self.outcome.status != "finished":
            return
        if self.session.run.placement.checkpoint.keep:
            self._save()
        with self.session.timed("evaluation"):
            step = self.iterate.load()
            scores = (self.iterate.kept.get("scores") or evaluate(self.module, "val")) | evaluate(
                self.module, "test"
            )
        metrics = {"train_loss": self.curves.state["final_loss"]} | scores
        with self.session.timed("diagnostics"):
            for observer in self.observers:
                metrics |= observer.metrics
            layers = self.growth.layers if self.growth else {}
        if self.module.config["precision"] == "fp16":
            metrics["skipped_steps"] = self.module.batches - self.module.taken
        named = {name.removeprefix("task.").removeprefix("model."): layer for name, layer in layers.items()}
        self.outcome = Outcome("finished", metrics, {"iterate_step": step, "layers": named})

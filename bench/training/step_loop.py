"""What happens between two steps of a neural run: recording, validating, checkpointing, stopping."""

import math
from typing import Any

from lightning import Callback, LightningModule, Trainer

from bench.errors import InputError
from bench.measures.measurements import as_floats
from bench.probes.moments import LAG
from bench.results.diagnostics import diagnostic_names
from bench.schedules import is_spaced
from bench.snapshots import restoring
from bench.training.evaluation import at_evaluation_point, evaluate
from bench.training.losses import LossLog
from bench.training.module import TrainingModule
from bench.training.neural_diagnostics import NeuralDiagnostics
from bench.training.optimizer_memory import state_bytes
from bench.training.scored_weights import ScoredWeights
from bench.training.session import Outcome, Session
from bench.training.task_checks import split_warnings
from optimizers.compiled import compiler_has_failed
from optimizers.role_scales import unscaled_lr
from optimizers.torch_private import seconds_spent_compiling

CURVE_POINTS = 200
GPU_READ_STEPS = 64  # reading a loss makes the host wait for the GPU


class StepLoop(Callback):
    outcome: Outcome

    def __init__(self, module: TrainingModule, session: Session) -> None:
        self.module, self.parts, self.session, self.clock = module, module.parts, session, session.clock
        self.objective = session.prepared.declared[session.run.configuration.objective]
        self.scored = ScoredWeights(module, self.objective)
        self.losses = LossLog(self.parts.steps, self.parts.data.steps_per_epoch)
        self.diagnostics = NeuralDiagnostics(self.parts, session.prepared.declared)
        self._rows: dict[int, dict[str, float]] = {}  # of the last steps, to which a probe may yet add

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if state := self.session.resume():
            self.module.load_progress_state(state["module"])
            self.losses.state, self.scored.kept = state["losses"], state["scored"]
            self.diagnostics.checker.names = diagnostic_names(self.session.history) or None
        self._compiling = seconds_spent_compiling()
        self.session.advance(self.module.steps_taken, self.parts.steps)
        self.clock.start()
        if self.module.steps_taken == self.parts.steps:  # a kept checkpoint: only the scoring is left
            self.outcome, trainer.should_stop = Outcome("finished"), True

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._taken_before = self.module.steps_taken
        self.scored.before_step()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        before, self._compiling = self._compiling, seconds_spent_compiling()
        self.clock.claim("compilation", self._compiling - before)
        self.parts.plan.compiled &= not compiler_has_failed()
        outcome = self._record() or self._save_or_stop()
        self._release_rows(self.module.steps_taken - (0 if outcome else LAG))
        if outcome:
            self.outcome, trainer.should_stop = outcome, True

    def _record(self) -> Outcome | None:
        """Adds the step to the history, validating it if that is due. Returns an outcome if it diverged."""
        t, steps = self.module.steps_taken, self.parts.steps
        has_stepped = t > self._taken_before
        is_curve_point = has_stepped and is_spaced(t, steps, CURVE_POINTS)
        validates = has_stepped and is_spaced(t, steps, self.parts.config.evaluations)
        diagnoses = bool(self.diagnostics) and (is_curve_point or (has_stepped and t == 1))
        self.losses.unread.append((t, self.module.loss))
        can_wait = self.parts.device.type == "cuda" and len(self.losses.unread) < GPU_READ_STEPS
        if (is_curve_point or validates or diagnoses or not can_wait) and (cause := self.losses.read()):
            return Outcome("diverged", details={"cause": cause})

        row = self._curve_point() if is_curve_point else {}
        if has_stepped:
            row |= as_floats(self.module.measurements.history(t, is_curve_point, is_last=t == steps))
        if diagnoses:  # reading the losses has just waited for the GPU
            with self.clock.timed("diagnostics", wait=False):
                row |= self.diagnostics.history(t)
        if validates:
            row |= self._validate()
        if row:
            self._rows[t] = row
        self.session.advance(t, steps)
        for name in ("val_loss", self.objective.name):
            if not math.isfinite(row.get(name, 0)):
                cause = f"the validation {name.removeprefix('val_')} was {row[name]} at step {t}"
                return Outcome("diverged", details={"cause": cause})
        return None

    def _release_rows(self, until: int) -> None:
        """Moves the rows up to this step into the history, with what their probes found."""
        probed = self.module.measurements.probed
        for t in sorted(step for step in {*self._rows, *probed} if step <= until):
            if row := self._rows.pop(t, {}) | as_floats(probed.pop(t, {})):
                self.session.history.append({"step": t} | row)

    def _curve_point(self) -> dict[str, float]:
        lr = unscaled_lr(self.parts.optimizer)
        return {"train_loss": self.losses.next_point()} | ({} if lr is None else {"lr": lr})

    def _validate(self) -> dict[str, float]:
        with self.clock.timed("evaluation"), self.parts.evaluating(), at_evaluation_point(self.module):
            scores = evaluate(self.parts, "val")
            if missing := {"val_loss", self.objective.name} - scores.keys():
                raise InputError(f"The task's scores() must return '{missing.pop().removeprefix('val_')}'.")
            self.scored.offer(scores)
        t = self.module.steps_taken
        self.session.training_seconds_at.append((t, self.clock.seconds["training"]))
        self.session.gradient_evaluations_at.append((t, self.module.gradients.evaluations))
        return scores

    def _save_or_stop(self) -> Outcome | None:
        """Saves a checkpoint if one is due. Returns an outcome at the end, a pause or a signal."""
        if self.module.steps_taken == self.parts.steps:
            self.module.measurements.catch_up()
            return Outcome("finished")
        pauses = self.session.should_pause(len(self.session.training_seconds_at))
        if not self.session.should_save() and not pauses:
            return None
        if cause := self.losses.read():
            return Outcome("diverged", details={"cause": cause})
        self._save()
        return Outcome("paused") if pauses else Outcome("interrupted") if self.session.signal else None

    def _save(self) -> None:
        self.module.measurements.catch_up()
        self._release_rows(self.module.steps_taken)
        state = {
            "module": self.module.progress_state(),
            "losses": self.losses.state,
            "scored": self.scored.kept,
        }
        self.session.save(state)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Scores a finished run, and collects its measurements."""
        if self.outcome.status != "finished":
            return
        measurements, t = self.module.measurements, self.module.steps_taken
        with self.module.probing():
            measurements.finish()
            if measurements.having("at_scored_iterate"):
                with restoring(self.module):
                    self.scored.load()
                    measurements.at_scored_iterate()
            measured, details = as_floats(measurements.results(t)), measurements.details(t)
        details["optimizer_memory"] = state_bytes(self.parts.optimizer, self.parts.task)
        details["dimension"] = self.parts.dimension
        if self.session.run.placement.checkpoint.keep:
            self._save()
        with self.clock.timed("evaluation"), self.parts.evaluating():
            details["iterate_step"] = self.scored.load()
            scores = self.scored.kept.get("scores") or evaluate(self.parts, "val")
            warnings: list[str] = []
            scores = scores | evaluate(self.parts, "test", warnings)
            warnings += [] if self.session.prepared.warnings else split_warnings(self.parts)
            if warnings:
                details["warnings"] = warnings + details.get("warnings", [])
        metrics = {"train_loss": self.losses.state["final_loss"]} | scores | measured
        if self.parts.config.precision == "fp16":
            metrics["skipped_steps"] = self.module.gradients.batches - t
        layers = details.get("layers", {})
        details["layers"] = {
            name.removeprefix("task.").removeprefix("model."): layers[name] for name in layers
        }
        self.outcome = Outcome("finished", metrics, details)

"""Feeds measurements from someone else's `Trainer`.

They see each step's gradient whole, unscaled and averaged over ranks, and only if the step is taken.
"""

import functools
import math
import types
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.optim import Optimizer

from bench.callbacks.loader_losses import LoaderLosses
from bench.config.settings import DEFAULT_DRAWS
from bench.errors import RunWarning
from bench.lightning_private import progress_counters
from bench.measures.measurement import Measurement, Step, Subject
from bench.measures.measurements import Measurements, as_floats, present_gradients, stepped_weights
from bench.norms import largest_entry, squared_norm
from bench.probes.budget import Budget
from bench.probes.draws import Losses, draw_gradient, trainable
from bench.probes.exact import DeclaredGradient, ExactGradient, FullPass, has_true_gradient
from bench.probes.generators import Generator, own_generators
from bench.probes.landscape import Landscape
from bench.probes.prober import Prober
from bench.results.migrations import upgrade_callback_state
from optimizers.torch_private import unscales_gradients_itself


class MeasurementCallback(Callback):
    """Runs the measurements `kinds`. It wraps `step`, since Lightning has no hook after clipping.

    Args:
        strata: the budget, in pairs of probes; 0 for no probes, and None for the default number.
        draws: independent minibatches at each probe.
        steps: T, by default the `Trainer`'s own estimate.
        seed: of the probes' random streams, by default torch's initial seed.
        losses: how to draw a minibatch and take its loss, as `bench.probes.draws.Losses` describes. By
            default the module's `training_step` gets batches from its `DataLoader`.
        error: the relative standard error that is wanted. `strata` then sets the most that it may cost.
    """

    takes_norms = True  # False saves two norms a step, if no measurement reads `sq_norm` or `was_clipped`

    def __init__(
        self,
        *kinds: type[Measurement],
        strata: int | None = 0,
        draws: int = DEFAULT_DRAWS,
        steps: int | None = None,
        seed: int | None = None,
        losses: Losses | None = None,
        error: float | None = None,
    ) -> None:
        if draws < 2:
            raise ValueError(f"draws={draws}, but an unbiased estimate needs at least 2.")
        if error is not None and (strata == 0 or not 0 < error < 1):
            raise ValueError(
                f"error={error} must lie between 0 and 1, as 0.05 does, and needs strata above 0."
            )
        self.kinds, self._error = kinds, error
        self._strata, self._draws, self._total, self._seed, self._losses = strata, draws, steps, seed, losses
        self.steps = 0  # optimizer steps really taken
        self.history: dict[int, dict[str, float]] = {}  # what was measured at single steps, by step
        self.measurements: Measurements | None = None
        self._restored: dict[str, Any] | None = None  # from a checkpoint, until training starts
        self._wrapped: Optimizer | None = None
        self._unclipped: Tensor | None = None  # the latest ‖g‖² before clipping
        self._unclipped_peak: Tensor | None = None  # and its largest entry
        self._before_clipping: list[Tensor] | None = None  # that g, if a measurement needs it
        self._is_fitting = True

    @property
    def metrics(self) -> dict[str, float]:
        if self._restored:
            return self._restored.get("metrics", {})
        return as_floats(self.measurements.results(self.steps)) if self.measurements and self.steps else {}

    @property
    def details(self) -> dict[str, Any]:
        if self._restored:
            return self._restored.get("details", {})
        return self.measurements.details(self.steps) if self.measurements and self.steps else {}

    @property
    def state_key(self) -> str:
        is_generic = type(self) is MeasurementCallback
        return ",".join(kind.__name__ for kind in self.kinds) if is_generic else super().state_key

    def state_dict(self) -> dict[str, Any]:
        if self._restored or not self.measurements:
            return self._restored or {}
        prober = self.measurements.subject.prober
        schedule = prober and asdict(prober.survey.budget) | {"seed": prober.survey.seed}
        state = {"steps": self.steps, "schedule": schedule, "measurements": self.measurements.state_dict()}
        return state | {"metrics": self.metrics, "details": self.details, "history": self.history}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._is_fitting:  # `test(ckpt_path="best")` must not take the measurements back to that epoch
            self._restored = upgrade_callback_state(state_dict, self._draws)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._is_fitting = stage == "fit"
        if self._is_fitting and trainer.global_step == 0:  # a checkpoint's state is loaded after this
            self.steps, self.history, self.measurements, self._restored = 0, {}, None, None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if len(trainer.optimizers) != 1:
            raise ValueError(f"{type(self).__name__} measures one optimizer, not {len(trainer.optimizers)}.")
        optimizer, earlier = trainer.optimizers[0], self.state_dict()
        weights = stepped_weights(pl_module, optimizer)
        prober = self._prober(trainer, weights, earlier.get("schedule")) if self._strata != 0 else None
        subject = Subject(
            weights,
            trainer.gradient_clip_val,
            prober=prober,
            steps=prober.survey.budget.steps if prober else 0,
            lower_bound=getattr(pl_module, "lower_bound", None),
        )
        self.measurements = Measurements(self.kinds, subject)
        if earlier:
            self.steps, self.history, self._restored = earlier["steps"], earlier.get("history", {}), None
            self.measurements.load_state_dict(earlier["measurements"])
        self._groups, self._begun = len(optimizer.param_groups), 0
        if self._wrapped is not optimizer:
            self._wrapped = optimizer
            optimizer.step = self._observing(optimizer, optimizer.step)  # type: ignore[method-assign]

    def _prober(self, trainer: Trainer, weights: dict[str, Tensor], earlier: dict[str, Any] | None) -> Prober:
        if earlier:
            seed, budget = earlier["seed"], Budget(**{key: earlier[key] for key in earlier if key != "seed"})
        elif 0 < (total := self._total or trainer.estimated_stepping_batches) < math.inf:
            seed = trainer.strategy.broadcast(torch.initial_seed()) if self._seed is None else self._seed
            budget = Budget(int(total), self._strata, self._draws, self._error)
        else:
            raise ValueError(f"{type(self).__name__} needs the run's length. Set max_steps, or pass steps=.")
        module, stepped = trainer.lightning_module, list(weights.values())
        losses = self._losses or LoaderLosses(trainer)

        def generators() -> list[Generator]:
            return own_generators(module, self._losses, trainer.train_dataloader)

        def draw(rng: np.random.Generator) -> list[Tensor]:
            return draw_gradient(module, trainable(stepped), losses, rng, generators())

        exact: ExactGradient | None = None
        if has_true_gradient(module):
            exact = DeclaredGradient(module, stepped, generators)
        elif isinstance(losses, LoaderLosses):
            sizes = len(losses.examples), losses.batch_size
            exact = FullPass(module, stepped, generators, losses.loss_of, *sizes, bool(losses.columns))
        landscape = Landscape(module, stepped, losses, generators, seed, exact)
        return Prober(module, stepped, budget, landscape, draw, progress_counters(trainer))

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        """Has the step begin after the module's own hook, which comes later and may set up its loss."""
        name = "on_train_batch_start"
        own, hook = vars(pl_module).get(name), getattr(pl_module, name)

        def once(*arguments: Any) -> Any:
            setattr(pl_module, name, own) if own else delattr(pl_module, name)
            response = hook(*arguments)
            self._begin_step()
            return response

        setattr(pl_module, name, once)

    def _begin_step(self) -> None:
        """Tells the measurements of the next step once, however many batches it accumulates."""
        if self.measurements and self._begun != self.steps + 1:
            self._begun = self.steps + 1
            self.measurements.before_step(self._begun)
            self._take_rows()

    def _take_rows(self) -> None:
        assert self.measurements
        for t, values in self.measurements.probed.items():
            self.history[t] = self.history.get(t, {}) | as_floats(values)
        self.measurements.probed.clear()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self.measurements and self.state_key in checkpoint.get("callbacks", {}):
            with torch.inference_mode(False):
                self.measurements.catch_up()
            self._take_rows()
            checkpoint["callbacks"][self.state_key] = self.state_dict()

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not pl_module.automatic_optimization:  # the module may clip before it calls the optimizer
            self._note_unclipped(trainer, is_scaled=True)

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        if pl_module.automatic_optimization:
            self._note_unclipped(trainer, is_scaled=unscales_gradients_itself(optimizer))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self.measurements
        self.measurements.finish()
        self.measurements.at_scored_iterate()
        self._take_rows()
        for line in self.details.get("warnings", []) if self._strata != 0 and trainer.is_global_zero else []:
            warnings.warn(line, RunWarning, stacklevel=1)
        for logger in trainer.loggers:
            logger.log_metrics(self.metrics, step=trainer.global_step)

    @torch.no_grad()
    def _note_unclipped(self, trainer: Trainer, is_scaled: bool) -> None:
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        gradients = self._gradients(scaler.get_scale() if scaler and is_scaled else None)
        self._unclipped_peak = largest_entry(gradients)
        if self.takes_norms:
            self._unclipped = squared_norm(gradients)
            if any(kind.needs_unclipped for kind in self.kinds):  # a `Trainer` may clip by value
                self._before_clipping = [gradient.clone() for gradient in gradients]

    def _gradients(self, scale: Tensor | float | None) -> list[Tensor]:
        assert self.measurements
        found = present_gradients(self.measurements.subject)
        return found if scale is None else [gradient / scale for gradient in found]

    def _observing(self, optimizer: Optimizer, step: Callable[..., Any]) -> Callable[..., Any]:
        """Returns `step`, made to call `_observe` once the gradient at x_t is there."""

        @functools.wraps(getattr(step, "__func__", step))
        def observed_step(_: Optimizer, closure: Callable[[], Any] | None = None, **options: Any) -> Any:
            if closure is None:  # the loss scaler has run it, and found that the step can be taken
                self._observe(optimizer)
                return step(**options)
            seen = False

            def observed_closure() -> Any:
                nonlocal seen
                loss = closure()
                if not seen:  # later evaluations, as in a line search, are at other points than x_t
                    seen = True
                    self._observe(optimizer)
                return loss

            return step(closure=observed_closure, **options)

        return types.MethodType(observed_step, optimizer)  # a scheduler that joins later wraps only a method

    @torch.no_grad()
    def _observe(self, optimizer: Optimizer) -> None:
        if len(optimizer.param_groups) != self._groups:
            raise ValueError(
                f"{type(self).__name__} cannot measure weights that join the optimizer during a run. "
                "Give it all of them from the start, and freeze some with requires_grad=False."
            )
        # A fused optimizer is handed the scaled gradient, and skips an overflow by itself.
        if self.measurements and not getattr(optimizer, "found_inf", False):
            gradients = self._gradients(getattr(optimizer, "grad_scale", None))
            consumed = squared_norm(gradients) if self.takes_norms else torch.tensor(math.nan)
            unclipped = consumed if self._unclipped is None else self._unclipped
            self._begin_step()  # under manual optimization, a batch may take several steps
            self.steps += 1
            step = Step(gradients, unclipped, consumed < unclipped)._replace(
                unclipped_peak=self._unclipped_peak, unclipped=self._before_clipping
            )
            self._before_clipping = None
            self.measurements.observe(step)
            self.measurements.after_step(self.steps)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_wrapped": None, "measurements": None, "_restored": self.state_dict()}

"""Sees each step's gradient: whole, unscaled, averaged over ranks, and only if the step is taken."""

import contextlib
import functools
import time
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.optim import Optimizer


class StepObserver(Callback):
    """Lightning has no hook between clipping and the update, so this wraps the optimizer's `step`."""

    def __init__(self) -> None:
        self._watched: Optimizer | None = None
        self._is_fitting = True
        self.parameters: dict[str, nn.Parameter] = {}
        self.reset()

    def reset(self) -> None:
        self.steps = 0  # optimizer steps really taken
        self.seconds = 0.0  # spent in this callback

    @property
    def metrics(self) -> dict[str, float]:
        raise NotImplementedError

    def accumulate(self, gradients: list[Tensor]) -> None:
        """Called once a step, after clipping and before the update, with a tensor for each parameter.

        It only changes tensors in place, the same way at every step, so that it can be a CUDA graph.
        """
        raise NotImplementedError

    def note_step(self) -> None:
        """Called after `accumulate`, for what depends on `steps`."""
        raise NotImplementedError

    def add_gradients(self) -> None:
        self.accumulate(self.gradients(getattr(self._watched, "grad_scale", None)))

    def restore(self, state: dict[str, Any]) -> None:
        """Takes back what `state_dict` gave."""
        raise NotImplementedError

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._is_fitting:  # `test(ckpt_path="best")` must not take the measurements back to that epoch
            self.restore(state_dict)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._is_fitting = stage == "fit"
        if self._is_fitting and trainer.global_step == 0:  # a checkpoint's state is loaded after this
            self.reset()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if len(trainer.optimizers) != 1:
            raise ValueError(f"{type(self).__name__} measures one optimizer, not {len(trainer.optimizers)}.")
        optimizer = trainer.optimizers[0]
        stepped = {x for group in optimizer.param_groups for x in group["params"]}
        self.parameters = {name: x for name, x in pl_module.named_parameters() if x in stepped and x.numel()}
        self._groups = len(optimizer.param_groups)
        if self._watched is not optimizer:
            self._watched = optimizer
            optimizer.step = self._observing(optimizer, optimizer.step)  # type: ignore[method-assign]

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for logger in trainer.loggers:
            logger.log_metrics(self.metrics, step=trainer.global_step)

    def gradients(self, scale: Tensor | float | None = None) -> list[Tensor]:
        """A missing gradient is zero."""
        found = [
            torch.zeros_like(x) if x.grad is None else x.grad.to_dense() for x in self.parameters.values()
        ]
        return found if scale is None else [gradient / scale for gradient in found]

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds += time.perf_counter() - start

    def _observing(self, optimizer: Optimizer, step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(getattr(step, "__func__", step))
        def observed_step(_: Optimizer, closure: Callable[[], Any] | None = None, **options: Any) -> Any:
            if closure is None:  # the loss scaler has run it, and found that the step can be taken
                self._see(optimizer)
                return step(**options)
            seen = False

            def observed_closure() -> Any:
                nonlocal seen
                loss = closure()
                if not seen:  # later evaluations, as in a line search, are at other points than x_t
                    seen = True
                    self._see(optimizer)
                return loss

            return step(closure=observed_closure, **options)

        return types.MethodType(observed_step, optimizer)  # a scheduler that joins later wraps only a method

    @torch.no_grad()
    def _see(self, optimizer: Optimizer) -> None:
        if len(optimizer.param_groups) != self._groups:
            raise ValueError(
                f"{type(self).__name__} cannot measure weights that join the optimizer during a run. "
                "Give it all of them from the start, and freeze some with requires_grad=False."
            )
        # A fused optimizer is handed the scaled gradient, and skips an overflow by itself.
        if not getattr(optimizer, "found_inf", False):
            with self.timed():
                self.steps += 1
                self.add_gradients()
                self.note_step()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_watched": None}

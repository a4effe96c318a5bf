"""Every private API of Lightning that the suite uses. On a version that lacks one, using it fails by name."""

import functools
from typing import Any

import lightning
from lightning import LightningModule, Trainer

from optimizers.errors import require_private

_require = functools.partial(require_private, f"Lightning {lightning.__version__}")


def switch_off_signal_handling(trainer: Trainer) -> None:
    """Leaves signals to the session, which answers them between two steps.

    Lightning answers SIGTERM in the middle of a step, with a collective, and saves nothing. It also
    broadcasts a flag, and waits for it, before every batch.
    """
    for hook in (
        "_signal_connector.register_signal_handlers",
        "fit_loop.epoch_loop._broadcast_sigterm_tensor",
    ):
        owner, _, name = hook.rpartition(".")
        _require(trainer, hook)  # setting a hook that was renamed would do nothing, in silence
        setattr(_require(trainer, owner), name, lambda: None)


def before_batch_transfer(module: LightningModule, batch: Any) -> Any:
    """Calls `on_before_batch_transfer` of the module or of its data module, whichever Lightning would."""
    return _require(module, "_on_before_batch_transfer")(batch)


def progress_counters(trainer: Trainer) -> list[Any]:
    """Returns the objects behind `global_step` and `current_epoch`."""
    paths = (
        "epoch_loop.automatic_optimization.optim_progress.optimizer.step.total",
        "epoch_loop.manual_optimization.optim_step_progress.total",
        "epoch_progress.current",
    )
    return [_require(trainer, f"fit_loop.{path}") for path in paths]

"""Notices what in a task would make its numbers depend on how the run is carried out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.errors import InputError
from bench.metrics import USUAL_SCORES
from bench.probes.draws import trainable, untouched
from bench.probes.generators import Generator, TaskVariables, seed_all
from bench.tasks.task import Task, weight_of
from bench.tasks.whole_split import holds_metrics
from bench.training.collectives import Ranks
from bench.training.parts import RunParts
from datamodules.datasets import DatasetData
from datamodules.stepped import SteppedData
from datamodules.streams import stream
from optimizers.torch_private import BatchNorm

ROWS, PIECES = 32, 8
# Far above what rounding does in float32 or TF32. An untrained model has nearly the same loss on every token,
# so that only its gradient tells.
RELATIVE_GAPS, ABSOLUTE_GAP = {"loss": 1e-3, "gradient": 5e-2}, 1e-5
MEANS_OF_MEANS = "are means of means, and not over all examples."


def check_splitting(
    task: Task, data: SteppedData[Any], own: Sequence[Generator], ranks: Ranks, accumulate: int
) -> list[str]:
    """Returns a warning if the parts of a batch do not add up to it. Refuses a run that would split it."""
    parts = ranks.size * accumulate
    rows = min(ROWS, max(4, data.batch_size // parts))  # a backward pass over more may not fit in memory
    found = _split_fault(task, data, own, "loss", ROWS) or _split_fault(task, data, own, "gradient", rows)
    faults = [fault for fault in ranks.gather(found) if fault]
    if faults and parts > 1:
        raise InputError(f"Accumulation and several devices would change the gradient. {faults[0]}")
    return [f"The scores {MEANS_OF_MEANS} {fault}" for fault in faults]


def split_warnings(parts: RunParts) -> list[str]:
    """Returns warnings if the parts of a batch do not add up to it at the trained weights."""
    task, data, own = parts.task, parts.data, parts.generators
    if fault := _split_fault(task, data, own, "loss", ROWS):
        gradients = " and gradients" * (parts.ranks.size * parts.config.accumulate > 1)
        return [f"The scores{gradients} {MEANS_OF_MEANS} {fault}"]
    if holds_metrics(task):  # its scores need not be means
        return []
    scores = [name for name in task.declared_scores() if name.startswith("val_") and name not in USUAL_SCORES]
    return [fault for name in scores if (fault := _split_fault(task, data, own, name, ROWS))]


def _split_fault(
    task: Task, data: SteppedData[Any], own: Sequence[Generator], of: str, most: int
) -> str | None:
    """Says how some examples differ from the mean over their parts, if they do.

    `of` is "loss", "gradient", or a score such as "val_f1".
    """
    is_coupled = task.batch_norm or any(
        isinstance(layer, BatchNorm) and not layer.track_running_stats for layer in task.modules()
    )
    if is_coupled or not isinstance(data, DatasetData):
        return None
    eps = max((torch.finfo(x.dtype).eps for x in task.parameters() if x.is_floating_point()), default=0)
    variables = TaskVariables(seeded := list(own), task, data.datasets)

    def mean(split: str, pieces: list[np.ndarray], seed: int) -> Tensor:
        with (
            variables.guarded(undoes_all=True),
            untouched(task, own),
            torch.set_grad_enabled(of == "gradient"),
        ):
            seed_all(stream(seed, "split check"), data.device, seeded)
            return _weighted_mean(task.eval(), [data.examples(split, rows) for rows in pieces], of)

    for split in ("train", "val"):
        if (size := len(data.datasets[split])) < 2:  # type: ignore[arg-type]
            continue
        rows = stream(0, "split check").choice(size, min(size, most), replace=False)
        try:
            whole = mean(split, [rows], 0)
            again = mean(split, [rows], 1), mean(split, [rows, rows], 2)  # the loss may make a generator
            if any((each - whole).norm() > 1e-5 * whole.norm() for each in again):
                continue  # the loss is random even in evaluation mode
            gap = (mean(split, np.array_split(rows, max(2, min(PIECES, len(rows) // 2))), 0) - whole).norm()
        except InputError:
            raise
        except Exception:  # a loss need not take batches of these sizes, in evaluation mode
            continue
        allowed = max(RELATIVE_GAPS.get(of, RELATIVE_GAPS["loss"]), 8 * eps) * whole.norm() + ABSOLUTE_GAP
        if whole.isfinite().all() and not gap <= allowed:
            if of not in RELATIVE_GAPS:
                return (
                    f"{type(task).__name__}'s score '{of.removeprefix('val_')}' is averaged over batches, "
                    "but is no mean over examples, so this is not its value on the whole split. Hold a "
                    "torchmetrics object in the task, update it in scores, and return it."
                )
            return (
                f"{type(task).__name__}.loss depends on how a batch is split: over the parts of {len(rows)} "
                f"examples, the mean {of} is off by {gap / whole.norm():.1%}. Return a mean, and define "
                "weight(self, batch) as what it is a mean over, such as the real tokens. "
                "If the loss couples a batch's examples, declare batch_norm = True."
            )
    return None


def _weighted_mean(task: Task, batches: list[Any], of: str) -> Tensor:
    weights = [weight_of(task, batch) for batch in batches]
    total = sum(w * _of_a_batch(task, batch, of) for w, batch in zip(weights, batches, strict=True) if w)
    return torch.as_tensor(total / sum(weights))


def _of_a_batch(task: Task, batch: Any, of: str) -> Tensor:
    if of not in RELATIVE_GAPS:
        return torch.as_tensor(task.scores(batch)[of.removeprefix("val_")]).double()
    loss = task.loss(batch).double()
    if of == "loss":
        return loss
    gradients = torch.autograd.grad(loss, trainable(task.parameters()), materialize_grads=True)
    return torch.cat([gradient.to_dense().flatten().float() for gradient in gradients])

"""Scores on validation and test data: every example once, in fp32, whatever the ranks."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import torch

from bench.errors import InputError
from bench.probes.generators import seed_all
from bench.snapshots import restoring
from bench.tasks.task import Carry, has_batch_norm, in_evaluation_mode
from bench.training.module import TrainingModule
from bench.training.parts import RunParts
from datamodules.stepped import Split
from datamodules.streams import stream
from optimizers.modes import evaluating, has_modes

REFRESH_BATCHES = 50


@torch.no_grad()
def evaluate(parts: RunParts, split: Split) -> dict[str, float]:
    """Returns the task's scores on a split, as `val_loss` and so on. All ranks call this."""
    task, ranks = parts.task, parts.ranks
    ranks.share_from_leader(list(task.buffers()))
    seed_all(stream(0, "evaluation"), parts.device, parts.generators)
    sums: dict[str, torch.Tensor] = {}
    carry: Carry = ()
    with in_evaluation_mode(task):
        for batch in parts.data.evaluation(split, ranks.rank, ranks.size):
            more, carry = task.score_sums(batch, carry)
            sums |= {name: sums.get(name, 0) + value for name, value in more.items()}
    totals: Counter[str] = Counter()
    for share in ranks.gather({name: value.item() for name, value in sums.items()}):
        totals.update(share)
    if not (count := totals.pop("count")):
        raise InputError(f"The task's weight() is 0 on all of the {split} data. Give it something to score.")
    scores = task.final_scores({name: total / count for name, total in totals.items()})
    return {f"{split}_{name}": value for name, value in scores.items()}


@contextlib.contextmanager
def at_evaluation_point(module: TrainingModule) -> Iterator[None]:
    """Moves a schedule-free method's weights to its averaged point, and afterwards back, bit for bit."""
    if not has_modes(module.optimizer):
        yield
        return
    with restoring(module), evaluating(module.optimizer):
        refresh_batch_norm(module)
        yield


@torch.no_grad()
def refresh_batch_norm(module: TrainingModule) -> None:
    """Estimates BatchNorm's statistics anew, for weights other than those that were trained."""
    if not has_batch_norm(module.task):
        return
    norms = [part for part in module.task.modules() if part.training and hasattr(part, "reset_running_stats")]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.reset_running_stats()  # type: ignore[operator]
        norm.momentum = None  # type: ignore[assignment]  # a plain mean
    for index in range(min(REFRESH_BATCHES, module.parts.steps)):
        rng = stream(module.parts.data.seed, "batch norm", index)
        seed_all(rng, module.device, module.parts.generators)
        batch = module.parts.data.draw(rng, module.gradients.rows(0))
        module.task.training_loss(batch, (), module.gradients.masks.manual_seed(index))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum

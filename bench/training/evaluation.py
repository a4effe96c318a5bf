"""Scores on validation and test data: every example once, in fp32, whatever the ranks."""

import contextlib
from collections import Counter
from collections.abc import Iterator

import torch

from bench.errors import InputError
from bench.probes.draws import untouched
from bench.probes.generators import seed_all
from bench.snapshots import restoring
from bench.tasks.task import Carry, has_batch_norm, in_evaluation_mode
from bench.tasks.whole_split import WholeSplit, holds_metrics
from bench.training.module import TrainingModule
from bench.training.parts import RunParts
from datamodules.stepped import Split
from datamodules.streams import stream
from optimizers.modes import evaluating, has_modes

REFRESH_BATCHES = 50


@torch.no_grad()
def evaluate(parts: RunParts, split: Split, warnings: list[str] | None = None) -> dict[str, float]:
    """Returns the task's scores on a split, as `val_loss` and so on, and adds to `warnings`.

    All ranks call this. They share the examples out, unless the task holds `torchmetrics` objects: not all
    of those merge rightly from unequal or empty shares. Each rank then takes all, and the leader's count.
    """
    task, ranks = parts.task, parts.ranks
    ranks.share_from_leader(list(task.buffers()))
    is_shared_out = not holds_metrics(task)
    declared = {name.removeprefix("val_") for name in task.declared_scores() if name.startswith("val_")}

    def means_of_a_pass() -> dict[str, float]:
        seed_all(stream(0, "evaluation"), parts.device, parts.generators)
        sums: dict[str, torch.Tensor] = {}
        carry: Carry = ()
        for batch in parts.data.evaluation(split, *((ranks.rank, ranks.size) if is_shared_out else (0, 1))):
            more, carry = task.score_sums(batch, carry)
            sums |= {name: sums.get(name, 0) + value for name, value in whole.without_metrics(more).items()}
        own = {name: value.item() for name, value in sums.items()}
        return _means(ranks.gather(own) if is_shared_out else [own], split)

    with (
        contextlib.nullcontext() if is_shared_out else untouched(task),
        in_evaluation_mode(task),
        contextlib.closing(WholeSplit(task, declared)) as whole,
    ):
        means = whole.scores(means_of_a_pass)
    if warnings is not None:
        warnings += whole.warnings
    scores = task.final_scores(means if is_shared_out else ranks.gather(means)[0])
    return {f"{split}_{name}": value for name, value in scores.items()}


def _means(shares: list[dict[str, float]], split: Split) -> dict[str, float]:
    totals: Counter[str] = Counter()
    for share in shares:
        totals.update(share)
    if not (count := totals.pop("count")):
        raise InputError(f"The task's weight() is 0 on all of the {split} data. Give it something to score.")
    return {name: total / count for name, total in totals.items()}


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

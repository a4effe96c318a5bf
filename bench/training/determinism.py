"""Makes a GPU's attention repeat bit for bit, which a run's usual setting of torch does not."""

import contextlib
from collections.abc import Iterator

import torch

from bench.tasks.task import Task
from optimizers.stepping import promises


@contextlib.contextmanager
def strict_determinism(task: Task) -> Iterator[None]:
    """Has torch insist on deterministic kernels during the block, if the task promises that it has them.

    Elsewhere torch only warns of an operation that has none, so that anyone's code runs. But in that mode
    attention keeps its faster backward pass, whose sums come in any order.
    """
    is_needed = promises(task, "repeatable") and torch.is_deterministic_algorithms_warn_only_enabled()
    if not (is_needed and torch.are_deterministic_algorithms_enabled()):
        yield
        return
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(True, warn_only=True)

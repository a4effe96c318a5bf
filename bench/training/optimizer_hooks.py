"""The hooks through which an optimizer such as K-FAC watches the model. They see training batches only."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn
from torch.utils.hooks import RemovableHandle

from optimizers.torch_private import hook_tables


class OptimizerHooks:
    """Tells the optimizer's hooks from the task's own by their numbers, which torch counts up."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._numbers: set[int] = set()
        self._first: int | None = None  # the number of the first hook of a block that is being noted

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """Takes each hook that is added to the model during the block for the optimizer's."""
        self._first = RemovableHandle.next_id
        try:
            yield
            self._note()
        finally:
            self._first = None

    def _note(self) -> None:
        if (first := self._first) is not None and RemovableHandle.next_id > first:
            present = {number for table in hook_tables(self._model) for number in table}
            self._numbers = {number for number in present if number >= first or number in self._numbers}

    @property
    def functions(self) -> list[Callable[..., Any]]:
        tables = hook_tables(self._model)
        return [hook for table in tables for number, hook in table.items() if number in self._numbers]

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Takes the optimizer's hooks off the model during the block."""
        self._note()
        saved = [(table, dict(table)) for table in hook_tables(self._model)] if self._numbers else []
        for table, hooks in saved:
            for number in self._numbers & hooks.keys():
                del table[number]
        try:
            yield
        finally:
            for table, hooks in saved:
                table.clear()
                table.update(hooks)

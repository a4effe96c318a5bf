"""The user's own quantities: calls each `diagnostics`, checks what it returns, and undoes what it changed."""

import contextlib
import numbers
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.errors import InputError, RunWarning
from bench.plugins.tracebacks import explain
from bench.results.diagnostics import is_reserved
from bench.seeding import forked_globals
from optimizers.errors import OptimizerError
from optimizers.variables import MOST_ITEMS, Snapshot

Sources = Mapping[str, Callable[[], dict[Any, Any]]]  # by whose they are: "task" or "optimizer"


@dataclass
class Reading:
    """What the diagnostics of one seed, on one rank, gave at one step."""

    values: dict[str, float] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)  # in what they returned
    exceptions: list[str] = field(default_factory=list)


def read(sources: Sources, declared: Container[str]) -> Reading:
    """Calls the sources, and brings their valid values to the host together."""
    reading, values = Reading(), dict[str, Any]()
    for owner, source in sources.items():
        try:
            found = source()
        except (OptimizerError, InputError) as error:
            reading.faults.append(str(error))
        except Exception as error:  # as on weights that are about to diverge, which must remain a result
            reading.exceptions.append(f"The {owner}'s diagnostics raised {explain(error)}")
        else:
            for name, value in found.items():
                if fault := _fault(name, value, declared, values):
                    reading.faults.append(f"The {owner}'s diagnostic {name!r} {fault}.")
                else:
                    values[name] = value
    on_gpu = {name: x for name, x in values.items() if isinstance(x, Tensor) and not x.is_cpu}
    if on_gpu:
        stacked = torch.stack([x.detach().double().reshape(()) for x in on_gpu.values()])
        values |= zip(on_gpu, stacked.tolist(), strict=True)
    reading.values = {name: float(x.item() if hasattr(x, "item") else x) for name, x in values.items()}
    return reading


def _fault(name: Any, value: Any, declared: Container[str], of_the_task: Container[str]) -> str | None:
    if not (isinstance(name, str) and name.strip() and name.isprintable()):
        return "needs a name that is one line of text"
    if is_reserved(name, declared):
        return "has a name that adabench uses itself. Rename it"
    if name in of_the_task:
        return "has the name of one of the task's. Rename one of the two"
    if not is_number(value):
        shape = f" of shape {list(value.shape)}" if hasattr(value, "shape") else ""
        return f"is a {type(value).__name__}{shape}. Return one real number, or a tensor of one"
    return None


def is_number(value: Any) -> bool:
    if isinstance(value, Tensor):
        return value.numel() == 1 and not value.is_complex()
    if isinstance(value, np.ndarray | np.generic):
        return value.size == 1 and value.dtype.kind in "biuf"
    return isinstance(value, numbers.Real)


class Checker:
    """Refuses faulty diagnostics at the first step. Later a run is worth more, and a fault is a warning."""

    def __init__(self, warns: bool = True) -> None:
        self.names: list[str] | None = None  # that the diagnostics have had so far
        self._warns, self._said = warns, set[str]()

    def check(self, t: int, reading: Reading) -> None:
        if reading.faults and t == 1:
            raise InputError(reading.faults[0])
        for line in reading.faults + reading.exceptions:
            self._warn(
                line.partition(" raised ")[0], f"At step {t}: {line} The run goes on without that value."
            )
        if reading.faults or reading.exceptions:
            return
        self.names = list(reading.values) if self.names is None else self.names
        if changed := sorted(reading.values.keys() ^ set(self.names)):
            self._warn(
                "keys",
                f"The keys of diagnostics() changed at step {t}, in {', '.join(map(repr, changed))}. "
                "Return the same keys at every step. The run goes on, and keeps every value that it gets.",
            )

    def _warn(self, topic: str, line: str) -> None:
        if self._warns and topic not in self._said:
            self._said.add(topic)
            warnings.warn(line, RunWarning, stacklevel=1)


class _Snapshot(Snapshot):
    most_items = MOST_ITEMS  # an optimizer's state has two for each weight


@contextlib.contextmanager
def leaving_no_trace(
    roots: dict[str, Any], weights: Iterable[Tensor], device: torch.device
) -> Iterator[None]:
    """Puts back the weights, the random generators and all that `roots` hold, after the block."""
    variables, copies = _Snapshot(roots), [(x, x.detach().clone()) for x in weights]
    try:
        with forked_globals(device):
            yield
    finally:
        variables.restore()
        for x, copy in copies:
            x.data.copy_(copy)

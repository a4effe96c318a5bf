"""The diagnostics of a problem and its optimizer, for each seed of a chunk."""

import contextlib
import functools
import inspect
import math
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.errors import InputError
from bench.lab.chunk import Chunk
from bench.lab.steppers import BatchedStepper
from bench.measures.measurements import declared_metrics
from bench.results.diagnostics import PREFIX
from bench.seeding import seed_globals
from bench.training.diagnostics import Checker, Sources, is_number, leaving_no_trace, read
from datamodules.streams import stream
from optimizers.diagnostics import (
    diagnosing,
    diagnostics_of,
    has_diagnostics,
    optimizer_diagnostics,
    rule_diagnostics,
)
from optimizers.rule import State
from optimizers.stepping import weights_of


class SeedDiagnostics:
    """Each call of the user's code sees one seed, so no reduction can mix seeds. It is false without any."""

    def __init__(self, chunk: Chunk) -> None:
        self._chunk, self.checker = chunk, Checker()
        stepper = chunk.stepper
        self._roots: dict[str, Any] = {"task": chunk.problem} if has_diagnostics(chunk.problem) else {}
        if isinstance(stepper, BatchedStepper):
            self._roots |= {"optimizer": stepper.rule} if has_diagnostics(stepper.rule) else {}
        elif diagnosing(stepper.optimizers[0]):
            self._roots["optimizer"] = stepper.optimizers
        if "task" in self._roots and not inspect.signature(self._roots["task"].diagnostics).parameters:
            raise InputError(
                f"{type(chunk.problem).__name__} serves many seeds at once, so its diagnostics need the "
                "point. Define diagnostics(self, x)."
            )

    def __bool__(self) -> bool:
        return bool(self._roots)

    def history(self) -> dict[str, Tensor]:
        """Returns their keys of the history, each with a value for every seed: NaN where it has none."""
        chunk, stepper = self._chunk, self._chunk.stepper
        is_stacked = isinstance(stepper, BatchedStepper)
        state = stepper.state_dict() if is_stacked else {}
        points = [x for each in getattr(stepper, "optimizers", ()) for x in weights_of(each)]
        with leaving_no_trace(self._roots, points, chunk.x.device):
            found = (is_stacked and self._of_all_at_once(state)) or self._seed_by_seed(state)
        return {PREFIX + name: values for name, values in found.items()}

    @functools.cached_property
    def _declared(self) -> set[str]:
        return {*declared_metrics(self._chunk.experiment.measurement_kinds), "output_sq_grad_norm"}

    def _sources(self, row: int, x: Tensor, state: State) -> Sources:
        """Returns the sources of the seed that has this point and, under a stacked rule, this state."""
        chunk, stepper = self._chunk, self._chunk.stepper

        def of_the_optimizer() -> dict[Any, Any]:
            if not isinstance(stepper, BatchedStepper):
                return optimizer_diagnostics(diagnosing(stepper.optimizers[row]))
            known: dict[str, Callable[[], Any]] = {key: value.clone for key, value in state.items()}
            return rule_diagnostics(stepper.rule, known | {"x": x.clone, "t": lambda: chunk.t})

        both = {"task": lambda: diagnostics_of(chunk.problem, x.clone()), "optimizer": of_the_optimizer}
        return {owner: both[owner] for owner in self._roots}

    def _seed_by_seed(self, state: State) -> dict[str, Tensor]:
        chunk, columns = self._chunk, dict[str, list[float]]()
        for row in chunk.alive.nonzero()[:, 0].tolist():
            seed_globals(stream(chunk.seeds[row], "diagnostics", chunk.t), chunk.x.device)
            own = {key: value[row] for key, value in state.items()}
            reading = read(self._sources(row, chunk.x[row], own), self._declared)
            self.checker.check(chunk.t, reading)
            for name, value in reading.values.items():
                if name not in columns:
                    columns[name] = [math.nan] * len(chunk.x)
                columns[name][row] = value
        return {name: chunk.x.new_tensor(values, dtype=torch.float64) for name, values in columns.items()}

    def _of_all_at_once(self, state: State) -> dict[str, Tensor] | None:
        """Returns the same through `vmap`, or None if they read a value, draw at random or have a fault."""
        chunk = self._chunk

        def of_one_seed(x: Tensor, state: State) -> dict[str, Tensor]:
            found = [item for source in self._sources(0, x, state).values() for item in source().items()]
            if len(dict(found)) < len(found) or not all(is_number(value) for _, value in found):
                raise TypeError
            return {
                name: torch.as_tensor(value, dtype=torch.float64, device=x.device).detach().reshape(())
                for name, value in found
            }

        before = _host_generators()  # `vmap` itself refuses torch's random numbers
        with contextlib.suppress(Exception):
            columns = torch.vmap(of_one_seed)(chunk.x, state)
            reading = read({"optimizer": lambda: dict.fromkeys(columns, 0)}, self._declared)
            if not reading.faults and _host_generators() == before:
                self.checker.check(chunk.t, reading)
                return {name: values.clone() for name, values in columns.items()}
        return None


def _host_generators() -> tuple[Any, ...]:
    _, key, *position = np.random.get_state()
    return random.getstate(), np.asarray(key).tobytes(), position

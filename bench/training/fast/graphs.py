"""Parts of the step, recorded as CUDA graphs.

A fast GPU runs the hundreds of small kernels of a step in less time than Python needs to launch them. A graph
launches them all at once, with the same random numbers.
"""

import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from bench.training.clock import Clock
from bench.training.plan import StepPlan
from optimizers.stepping import weights_of

TOLERANCE = 0.01  # of a tensor's change in one call, since a few of torch's kernels are not deterministic

Changed = Callable[[], list[Tensor]]  # returns the tensors that a function changes in place


class Graphs:
    """The graphs of one run. They share their scratch memory, so one may overwrite what another returned."""

    def __init__(self, plan: StepPlan, clock: Clock, generators: Sequence[torch.Generator] = ()) -> None:
        """`generators` are those that the functions draw from: the device's default one, and any others."""
        self._plan, self._clock, self._generators = plan, clock, generators
        self._pool = torch.cuda.graph_pool_handle() if plan.graphs else None
        self._warmed_up: set[Hashable] = set()
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, Any]] = {}  # each with its result

    def run(self, part: str, function: Callable[[], Any], changed: Changed, variant: Hashable = None) -> Any:
        """Calls `function`, or replays it if the plan has this part of the step as a graph.

        It must then launch the same kernels on the same tensors at every call of one `variant`. Its first
        call is an ordinary one, in which libraries set themselves up. The second records and checks.
        """
        key = part, variant
        if part not in self._plan.graphs or key not in self._warmed_up:
            self._warmed_up.add(key)
            return function()
        if key not in self._recorded:
            with self._clock.timed("compilation"):
                return self._record_and_check(key, function, changed())
        graph, result = self._recorded[key]
        graph.replay()
        return result

    def _record_and_check(
        self, key: tuple[str, Hashable], function: Callable[[], Any], changed: list[Tensor]
    ) -> Any:
        """Makes an ordinary call, undoes it, and holds the graph's first replay to what it did."""
        before, random_states = _on_host(changed), [each.get_state() for each in self._generators]

        def undo() -> None:
            for tensor, saved in zip(changed, before, strict=True):
                tensor.detach().copy_(saved)
            for generator, state in zip(self._generators, random_states, strict=True):
                generator.set_state(state)

        function()
        expected = _on_host(changed)
        undo()
        graph = torch.cuda.CUDAGraph()
        for generator in self._generators[1:]:  # torch registers the default one by itself
            graph.register_generator_state(generator)
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            result = function()
        self._recorded[key] = graph, result
        graph.replay()
        if all(map(_agrees, changed, expected, before)):
            return result
        self.abandon(key[0], "its first replay did not match an ordinary call")
        undo()
        return function()

    def abandon(self, part: str, reason: str) -> None:
        """Takes a part out of the plan's graphs, and says why in the run's log."""
        if part in self._plan.graphs:
            self._plan.graphs.remove(part)
            warnings.warn(f"The step's part '{part}' is no longer a CUDA graph: {reason}.", stacklevel=2)

    def close(self) -> None:
        """Frees the graphs. The garbage collector might do so while a later run records its own."""
        for graph, _ in self._recorded.values():
            graph.reset()


def _on_host(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.detach().to("cpu", copy=True) for tensor in tensors]


def _agrees(found: Tensor, expected: Tensor, before: Tensor) -> bool:
    if torch.equal(found, expected := expected.to(found.device)):
        return True
    before = before.to(found.device)
    found, expected, before = (each.detach().double().nan_to_num() for each in (found, expected, before))
    return bool((found - expected).norm() <= TOLERANCE * (expected - before).norm())


class RecordedUpdate:
    """A rule's step as a graph, for gradients that stay in place. Of its settings, only `lr` may change.

    `lr` becomes a tensor, so lr·d is rounded before it is subtracted: the weights differ in their last bit.
    """

    def __init__(self, optimizer: Optimizer, graphs: Graphs) -> None:
        self._optimizer, self._graphs = optimizer, graphs
        self._weights = weights_of(optimizer)
        self._lrs = torch.zeros(len(optimizer.param_groups), device=self._weights[0].device).unbind()
        self._states: list[dict[str, Any]] = []

    def step(self) -> None:
        for group, lr in zip(self._optimizer.param_groups, self._lrs, strict=True):
            lr.fill_(group["lr"])
        counts = [state["t"] + 1 for state in self._states]  # Python's numbers, which no replay advances
        self._graphs.run("update", self._launch, changed=self._changed)
        for state, count in zip(self._states, counts, strict=False):
            state["t"] = count

    def _launch(self) -> None:
        optimizer, groups = self._optimizer, self._optimizer.param_groups
        optimizer.param_groups = [group | {"lr": lr} for group, lr in zip(groups, self._lrs, strict=True)]
        try:
            optimizer.step()
        finally:
            optimizer.param_groups = groups
        self._states = [optimizer.state[x] for x in self._weights if x.grad is not None]

    def _changed(self) -> list[Tensor]:
        held = [value for state in self._optimizer.state.values() for value in state.values()]
        return [*self._weights, *(value for value in held if isinstance(value, Tensor))]

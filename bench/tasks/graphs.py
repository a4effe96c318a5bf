"""Functions recorded as CUDA graphs.

A fast GPU runs the hundreds of small kernels of a step in less time than Python needs to launch them. A graph
launches them all at once. They are the same kernels with the same random numbers, so no bit changes.
"""

from collections.abc import Callable
from typing import Any

import torch

from optimizers.eager import RuleOptimizer
from optimizers.rule import Rule, is_builtin


class Graphs:
    """The graphs of one run. They share their scratch memory, so one may overwrite what another returned."""

    def __init__(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def recorded(self, function: Callable[[], Any], *generators: torch.Generator) -> Callable[[], Any]:
        """`function`, which must launch the same kernels on the same tensors at every call.

        Its first call is an ordinary one, in which libraries set themselves up. Its second is the last in
        which Python runs it. It may draw from the default generator, and from `generators`.
        """
        calls, result, graph = 0, None, torch.cuda.CUDAGraph()
        self._graphs.append(graph)

        def replay() -> Any:
            nonlocal calls, result
            calls += 1
            if calls == 1:
                return function()
            if calls == 2:
                for generator in generators:
                    graph.register_generator_state(generator)
                with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
                    result = function()
            graph.replay()
            return result

        return replay

    def close(self) -> None:
        """Left to the garbage collector, a graph could be destroyed while a later run records its own."""
        for graph in self._graphs:
            graph.reset()


def can_record(rule: Rule) -> bool:
    return is_builtin(rule) and "t" not in rule.inputs


def recorded_step(optimizer: RuleOptimizer, graphs: Graphs) -> Callable[[], None]:
    """The optimizer's step, for gradients that stay in place. Only `lr` may change."""
    device = optimizer.param_groups[0]["params"][0].device
    lrs = torch.zeros(len(optimizer.param_groups), device=device).unbind()
    states: list[dict[str, Any]] = []

    def launch() -> None:
        groups = optimizer.param_groups
        optimizer.param_groups = [group | {"lr": lr} for group, lr in zip(groups, lrs, strict=True)]
        try:
            RuleOptimizer.step(optimizer)
        finally:
            optimizer.param_groups = groups
        states[:] = [optimizer.state[x] for group in groups for x in group["params"]]

    replay = graphs.recorded(launch)

    def step() -> None:
        for group, lr in zip(optimizer.param_groups, lrs, strict=True):
            lr.fill_(group["lr"])
        counts = [state["t"] + 1 for state in states]
        replay()
        for state, count in zip(states, counts, strict=False):
            state["t"] = count

    return step

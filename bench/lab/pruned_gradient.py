"""Autograd's gradient of f without f itself, which a step does not need and which may cost far more."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from bench.lab.problem import Problem

WORTH_TRACING = 2**26  # entries of x so far, whose gradients take about as long as loading the tracer
ENTRIES_PER_CALL = 2**14  # that take as long as a call of autograd


class PrunedGradient:
    """Calls `problem.gradient` and, on a long run, replays only the operations that its result needs.

    They are the same operations in the same order, so no bit of a result changes.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._entries = problem, Counter[int]()
        self._replays: dict[int, Callable[[Tensor], Tensor]] = {}  # by the number of rows

    def __call__(self, x: Tensor) -> Tensor:
        if replay := self._replays.get(len(x)):
            return replay(x)
        gradient = self._problem.gradient(x)
        self._entries[len(x)] += x.numel() + ENTRIES_PER_CALL
        if self._entries[len(x)] > WORTH_TRACING:
            self._replays[len(x)] = self._traced(x, gradient)
        return gradient

    def _traced(self, x: Tensor, expected: Tensor) -> Callable[[Tensor], Tensor]:
        """Returns the pruned graph, or the plain gradient if f cannot be traced to the same bits."""
        from torch.fx.experimental.proxy_tensor import make_fx

        try:
            graph = make_fx(lambda rows: self._problem.gradient(rows))(x)
            graph.graph.eliminate_dead_code()
            graph.recompile()
            torch.testing.assert_close(graph(x), expected, rtol=0, atol=0, equal_nan=True)
        except Exception:
            return self._problem.gradient
        return graph

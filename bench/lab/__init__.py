"""Problems with known answers, over a batch of seeds."""

from bench.lab.problem import Facts, Problem

__all__ = ["Facts", "Problem"]

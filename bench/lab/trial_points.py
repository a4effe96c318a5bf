"""The points at which a problem is checked. They are the same every time, and touch no run's noise."""

import math

import torch
from torch import Tensor

from bench.lab.problem import Problem

ENTRIES = 2**15  # of one tensor of points, unless two points are more
DESCENT_STEPS = 40


def norms(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)


def shown(point: Tensor) -> str:
    entries = [f"{entry:.4g}" for entry in point[:4].tolist()]
    return f"[{', '.join(entries)}{', …' * (len(point) > 4)}]"


def normal(*shape: int, seed: int = 0) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def feasible(problem: Problem, x: Tensor) -> Tensor:
    problem.project(x)
    return x


def scale_of(problem: Problem) -> float:
    """Returns the size of a coordinate that is neither small nor large for this problem."""
    return max(1.0, float(problem.start.abs().max()))


def scattered(problem: Problem, count: int, decades: tuple[float, float]) -> Tensor:
    """Returns random points around the start and around 0 in turn, at distances that span `decades`."""
    x = normal(count, problem.dim) * scale_of(problem) * torch.logspace(*decades, count)[:, None]
    x[::2] += problem.start
    return feasible(problem, x)


def spread(problem: Problem) -> Tensor:
    """Returns the start, scattered points, and points of the diagonal, where a sum of like terms peaks."""
    count = max(1, min(1024, ENTRIES // problem.width // 2))
    sizes = torch.logspace(-3, 2 + math.log10(scale_of(problem)), count)
    sizes[::2] *= -1
    diagonal = sizes[:, None].expand(-1, problem.dim)
    return feasible(problem, torch.cat([problem.start[None], scattered(problem, count, (-3, 2)), diagonal]))


def descended(problem: Problem, x: Tensor) -> Tensor:
    """Returns where gradient descent takes each row, with a step that grows until it fails."""
    value, gradient = problem.value(x), problem.gradient(x)
    lr = (scale_of(problem) / gradient.abs().amax(dim=1)).nan_to_num(1, 1) / 8
    for _ in range(DESCENT_STEPS * (x.numel() <= 8 * ENTRIES)):
        there = feasible(problem, x - lr[:, None] * gradient)
        new_value, new_gradient = problem.value(there), problem.gradient(there)
        is_better = (new_value < value) | ((new_value == value) & (norms(new_gradient) < norms(gradient)))
        x, gradient = there.where(is_better[:, None], x), new_gradient.where(is_better[:, None], gradient)
        value, lr = new_value.where(is_better, value), lr * torch.where(is_better, 1.5, 0.25)
    return x

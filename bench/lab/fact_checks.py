"""Looks for a point at which a problem's declared constant fails. Sampling can refute one, never prove it."""

import math

import torch
from torch import Tensor

from bench.errors import InputError
from bench.lab.noise import keys_of
from bench.lab.problem import Problem
from bench.lab.trial_points import ENTRIES, descended, feasible, normal, norms, scale_of, shown, spread

SLACK = 1 + 1e-4  # on a declared constant
ROUNDING = 2.0**-18  # of a float32 result, relative to the numbers that went into it
POWER_ITERATIONS = 8
DESCENTS = 4
FARTHEST_OPTIMUM = 1e4  # times the problem's scale
FEWEST_DRAWS, MOST_DRAWS = 64, 4096
DEVIATIONS = 8  # that chance does not reach


def check_facts(problem: Problem) -> None:
    """Raises an `InputError` that names a wrong constant and its witness."""
    x = spread(problem)
    gradient = problem.gradient(x)
    _refuse_above(problem, "lipschitz", "‖∇f‖", norms(gradient), x)
    _check_infimum(problem, x)
    _check_curvature(problem, x, gradient)
    _check_draws(problem, x, gradient)
    for point in (x[0], x[len(x) // 3]):
        _check_moments(problem, point)


def _wrong(problem: Problem, fact: str, witness: str) -> InputError:
    declared = getattr(problem.facts, fact)
    words = f"{fact}={declared if isinstance(declared, bool) else format(declared, '.6g')}"
    words += f", l1={problem.facts.l1:g}" if fact == "l0" else ""
    return InputError(
        f"{type(problem).__name__} declares {words}, but {witness}. Correct it, or leave it out."
    )


def _worst(excess: Tensor) -> int | None:
    """Returns the row with the largest excess above 0. One that overflowed is no witness."""
    excess = excess.nan_to_num(0, 0, 0)
    return int(excess.argmax()) if excess.max() > 0 else None


def _refuse_above(
    problem: Problem, fact: str, what: str, found: Tensor, x: Tensor, margin: Tensor | float = 0.0
) -> None:
    if (row := _worst(found - margin - SLACK * getattr(problem.facts, fact))) is not None:
        raise _wrong(problem, fact, f"{what} is {found[row]:.6g} at x = {shown(x[row])}")


def _check_infimum(problem: Problem, x: Tensor) -> None:
    if (infimum := problem.facts.infimum) is None:
        return
    value = problem.value(x)
    lowest = value.nan_to_num(math.inf).argsort()[: DESCENTS - 1]
    ends = descended(problem, torch.cat([x[:1], x[lowest]]))
    x, value = torch.cat([ends, x]), torch.cat([problem.value(ends), value]).double()
    rounding = ROUNDING * (abs(infimum) + value[len(ends)].abs() + norms(x) * norms(problem.gradient(x)))
    if (row := _worst(infimum - value - rounding)) is not None:
        raise _wrong(problem, "infimum", f"f is {value[row]:.6g} at x = {shown(x[row])}")
    if problem.facts.convex:  # then f(x) − inf f ≤ ‖∇f(x)‖·‖x − x*‖
        reach = FARTHEST_OPTIMUM * scale_of(problem) * math.sqrt(problem.dim) * norms(problem.gradient(ends))
        if (row := _worst((value - rounding)[: len(ends)] - reach - infimum)) is not None:
            raise _wrong(problem, "infimum", f"its minimum is {value[row]:.6g}, at x = {shown(x[row])}")


def _check_curvature(problem: Problem, x: Tensor, gradient: Tensor) -> None:
    """Compares gradients at pairs of points, which a power iteration turns to where f curves most."""
    facts, size = problem.facts, norms(gradient)
    if not facts.convex and min(facts.smoothness, facts.l0) == math.inf:
        return
    length = (x.abs().amax(dim=1, keepdim=True) + 0.1) / 64
    direction = normal(*x.shape, seed=1)
    for turn in range(POWER_ITERATIONS + 1):
        near = x + length * direction / direction.norm(dim=1, keepdim=True)
        y = feasible(problem, near) if turn < POWER_ITERATIONS else x.roll(1, 0)
        there = problem.gradient(y)
        change, step, size_there = there - gradient, y - x, norms(there)
        distance = norms(step)
        ratio = norms(change) / distance
        rounding = (
            ROUNDING * (size + size_there + size.nanmedian() + ratio * (norms(x) + norms(y))) / distance
        )
        growth = facts.l1 * distance  # along the segment, by Grönwall's inequality
        allowed = (facts.l0 + facts.l1 * size.minimum(size_there)) * (growth.expm1() / growth).nan_to_num(1)
        curvature = (change.double() * step).sum(dim=1) / distance**2
        quotient = "‖∇f(y) − ∇f(x)‖/‖y − x‖"
        checks = [
            ("smoothness", quotient, ratio, ratio - SLACK * facts.smoothness),
            ("l0", quotient, ratio, ratio - SLACK * allowed),
            *[("convex", "⟨∇f(y) − ∇f(x), y − x⟩/‖y − x‖²", curvature, -curvature)] * bool(facts.convex),
        ]
        for fact, what, found, excess in checks:
            if (row := _worst(excess - rounding)) is not None:
                where = f"x = {shown(x[row])} and y = {shown(y[row])}"
                norm = f", where ‖∇f(x)‖ is {size[row]:.6g}" if fact == "l0" else ""
                raise _wrong(problem, fact, f"{what} is {found[row]:.6g} for {where}{norm}")
        direction = change.where((ratio > 0)[:, None], direction)


def _sampled(problem: Problem, x: Tensor, gradient: Tensor) -> Tensor:
    return problem.sampled_gradient(x, problem.sample(keys_of(range(len(x)), range(1))[0]), gradient)


def _check_draws(problem: Problem, x: Tensor, gradient: Tensor) -> None:
    g = _sampled(problem, x, gradient)
    errors, rounding = g - gradient, ROUNDING * norms(gradient)
    _refuse_above(problem, "g_inf", "an entry of g", g.abs().amax(dim=1), x)
    _refuse_above(problem, "noise_bound", "‖g − ∇f‖", norms(errors), x, rounding)
    beyond_chance = (DEVIATIONS - 1) * problem.facts.sub_gaussian + rounding
    _refuse_above(problem, "sub_gaussian", "an entry of g − ∇f", errors.abs().amax(dim=1), x, beyond_chance)


def _check_moments(problem: Problem, point: Tensor) -> None:
    """Draws many samples at one point, for the noise's mean and variance."""
    if (draws := min(MOST_DRAWS, 4 * ENTRIES // problem.width)) < FEWEST_DRAWS:
        return
    x, gradient = point.repeat(draws, 1), problem.gradient(point[None]).repeat(draws, 1)
    errors = (_sampled(problem, x, gradient) - gradient).double()
    squares, rounding = errors.square(), ROUNDING * norms(gradient[:1])
    widest = squares[::2].mean(dim=0).argmax()  # chosen on half of the draws, and scored on the others
    for fact, what, values, power in (
        ("noise_variance", "the mean of ‖g − ∇f‖²", squares.sum(dim=1), 1),
        ("sub_gaussian", f"the standard deviation of entry {widest} of g", squares[1::2, widest], 0.5),
    ):
        mean = values.mean()[None]
        least = (mean - DEVIATIONS * values.std() / math.sqrt(len(values))).sqrt() - rounding
        margin = mean**power - least.clamp(min=0) ** (2 * power)
        _refuse_above(problem, fact, what, mean**power, x, margin)
    # Rare draws, which this sample may have missed, show in the declared variance.
    declared = problem.facts.noise_variance if problem.facts.noise_variance < math.inf else 0
    chance = DEVIATIONS * math.sqrt(max(declared, float(squares.sum()) / draws) / draws)
    if (bias := float(errors.mean(dim=0).norm())) > chance + rounding:
        raise InputError(
            f"{type(problem).__name__}'s g is biased: at x = {shown(point)}, the mean of {draws:,} draws is "
            f"{bias:.3g} from ∇f. Make f the mean of f(x; ξ) or, if rare draws do so, declare noise_variance."
        )

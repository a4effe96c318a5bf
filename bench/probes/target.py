"""The pace of probing: fixed by a budget, or steered during the run towards `probes.error`."""

import math
from typing import NamedTuple

import numpy as np

from bench.probes.budget import Budget
from bench.probes.estimate import Sample, misses, spreads, variance_terms

FEWEST_DRAWS, MOST_DRAWS = 4, 64  # from four draws on, a probe knows its own variance
PILOT_PROBES = 8
RECENT_PROBES = 24  # which forecast the rest of the run
FEWEST_PROBES = 24  # over a whole run, or the standard error would itself be rough
LEAST_SHARE = 0.35  # of the first guess at the minibatches
MARGIN = 0.9  # of the error that is wanted, since forecasts are rough
HOPELESS = 2  # caps: a smaller forecast may yet come right


class Pace(NamedTuple):
    probes: float  # to spread over the steps to come
    draws: int  # at each
    shortfall: float  # how many times the cap the error would cost, if it is out of reach; else 0


def first_pace(budget: Budget, exact_probes: int) -> tuple[float, int]:
    """Returns the probes that are planned for the whole run, and the draws at each."""
    if budget.error:
        draws = max(budget.draws, FEWEST_DRAWS)
        price = 1 if exact_probes else draws
        return min(max(budget.minibatches / price, FEWEST_PROBES), exact_probes or budget.cap / price), draws
    return exact_probes or 2 * budget.pairs, budget.draws


def next_pace(
    budget: Budget, exact_probes: int, sample: Sample, predicted: float, steps: int, draws: int
) -> Pace | None:
    """Returns the pace at which `steps` more steps would end at the error wanted, or None to keep the old."""
    if not budget.error or len(sample) < PILOT_PROBES:
        return None
    recent = sample[-RECENT_PROBES:]
    level, of_steps, of_draws = _forecast(recent, draws)
    if of_draws > 2 * of_steps and draws < MOST_DRAWS:
        draws, of_draws = min(2 * draws, MOST_DRAWS), of_draws / 2
    elif of_draws < of_steps / 4 and draws >= 2 * max(budget.draws, FEWEST_DRAWS):
        draws, of_draws = draws // 2, of_draws * 2

    whole = max(0.0, predicted + float(misses(sample).sum()) + steps * level * 0.75)  # norms tend to fall
    allowed = (MARGIN * budget.error * whole) ** 2
    # If the past has used up the allowance, the rest keeps a part of its own share.
    spare = max(allowed - float(variance_terms(sample)[0].sum()), allowed * steps / budget.steps / 4)
    # With n probes the rest adds steps² · (of_steps · (1 − n / steps) + of_draws) / n to the variance.
    room = spare + steps * of_steps
    probes = steps**2 * (of_steps + of_draws) / room if room else math.inf if of_draws else 0.0

    price, cap = (1, exact_probes) if exact_probes else (draws, budget.cap)
    # A quiet stretch says little of the spikes to come, so the pace has a floor.
    least = max(FEWEST_PROBES * price, LEAST_SHARE * budget.minibatches) * steps / budget.steps
    spent = sum(max(1, reading.draws) for _, reading in sample)
    wanted, affordable = max(probes * price, least), max(cap - spent, cap * steps / budget.steps / 8)
    if exact_probes:
        wanted = min(wanted, steps)
    if price > 1 and min(wanted, affordable) > steps * price:  # every step is probed: only draws are left
        price = draws = min(MOST_DRAWS, math.ceil(min(wanted, affordable) / steps))
    shortfall = (spent + wanted) / cap if spent + wanted > HOPELESS * cap else 0.0
    return Pace(min(wanted, affordable) / price, draws, shortfall)


def _forecast(recent: Sample, draws: int) -> tuple[float, float, float]:
    """Returns a step's mean ‖∇f‖², and the variance of a probe that is due to its step and to its draws."""
    ordinary = [pair for pair in recent if pair[0].chance < 1]
    recent = ordinary if len(ordinary) >= PILOT_PROBES else recent
    weights = np.array([1 / visit.chance for visit, _ in recent])
    level = max(0.0, float(np.average([reading.sq_norm for _, reading in recent], weights=weights)))
    # Chances follow ‖g‖², so each probe is scaled to a step of the mean ‖g‖² first.
    norms = np.array([visit.sq_minibatch_norm for visit, _ in recent])
    mean = float(np.average(norms, weights=weights))
    scales = 2 * mean / (mean + norms) if mean else np.ones(len(recent))
    both = float(spreads(scales * misses(recent) / weights).mean())
    own = scales**2 * [reading.variance or 0.0 for _, reading in recent]
    of_draws = float(np.mean(own * [reading.draws / draws for _, reading in recent]))
    return level, max(both - float(own.mean()), both / 10), of_draws

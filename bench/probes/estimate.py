"""A sum over all steps and its variance, from readings at a few steps with known chances."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.stats.intervals import interval

Key = tuple[Any, ...]  # names a minibatch with its masks: a stream's purpose, and a position in it
SURE_FLOOR = 0.5  # of the least variance, which is itself estimated


class Visit(NamedTuple):
    """A step that was chosen for a probe."""

    step: int
    chance: float  # with which it was chosen
    draws: int  # the minibatches to draw there
    sq_minibatch_norm: float  # ‖g_t‖²
    predicted: float  # a guess at ‖∇f(x_t)‖², which every step that is left to chance has


class Reading(NamedTuple):
    """What a probe found."""

    sq_norm: float  # unbiased for ‖∇f(x_t)‖², and so perhaps negative
    variance: float | None  # of `sq_norm`, if there were draws enough to tell
    noise: float | None  # unbiased for the minibatch noise σ²
    draws: int  # behind `sq_norm`; 0 for the exact gradient
    noise_weight: int = 1  # the probes that `noise` stands for
    least_variance: float = 0.0  # of `sq_norm`, which follows from `noise` whatever the draws show


class Estimate(NamedTuple):
    value: float
    error: float  # the standard error
    freedom: float  # the error's degrees of freedom

    def as_metrics(self, name: str) -> dict[str, float]:
        low, high = map(float, interval(*self))
        return {name: self.value, f"{name}_se": self.error, f"{name}_low": low, f"{name}_high": high}


Sample = Sequence[tuple[Visit, Reading]]


def misses(sample: Sample) -> NDArray[np.float64]:
    """Returns each reading less its prediction, over its chance. Their sum is unbiased for all steps'."""
    return np.array([(reading.sq_norm - visit.predicted) / visit.chance for visit, reading in sample])


def spreads(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns a variance for each value, from its differences with its neighbours, which a trend spares."""
    if len(values) < 3:
        return values**2
    halves = np.diff(values) ** 2 / 2
    return (np.append(halves[0], halves) + np.append(halves, halves[-1])) / 2


def variance_terms(sample: Sample) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Returns what each probe adds to the variance of the sum, and the degrees of freedom of each term.

    Differences between probes hold both the choice of the step and the noise of the draws. The first
    vanishes as a chance nears 1, and a probe's own variance then has to stand for the second.
    """
    chances = np.array([visit.chance for visit, _ in sample])
    is_sampled, between = chances < 1, np.zeros(len(sample))
    between[is_sampled] = spreads(misses(sample)[is_sampled])
    own = np.array([math.nan if reading.variance is None else reading.variance for _, reading in sample])
    terms = np.where(np.isnan(own), between, (1 - chances) * between + own / chances)
    return terms, np.where(is_sampled, 2, [max(1, reading.draws - 1) for _, reading in sample])


def estimate_mean(sample: Sample, predicted: float, steps: int) -> Estimate:
    """Returns the mean over `steps` steps, whose predictions add up to `predicted`."""
    terms, freedoms = variance_terms(sample)
    variance, freedom = float(terms.sum()), math.inf
    # Sparse gradients seldom overlap, so their products may all be zero, and show no variance at all.
    floor = SURE_FLOOR * sum(reading.least_variance / visit.chance**2 for visit, reading in sample)
    if floor > variance:
        variance, freedom = floor, len(sample)
    elif variance > 0:
        freedom = 1 / float(((terms / variance) ** 2 / freedoms).sum())  # Satterthwaite's
    return Estimate((predicted + float(misses(sample).sum())) / steps, math.sqrt(variance) / steps, freedom)

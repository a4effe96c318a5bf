"""The estimator alone, on simulated and recorded runs whose true average is known."""

from functools import cache

import numpy as np
import pytest
import torch

from bench.probes.budget import Budget
from bench.probes.estimate import Reading, Visit, estimate_mean
from bench.probes.readings import read, reading_of
from bench.probes.survey import Survey
from bench.stats.estimates import Estimates, true_quantile
from tests.measures.record_spirals import RECORDING

SEEDS, STEPS, DIMENSION = 290, 600, 10
SIMULATED = ["early spikes", "late spikes", "a burst", "spikes of noise", "outlying batches", "mostly noise"]
EXACT = ["least squares", "the example task"]


def surveyed(sq_norms, read_at, seed, exact_probes=0, **settings):
    budget = Budget(len(sq_norms), **{"strata": None, "draws": 2} | settings)
    survey = Survey(budget, seed, exact_probes)
    for t, sq_norm in enumerate(sq_norms.tolist(), start=1):
        if visit := survey.offer(t, sq_norm):
            survey.record(visit, read_at(visit))
    return survey


def draws_of(survey):
    return sum(visit.draws for visit, _ in survey.sample)


def simulated(kind, seed, **settings):
    """Returns the survey of a run with Gaussian gradients, and ‖∇f‖² at each of its steps."""
    rng = np.random.default_rng(seed)
    true, noise = rng.lognormal(rng.normal(0, 0.2), 0.3, STEPS), np.full(STEPS, 2.0)
    if kind == "early spikes":
        true[rng.integers(1, 30, 3)] *= 200
    elif kind == "late spikes":
        true[rng.integers(STEPS - 100, STEPS, 3)] *= 200
    elif kind == "a burst":
        steps = rng.integers(50, STEPS - 20) + np.arange(20)
        true[steps], noise[steps] = 50 * true[steps], 20 * noise[steps]
    elif kind == "spikes of noise":
        noise[rng.integers(1, STEPS, 3)] *= 200
    elif kind == "mostly noise":
        noise *= 50

    def gradients(steps):
        is_outlier = rng.random(len(steps)) < 0.005 * (kind == "outlying batches")
        scales = np.sqrt(noise[steps] / DIMENSION) * np.where(is_outlier, 20, 1)
        drawn = scales[:, None] * rng.normal(size=(len(steps), DIMENSION))
        drawn[:, 0] += np.sqrt(true[steps])
        return drawn

    def read_at(visit):
        drawn = gradients(np.full(visit.draws, visit.step - 1))
        products = drawn @ drawn.T
        return reading_of(products.sum(), products.trace(), products)

    return surveyed((gradients(np.arange(STEPS)) ** 2).sum(axis=1), read_at, seed, **settings), true


@cache
def exact_paths(kind):
    """Returns ‖g_t‖² and ‖∇f(x_t)‖², with a row for each seed."""
    if kind == "the example task":
        with np.load(RECORDING) as recorded:
            return recorded["minibatch"].astype(float), recorded["true"].astype(float)
    rng = np.random.default_rng(0)
    rows, targets, x = rng.normal(size=(1000, 20)), rng.normal(size=1000), rng.normal(0, 0.1, (58, 20))
    curvature, slope, norms = rows.T @ rows / 1000, rows.T @ targets / 1000, []
    for batch in rng.integers(1000, size=(1280, len(x), 16)):
        residuals = np.einsum("sbd,sd->sb", rows[batch], x) - targets[batch]
        gradient = np.einsum("sbd,sb->sd", rows[batch], residuals) / 16
        norms.append([(gradient**2).sum(axis=1), ((x @ curvature - slope) ** 2).sum(axis=1)])
        x = x - 0.02 * gradient
    return np.array(norms).transpose(1, 2, 0)


def exactly(kind, seed):
    minibatch, true = (paths[seed % len(paths)] for paths in exact_paths(kind))
    return surveyed(minibatch, lambda visit: Reading(true[visit.step - 1], 0.0, None, 0), seed, 96), true


@cache
def outcomes(kind):
    """Returns the seeds' values, errors, lower and upper ends, and true averages."""
    runs = ((exactly if kind in EXACT else simulated)(kind, seed) for seed in range(SEEDS))
    return np.array(
        [[*survey.estimate().as_metrics("").values(), true[1:].mean()] for survey, true in runs]
    ).T


@pytest.mark.parametrize("kind", SIMULATED + EXACT)
def test_the_estimate_has_no_bias_and_its_interval_covers(kind):
    values, _, low, high, truths = outcomes(kind)
    misses = values - truths
    assert abs(misses.mean()) < 3 * misses.std() / SEEDS**0.5
    assert np.mean((low <= truths) & (truths <= high)) >= 0.9
    assert low.min() >= 0
    assert np.median(high - low) < 8 * misses.std()  # an interval that says nothing would cover too


@pytest.mark.parametrize("kind", SIMULATED + EXACT)
def test_the_bound_of_29_seeds_covers_the_true_90_percent_quantile(kind):
    *columns, truths = outcomes(kind)
    samples = np.random.default_rng(0).integers(SEEDS, size=(400, 29))
    bounds = [true_quantile(Estimates(*(column[own] for column in columns)), 0.1).bound for own in samples]
    assert np.mean(bounds >= np.quantile(truths, 0.9, method="inverted_cdf")) >= 0.95


@pytest.mark.parametrize("kind", EXACT)
def test_the_90_percent_quantile_of_29_seeds_is_within_a_tenth_of_their_exact_one(kind):
    ratios = [
        true_quantile(Estimates(*columns), 0.1).value / np.sort(truths)[26]
        for *columns, truths in np.split(outcomes(kind), SEEDS // 29, axis=1)
    ]
    assert ratios == pytest.approx([1] * len(ratios), abs=0.1)


@pytest.mark.parametrize("kind", ["early spikes", "late spikes"])
def test_no_spike_is_missed(kind):
    for seed in range(20):
        survey, true = simulated(kind, seed)
        certain = {visit.step for visit, _ in survey.sample if visit.chance == 1}
        assert certain >= set(np.flatnonzero(true > 0.1 * true.sum()) + 1) != set()


@pytest.mark.parametrize(("settings", "draws"), [({}, 32), ({"strata": 20, "draws": 5}, 200)])
def test_a_budget_is_kept(settings, draws):
    spent = [draws_of(simulated("calm", seed, **settings)[0]) for seed in range(20)]
    assert np.mean(spent) == pytest.approx(draws, rel=0.15)


def test_an_error_is_delivered_without_bias_and_a_larger_one_costs_less():
    spent = {}
    for error in (0.1, 0.2):
        runs = [simulated("early spikes", seed, error=error) for seed in range(60)]
        misses = np.array([survey.estimate().value / true[1:].mean() - 1 for survey, true in runs])
        assert np.sqrt(np.mean(misses**2)) < 1.1 * error
        assert abs(misses.mean()) < 3 * misses.std() / len(runs) ** 0.5
        spent[error] = np.mean([draws_of(survey) for survey, _ in runs])
    assert spent[0.2] < spent[0.1] < 600


def test_an_error_that_is_out_of_reach_stops_near_its_cap():
    survey, _ = simulated("mostly noise", 0, error=0.01, strata=100)
    assert survey.shortfall > 2 and draws_of(survey) == pytest.approx(400, rel=0.2)


@pytest.mark.parametrize("sq_norms", [np.zeros(200), np.arange(200) % 20 == 0, 2.0 ** -np.arange(200)])
def test_gradients_that_vanish_are_estimated_exactly_without_noise(sq_norms):
    sq_norms = sq_norms.astype(float)
    survey = surveyed(sq_norms, lambda visit: Reading(sq_norms[visit.step - 1], 0.0, 0.0, visit.draws), 0)
    low, high = list(survey.estimate().as_metrics("").values())[2:]
    assert low - 1e-12 <= sq_norms[1:].mean() <= high + 1e-12


def test_the_mean_by_hand():
    # 10 + (3 − 1)/½ + (1 − 2)/¼ + 8 over 9 steps. The variance is 4² + 4² + the spike's own 4.
    visits = [Visit(2, 0.5, 2, 5, 1), Visit(5, 0.25, 2, 9, 2), Visit(7, 1, 4, 9, 0)]
    readings = [Reading(3, None, 0, 2), Reading(1, None, 0, 2), Reading(8, 4, 0, 4)]
    assert estimate_mean(list(zip(visits, readings, strict=True)), 10, 9)[:2] == pytest.approx((2, 6 / 9))


def test_a_reading_may_be_negative():
    # The draws 1 and −1: their sum has the squared norm 0, and their squared norms add up to 2.
    assert read([[torch.ones(1)], [-torch.ones(1)]]) == Reading(-1, None, 2, 2, least_variance=2**2)


@pytest.mark.parametrize("dimension", [50, 10_000])
def test_a_reading_knows_its_variance(dimension):
    # With Σ = I and ‖∇f‖² = d, six draws have Var U = 4d/6 + 2d/30. The larger gradient is sketched.
    generator = torch.Generator().manual_seed(0)
    mean = torch.randn(dimension, generator=generator).sign()
    probes = (mean + torch.randn(6, dimension, generator=generator) for _ in range(200))
    readings = [read(list(drawn.chunk(2)) for drawn in probe) for probe in probes]
    assert np.mean([one.sq_norm for one in readings]) == pytest.approx(dimension, rel=0.03)
    assert (
        0.85
        < np.mean([one.variance for one in readings]) / (dimension * (4 / 6 + 2 / 30))
        < 1.15 + dimension / 3000
    )

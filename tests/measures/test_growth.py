import math

import numpy as np
import pytest
import torch

from bench.measures import growth
from bench.measures.measurement import Step, Subject


def measure(history, seeds=()):
    """The metrics of gradients of shape [steps, *seeds, coordinates]."""
    measurement = growth.Growth(Subject({"x": history[0].clone().requires_grad_()}, None, seeds))
    for t, gradient in enumerate(history, start=1):
        measurement.observe(Step([gradient], None, None))
        measurement.after_step(t)
    return {name: value.tolist() for name, value in measurement.results(len(history)).items()}


def test_a_seed_in_a_batch_is_measured_as_one_model_is():
    history = torch.randn(300, 3, 7, generator=torch.Generator().manual_seed(0))
    together = measure(history, seeds=(3,))
    for seed in range(3):
        assert {name: each[seed] for name, each in together.items()} == pytest.approx(
            measure(history[:, seed])
        )


def test_constant_gradient():
    expected = {
        "s": 0,
        "g_inf": 0.01,
        "g_inf_unclipped": 0.01,
        "s_normalized": 0.5,
        "s_slope": 0.5,
        "s_mean": 0,
    }
    assert measure(torch.full((10_000, 3), 0.01)) == pytest.approx(expected, abs=1e-6)


def test_one_spike_does_not_grow():
    history = torch.zeros(100, 2)
    history[2, 0] = -10
    expected = {
        "s": 0.5,
        "g_inf": 10,
        "g_inf_unclipped": 10,
        "s_normalized": 0,
        "s_slope": 0,
        "s_mean": math.log(5) / math.log(100),
    }
    assert measure(history) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_only_s_and_s_mean_see_the_scale_of_the_loss(seed):
    history = torch.from_numpy(np.random.default_rng(seed).standard_t(2, (200, 5)))
    plain, scaled = measure(history), measure(200 * history)
    assert 0 <= plain["s_normalized"] <= 0.5
    assert plain["s"] == pytest.approx(math.log(np.linalg.norm(history, axis=0).max(), 200))
    shifts = {name: scaled[name] - plain[name] for name in ("s", "s_mean", "s_normalized", "s_slope")}
    assert shifts == pytest.approx({"s": 1, "s_mean": 1, "s_normalized": 0, "s_slope": 0}, abs=1e-9)


def test_the_sum_stays_accurate_over_a_million_steps():
    found = measure(torch.full((10**6, 1), 0.01))
    assert 10 ** (6 * found["s"]) == pytest.approx(10, rel=1e-5)


@pytest.mark.parametrize("history", [torch.full((1, 2), 3.0), torch.zeros(9, 2)])
def test_s_is_undefined_after_one_step_or_with_no_gradient(history):
    assert not any(math.isfinite(value) for name, value in measure(history).items() if "g_inf" not in name)


def test_the_default_tasks_ceiling():
    assert growth.ceiling(0.25, 1200) == pytest.approx(0.30, abs=0.005)

import numpy as np
import pytest
import torch

from bench.measures.gradient_norm import EARLY_STEPS, norm_and_noise, spike_correction
from bench.norms import largest_entries, squared_norm
from bench.probes import schedule as strata
from bench.schedules import random_iterate


def test_norms_of_large_and_strided_tensors_match_numpy():
    generator = torch.Generator().manual_seed(0)
    shapes = [(11_000_001,), (8, 4, 3, 3), ()]
    tensors = [torch.randn(shape, generator=generator) for shape in shapes]
    tensors[1] = tensors[1].to(memory_format=torch.channels_last)
    arrays = [tensor.numpy().astype(float) for tensor in tensors]
    assert float(squared_norm(tensors)) == pytest.approx(sum((x**2).sum() for x in arrays), rel=1e-7)
    assert largest_entries(tensors).tolist() == [np.abs(x).max() for x in arrays]


def test_the_estimate_may_be_negative():
    # The draws 1 and −1: their sum has the squared norm 0, and their squared norms add up to 2.
    assert norm_and_noise([[torch.ones(1)], [-torch.ones(1)]]) == (-1, 2)


@pytest.mark.parametrize("steps", [1, 2, 3, 17, 100, 1200, 10**6])
@pytest.mark.parametrize("count", [1, 2, 16, 256])
def test_strata_cover_each_step_from_the_second_once(steps, count):
    spans = strata.split(steps, count)
    assert len(spans) == min(count, steps - 1)
    assert all(spans)
    assert [2, *(span.stop for span in spans)] == [*(span.start for span in spans), steps + 1]


def test_strata_are_short_at_the_start():
    lengths = [len(span) for span in strata.split(1200, 16)]
    assert lengths[0] * 10 < lengths[-1]


def test_stratified_mean_by_hand():
    # Weights ¼ and ¾; the variance is (¼·2)²/4 + (¾·4)²/4.
    assert strata.stratified_mean([1, 3], [(1, 3), (4, 8)]) == pytest.approx((5, (0.0625 + 2.25) ** 0.5))


@pytest.mark.parametrize("noise", [0.1, 1.0])
def test_two_standard_errors_cover_a_falling_curve_at_the_default_strata(noise):
    steps, rng, trials = 1200, np.random.default_rng(0), 4000
    curve = 0.1 + 20 / np.arange(steps + 1).clip(1)
    spans = strata.split(steps, strata.default_strata(steps, 2))
    found = []
    for seed in range(trials):
        chosen = list(strata.ProbeSchedule(seed, steps, None, 2).chosen.values())
        values = curve[chosen] + noise * rng.standard_normal((len(spans), 2))
        found.append(strata.stratified_mean([len(span) for span in spans], values))
    means, errors = np.array(found).T
    assert means.mean() == pytest.approx(curve[2:].mean(), abs=4 * means.std() / trials**0.5)
    assert np.mean(np.abs(means - curve[2:].mean()) <= 2 * errors) >= 0.9


def test_the_correction_for_spikes_averages_to_zero_in_every_stratum():
    early = np.random.default_rng(0).pareto(1, EARLY_STEPS)
    for span in strata.split(1200, 16):
        corrections = [spike_correction(early, span, step) for step in span]
        assert sum(corrections) == pytest.approx(0, abs=1e-9)
        assert any(corrections) == (span.start <= EARLY_STEPS)


def test_the_random_iterate_follows_the_previous_step_size():
    chosen = random_iterate([1.0, 3.0, 0.0, 4.0, 100.0], (np.arange(8) + 0.5) / 8)
    assert chosen.tolist() == [2, 3, 3, 3, 5, 5, 5, 5]

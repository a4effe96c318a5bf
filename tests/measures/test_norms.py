import numpy as np
import pytest
import torch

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


def test_the_random_iterate_follows_the_previous_step_size():
    chosen = random_iterate([1.0, 3.0, 0.0, 4.0, 100.0], (np.arange(8) + 0.5) / 8)
    assert chosen.tolist() == [2, 3, 3, 3, 5, 5, 5, 5]

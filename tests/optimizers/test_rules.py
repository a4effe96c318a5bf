import numpy as np
import pytest
import torch

import optimizers
from tests.optimizers import papers
from tests.optimizers.driving import DECOUPLED, RULES, feed, normal

BETAS = {"beta1": 0.8, "beta2": 0.9}
CASES = [
    ("amsgrad", {**BETAS, "eps": 0.01}),
    ("rmsprop", {"beta": 0.9, "eps": 0.01}),
    ("adagrad", {"eps": 0.01}),
    ("adagrad_norm", {"beta": 2.0, "eps": 0.0, "delayed": True}),
    ("adagrad_norm", {"beta": 2.0, "eps": 0.1, "delayed": True}),
    ("adagrad_norm", {"beta": 2.0, "eps": 0.0, "delayed": False}),
    ("adagrad_delayed", {"beta": 2.0, "eps": 0.0}),
    ("adagrad_delayed", {"beta": 2.0, "eps": 0.1}),
    ("sgdm", {"momentum": 0.8}),
    ("sgd", {}),
    ("padam", {**BETAS, "eps": 0.01, "partial": 0.2}),
    ("yogi", {**BETAS, "eps": 0.01, "v0": 0.1}),
    ("adabelief", {**BETAS, "eps": 0.01}),
    ("lion", BETAS),
    ("signum", {"momentum": 0.8}),
    ("ademamix", {**BETAS, "beta3": 0.99, "alpha": 5.0, "warmup_steps": 60, "eps": 0.01}),
    ("adopt", {**BETAS, "eps": 0.5}),
    ("mars", {**BETAS, "gamma": 0.1, "eps": 0.01}),
]


def test_every_rule_has_a_transcription():
    assert {name for name, _ in CASES} == set(RULES)


@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-12), (torch.float32, 1e-5)])
@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
@pytest.mark.parametrize("name, hyper", CASES)
def test_100_steps_follow_the_paper(name, hyper, weight_decay, dtype, tolerance):
    start, gradients = normal(11), normal(100, 11, seed=1) * normal(100, 1, seed=2).exp()
    coupled, decoupled = (0, weight_decay) if name in DECOUPLED else (weight_decay, 0)
    x = start.numpy().copy()
    for move in getattr(papers, name)((g + coupled * x for g in gradients.numpy()), lr=0.03, **hyper):
        x -= move + 0.03 * decoupled * x

    matrix, vector, scalar = (part.to(dtype, copy=True) for part in start.split([6, 4, 1]))
    groups = [{"params": [matrix.view(2, 3), vector]}, {"params": [scalar.squeeze()]}]
    optimizer = optimizers.create(name, groups, lr=0.03, weight_decay=weight_decay, **hyper)
    np.testing.assert_allclose(feed(optimizer, gradients), x, rtol=tolerance, atol=tolerance)


def moves(name, gradients, **hyper):
    optimizer = optimizers.create(name, [torch.zeros(1)], **hyper)
    path = [0.0, *(feed(optimizer, torch.tensor([[g]])).item() for g in gradients)]
    return list(-np.diff(path))


@pytest.mark.parametrize("delayed, expected", [(True, [3, 1.2649]), (False, [0.9487, 0.7845])])
def test_adagrad_norm_by_hand(delayed, expected):
    found = moves("adagrad_norm", [3.0, 4.0], lr=1, beta=1, eps=0, delayed=delayed)
    assert found == pytest.approx(expected, abs=5e-5)


def test_amsgrad_is_not_its_namesake():
    assert moves("amsgrad", [1.0], lr=1, beta1=0.9, beta2=0.999, eps=0) == pytest.approx([3.1623], abs=5e-5)
    assert moves("torch_amsgrad", [1.0], lr=1, beta1=0.9, beta2=0.999) == pytest.approx([1])


@pytest.mark.parametrize("name", ["amsgrad", "rmsprop", "adagrad"])
def test_a_zero_eps_does_not_divide_zero_by_zero(name):
    assert moves(name, [0.0], eps=0) == [0]


def test_the_global_sum_does_not_stall_in_float32():
    optimizer = optimizers.create("adagrad_norm", [torch.zeros(1)])
    feed(optimizer, torch.tensor([[2.0**15], [1.0]]))
    optimizer.load_state_dict(optimizer.state_dict())
    feed(optimizer, torch.ones(2, 1))
    assert optimizer.state["shared"]["total"].item() == 2**30 + 3


def test_padam_with_a_square_root_is_torchs_amsgrad():
    hyper = {"lr": 0.01, "eps": 1e-30}
    ours = feed(optimizers.create("padam", [normal(5)], partial=0.5, **hyper), normal(100, 5))
    torch.testing.assert_close(
        ours, feed(torch.optim.Adam([normal(5)], amsgrad=True, **hyper), normal(100, 5))
    )

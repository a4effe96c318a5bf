"""What the authors' values do not reach: zero and missing gradients, missing graphs, large vocabularies."""

import pytest
import torch
from torch import nn

import optimizers
from tests.optimizers.driving import feed, normal, step_on


@pytest.mark.parametrize("name", ["ademamix", "adopt", "mars", "signum", "shampoo", "normuon", "psgd_kron"])
def test_a_matrix_learns_after_many_zero_gradients(name):
    optimizer = optimizers.create(name, [torch.zeros(3, 4)])
    assert not feed(optimizer, torch.zeros(300, 12)).any()
    assert (feed(optimizer, torch.ones(20, 12)) < 0).all()


@pytest.mark.parametrize("name", ["shampoo", "normuon", "psgd_kron"])
def test_the_state_of_a_large_embedding_is_of_its_own_order(name):
    table = nn.Embedding(50_304, 4)
    optimizer = optimizers.create(name, table)
    step_on(optimizer, lambda: table(torch.arange(9)).square().sum())
    values = optimizer.state[table.weight].values()
    parts = [
        each.values() if isinstance(each, dict) else each if isinstance(each, list) else [each]
        for each in values
    ]
    assert sum(x.numel() for part in parts for x in part if torch.is_tensor(x)) < 3 * table.weight.numel()


def test_sam_by_hand():
    """On f = ‖x‖²/2 from (3, 4), ρ = 5 doubles the gradient. With this ε, a step is lr·g/(|g| + 2)."""
    a, b = (torch.tensor([value], requires_grad=True) for value in (3.0, 4.0))
    optimizer = optimizers.create("sam", [{"params": [a]}, {"params": [b]}], lr=1, rho=5, eps=2)
    step_on(optimizer, lambda: (a * a + b * b).sum() / 2)
    assert [a.item(), b.item()] == pytest.approx([3 - 6 / 8, 4 - 8 / 10])


def test_adahessian_averages_a_short_last_block_alone():
    """The Hessian is diag(1, 3, 8) and the gradient at 1 is too, so blocks of two divide it by (2, 2, 8)."""
    x = torch.ones(1, 3, requires_grad=True)
    optimizer = optimizers.create("adahessian", [x], lr=1, eps=1e-12, block=2)
    step_on(optimizer, lambda: (torch.tensor([1, 3, 8]) * x * x).sum() / 2)
    assert x[0].tolist() == pytest.approx([0.5, -0.5, 0], abs=1e-5)


@pytest.mark.parametrize("name", ["sophia", "adahessian"])
def test_a_hessian_method_steps_a_weight_on_which_the_loss_is_linear(name):
    curved, linear = (torch.ones(2, requires_grad=True) for _ in range(2))
    step_on(optimizers.create(name, [curved, linear]), lambda: (curved.square() + linear).sum())
    assert (curved < 1).all() and (linear < 1).all() and linear.isfinite().all()


@pytest.mark.parametrize("name", ["sophia", "adahessian"])
def test_a_hessian_method_refuses_a_gradient_without_a_graph(name):
    with pytest.raises(optimizers.OptimizerError, match="create_graph=True"):
        feed(optimizers.create(name, [normal(3)]), normal(1, 3))


def test_ademamix_warms_up_alike_over_a_batch_of_seeds_and_from_a_momentum_of_zero():
    settings = {"lr": 0.1, "beta1": 0.0, "beta3": 0.9, "warmup_steps": 5}
    rule, x, gradients = (
        optimizers.batched("ademamix", **settings),
        torch.zeros(2, 3),
        normal(8, 2, 3).float(),
    )
    state = rule.init(x)
    for g in gradients:
        rule.step(x, g, state, torch.tensor(0.1))
    alone = feed(optimizers.create("ademamix", [torch.zeros(3)], **settings), gradients[:, 1])
    torch.testing.assert_close(x[1], alone)

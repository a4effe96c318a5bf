import copy
import io

import pytest
import torch

import optimizers
from optimizers.eager import PIECE, RuleOptimizer
from tests.optimizers.driving import PAPER_RULES, RULES, feed, normal


@pytest.mark.parametrize("name", RULES)
def test_the_gradient_is_left_alone(name):
    x = normal(5)
    feed(optimizers.create(name, [x], weight_decay=0.1), normal(2, 5, seed=1))
    assert torch.equal(x.grad, normal(2, 5, seed=1)[1])


def test_the_closure_runs_first_and_its_loss_is_returned():
    x = torch.tensor([3.0], requires_grad=True)

    def closure():
        loss = x.square().sum()
        loss.backward()
        return loss

    with torch.no_grad():
        assert optimizers.create("sgdm", [x], lr=0.25).step(closure) == 9
    assert x == 1.5


def test_a_stock_scheduler_sets_the_step_size():
    x = torch.zeros(1)
    optimizer = optimizers.create("sgdm", [x], lr=1, momentum=0)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0.5)
    for _ in range(3):
        feed(optimizer, torch.ones(1, 1))
        scheduler.step()
    assert x == -1.75


def test_groups_have_their_own_hyperparameters_and_one_norm():
    optimizer = optimizers.create("adagrad_norm", [torch.zeros(1)], lr=1, beta=11, delayed=False)
    optimizer.add_param_group({"params": [torch.zeros(1)], "lr": 2.0, "beta": 39.0})
    assert feed(optimizer, torch.tensor([[3.0, 4.0]])).tolist() == pytest.approx([-3 / 6, -2 * 4 / 8])


@pytest.mark.parametrize("name", RULES)
def test_a_missing_gradient_leaves_the_parameter_and_its_state(name):
    x, other, gradients = normal(3), normal(2), normal(4, 3, seed=1)
    optimizer = optimizers.create(name, [other, x], weight_decay=0.1)
    for g in gradients:
        x.grad = g
        optimizer.step()
        x.grad = None
        optimizer.step()
    assert torch.equal(other, normal(2))
    assert torch.equal(x, feed(optimizers.create(name, [normal(3)], weight_decay=0.1), gradients))


@pytest.mark.parametrize("name", PAPER_RULES)
def test_resuming_from_a_file_is_bitwise(name):
    gradients, file = normal(20, 7), io.BytesIO()
    first = optimizers.create(name, [torch.ones(7)], lr=0.02, weight_decay=0.1)
    x = feed(first, gradients[:9])
    torch.save(first.state_dict(), file)
    second = optimizers.create(name, [x])
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert torch.equal(feed(second, gradients[9:]), feed(first, gradients[9:]))


@pytest.mark.parametrize("name", ["amsgrad", "adagrad_norm"])
def test_copies_share_no_state(name):
    first = optimizers.create(name, [normal(3)])
    second = optimizers.create(name, [feed(first, normal(2, 3))])
    second.load_state_dict(first.state_dict())
    third = copy.deepcopy(first)
    a, b, c = (feed(each, normal(3, 3, seed=1)) for each in (first, second, third))
    assert torch.equal(a, b) and torch.equal(a, c)


@pytest.mark.parametrize("gradient_layout", [torch.channels_last, torch.contiguous_format])
@pytest.mark.parametrize("name", ["amsgrad", "adagrad_norm"])
def test_a_tensor_stepped_in_pieces_matches_small_ones(name, gradient_layout):
    start, g = normal(2, PIECE // 16, 3, 3), normal(2, PIECE // 16, 3, 3, seed=1)
    large, small = start.to(memory_format=torch.channels_last), list(start.clone())
    large.grad = g.to(memory_format=gradient_layout)
    small[0].grad, small[1].grad = g
    for params in ([large], small):
        optimizer = optimizers.create(name, params, weight_decay=0.1)
        optimizer.step()
        optimizer.step()
    torch.testing.assert_close(large, torch.stack(small), rtol=1e-12, atol=1e-12)


def test_a_sparse_gradient_is_taken_as_dense():
    table = torch.nn.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False, sparse=True)
    table(torch.tensor([1, 1])).sum().backward()
    optimizers.create("adagrad", table, lr=1).step()
    assert table.weight.flatten().tolist() == pytest.approx([0, -1, 0])


@pytest.mark.parametrize("name", RULES)
def test_small_tensors_stepped_as_one_match_each_alone(name, monkeypatch):
    def final_weights():
        filters = normal(4, 3, 2, 2).to(memory_format=torch.channels_last)
        params = [filters, normal(5, seed=1), normal(1, seed=2)[0], normal(3, seed=3).float()]
        optimizer = optimizers.create(name, params, weight_decay=0.1)
        for step in range(8):
            for index, x in enumerate(params):
                x.grad = None if step == index + 2 else normal(x.numel(), seed=step).view(x.shape).to(x)
            if step == 1:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
            if step == 7:
                del optimizer.state[params[1]]
            optimizer.step()
        return params

    together = final_weights()
    monkeypatch.setattr("optimizers.eager.is_small", lambda x: False)
    torch.testing.assert_close(together, final_weights())


def test_parameters_in_one_memory_both_take_their_step():
    x = torch.zeros(2, 2)
    transposed = x.T
    x.grad, transposed.grad = torch.ones(2, 2), torch.full((2, 2), 10.0)
    optimizers.create("sgdm", [x, transposed], lr=1).step()
    assert (x == -11).all()


def test_a_plug_in_rule_sees_small_tensors_in_their_own_shapes():
    class MatricesOnly(optimizers.Rule):
        elementwise = True

        def direction(self, g):
            return g * (g.dim() == 2)

    optimizer = RuleOptimizer([torch.zeros(1, 1), torch.zeros(1)], MatricesOnly(lr=1.0))
    assert feed(optimizer, torch.ones(1, 2)).tolist() == [-1, 0]

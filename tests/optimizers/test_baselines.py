import copy
import functools
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn, optim

import optimizers
from tests.optimizers import papers
from tests.optimizers.driving import BUILT_IN, ROOT, feed, normal, step_on

OUR_BETAS, THEIR_BETAS = {"beta1": 0.7, "beta2": 0.8, "eps": 0.01}, {"betas": (0.7, 0.8), "eps": 0.01}
MUON = functools.partial(optim.Muon, adjust_lr_fn="match_rms_adamw")


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.lstm, self.decoder = nn.Embedding(9, 4), nn.LSTM(4, 4), nn.Linear(4, 9)
        self.decoder.weight = self.embedding.weight


def convolutional():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3), nn.Linear(4, 2))


def names_where(optimizer, model, key):
    chosen = {x for group in optimizer.param_groups if group[key] for x in group["params"]}
    return {name for name, x in model.named_parameters() if x in chosen}


@pytest.mark.parametrize(
    "name, ours, cls, theirs",
    [
        ("sgd", {}, optim.SGD, {}),
        ("sgdm", {"momentum": 0.7}, optim.SGD, {"momentum": 0.7}),
        ("nesterov", {"momentum": 0.7}, optim.SGD, {"momentum": 0.7, "nesterov": True}),
        ("adam", OUR_BETAS, optim.Adam, THEIR_BETAS),
        ("adamw", OUR_BETAS, optim.AdamW, THEIR_BETAS),
        ("nadam", OUR_BETAS, optim.NAdam, THEIR_BETAS),
        ("nadamw", OUR_BETAS, optim.NAdam, {**THEIR_BETAS, "decoupled_weight_decay": True}),
        ("radam", OUR_BETAS, optim.RAdam, THEIR_BETAS),
        ("torch_amsgrad", OUR_BETAS, optim.Adam, {**THEIR_BETAS, "amsgrad": True}),
        ("torch_adagrad", {"eps": 0.01}, optim.Adagrad, {"eps": 0.01}),
        ("torch_rmsprop", {"beta": 0.7}, optim.RMSprop, {"alpha": 0.7}),
        ("adadelta", {"rho": 0.7}, optim.Adadelta, {"rho": 0.7}),
        ("adafactor", {"min_scale": 2.0}, optim.Adafactor, {"eps": (None, 2.0)}),
        ("muon", {"momentum": 0.7}, MUON, {"momentum": 0.7}),
    ],
)
def test_a_baseline_is_torchs_rule(name, ours, cls, theirs):
    both = {"lr": 0.02, "weight_decay": 0.1}
    found = feed(optimizers.create(name, [normal(3, 4)], **both, **ours), normal(100, 12))
    torch.testing.assert_close(found, feed(cls([normal(3, 4)], **both, **theirs), normal(100, 12)))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("name, cls", [("muon", MUON), ("adafactor", optim.Adafactor)])
def test_a_convolution_is_a_matrix_of_one_row_a_filter(name, cls, layout):
    filters, hyper = normal(4, 3, 2, 2), {"lr": 0.02, "weight_decay": 0.1}
    expected = feed(cls([filters.flatten(1).clone()], **hyper), normal(5, 48))
    found = feed(optimizers.create(name, [filters.to(memory_format=layout)], **hyper), normal(5, 48))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("name", ["muon", "soap", "normuon"])
def test_matrix_methods_are_adamw_on_a_vector(name):
    both = {"lr": 0.02, "weight_decay": 0.1}
    found = feed(optimizers.create(name, [normal(5)], **both, **OUR_BETAS), normal(20, 5))
    torch.testing.assert_close(found, feed(optim.AdamW([normal(5)], **both, **THEIR_BETAS), normal(20, 5)))


@pytest.mark.parametrize(
    "build, hidden",
    [
        (LanguageModel, {"lstm.weight_ih_l0", "lstm.weight_hh_l0"}),
        (convolutional, {"2.weight"}),
        (lambda: nn.Linear(3, 2), {"weight"}),
    ],
)
def test_muon_orthogonalizes_the_hidden_matrices(build, hidden):
    model = build()
    assert names_where(optimizers.create("muon", model), model, "hidden") == hidden


def test_soap_follows_the_paper_for_100_steps():
    gradients, hyper = normal(101, 4, 4, seed=1), {"lr": 0.02, "frequency": 7, **OUR_BETAS}
    x = normal(4, 4).numpy()
    for move in papers.soap(gradients.numpy(), **hyper):
        x = x - move - 0.02 * 0.1 * x
    found = feed(optimizers.create("soap", [normal(4, 4)], weight_decay=0.1, **hyper), gradients.flatten(1))
    np.testing.assert_allclose(found, x.flatten(), atol=1e-9)


@pytest.mark.parametrize("name", ["soap", "shampoo"])
def test_a_vocabulary_or_a_long_side_has_no_factor(name):
    model = LanguageModel()
    optimizer = optimizers.create(name, model, max_dim=10)
    feed(optimizer, normal(1, sum(x.numel() for x in model.parameters())))
    assert list(optimizer.state[model.embedding.weight]["factors"]) == [1]  # of 9 × 4
    assert list(optimizer.state[model.lstm.weight_hh_l0]["factors"]) == [1]  # of 16 × 4


@pytest.mark.parametrize("name", ["soap", "muon", "adafactor", "shampoo", "normuon", "psgd_kron"])
def test_a_gradient_that_is_not_finite_reaches_the_weights(name):
    assert feed(optimizers.create(name, [normal(3, 3)]), torch.full((12, 9), torch.nan)).isnan().all()


@pytest.mark.parametrize("name", BUILT_IN)
def test_frozen_parameters_are_left_out_and_tied_ones_count_once(name):
    model = LanguageModel()
    model.lstm.weight_hh_l0.requires_grad_(False)
    params = [x for group in optimizers.create(name, model).param_groups for x in group["params"]]
    assert sorted(map(id, params)) == sorted(id(x) for x in model.parameters() if x.requires_grad)


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_descends_on_one_vector_and_prints_nothing(name, capsys):
    x = torch.ones(5, requires_grad=True)
    optimizer = optimizers.create(name, [x], weight_decay=1e-4)
    for _ in range(10):
        step_on(optimizer, lambda: x.square().sum() / 2)
    assert x.norm() < torch.ones(5).norm()
    assert capsys.readouterr() == ("", "")


def test_schedule_free_is_scored_at_the_average_of_its_iterates():
    pytest.importorskip("schedulefree")
    x = torch.zeros(1, dtype=torch.float64)
    optimizer = optimizers.create("schedule_free_adamw", [x], lr=1, beta1=0.9, eps=1e-30)
    feed(optimizer, torch.ones(3, 1))  # z is −1, −2, −3
    with optimizers.evaluating(optimizer):
        assert x.item() == pytest.approx(-2)
    assert x.item() == pytest.approx(0.9 * -2 + 0.1 * -3)


def test_evaluating_leaves_no_trace():
    pytest.importorskip("schedulefree")
    plain = optimizers.create("schedule_free_adamw", [normal(500).float()], lr=0.3)
    evaluated = copy.deepcopy(plain)
    for g in normal(10, 1, 500):
        with optimizers.evaluating(evaluated):
            pass
        assert torch.equal(feed(evaluated, g), feed(plain, g))


@pytest.mark.parametrize(
    "name, package", [("prodigy", "prodigyopt"), ("schedule_free_adamw", "schedulefree")]
)
def test_a_missing_package_names_its_install_command(name, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    assert optimizers.describe(name)["settings"]["lr"] > 0
    with pytest.raises(optimizers.OptimizerError, match=f"pip install {package}"):
        optimizers.create(name, [torch.zeros(1)])


def test_listing_imports_no_optional_package_and_nothing_else_of_ours():
    script = (
        "import sys, optimizers; names = optimizers.names();"
        "assert not {'schedulefree', 'prodigyopt', 'torch._dynamo'} & set(sys.modules);"
        "optimizers.describe('amsgrad'); assert not {'bench', 'lightning'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)

"""Every optimizer on the suite's two models, made narrow."""

import pytest
import torch
from torch.nn.functional import cross_entropy

import optimizers
from bench.tasks.lstm import LSTM
from bench.tasks.resnet import ResNet18
from tests.optimizers.driving import BUILT_IN, step_on
from tests.tasks.test_models import NO_DROPOUT


def text():
    model, words = LSTM(vocabulary=20, embedding=8, hidden=8, **NO_DROPOUT), torch.randint(20, (2, 6))
    return model, lambda: cross_entropy(model.decoder(model(words).dropped).transpose(1, 2), words)


def image():
    model, images = ResNet18(4, width=8).to(memory_format=torch.channels_last), torch.randn(8, 3, 8, 8)
    return model, lambda: cross_entropy(model(images), torch.arange(8) % 4)


@pytest.mark.parametrize("family", [text, image])
@pytest.mark.parametrize("name", BUILT_IN)
def test_a_few_steps_lower_the_loss(name, family):
    torch.manual_seed(0)
    model, loss = family()
    optimizers.weight_roles(model, loss)
    optimizer = optimizers.create(name, model)
    start = loss().item()
    for _ in range(3):
        step_on(optimizer, loss, clip=0.25)
    with optimizers.evaluating(optimizer):
        assert loss().item() < start


def test_muon_leaves_the_stem_the_head_and_the_norms_to_adamw():
    model, loss = image()
    optimizers.weight_roles(model, loss)
    hidden = {
        x
        for group in optimizers.create("muon", model).param_groups
        if group["hidden"]
        for x in group["params"]
    }
    assert hidden == {x for x in model.blocks.parameters() if x.dim() == 4}

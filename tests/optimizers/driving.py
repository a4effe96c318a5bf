"""Feeds an optimizer given gradients."""

import importlib.util
import warnings
from pathlib import Path

import pytest
import torch

import optimizers
from bench.config.builtin_names import names
from bench.config.catalog import _read_builtin
from optimizers.stepping import declares_graph, weights_of

ROOT = Path(__file__).parents[2]
CONFIGS = {name: _read_builtin("optimizer", name) for name in names("optimizer")}
BUILT_IN = [
    pytest.param(
        name,
        marks=pytest.mark.skipif(
            not importlib.util.find_spec(config.get("requires", "torch")), reason="needs adabench[baselines]"
        ),
    )
    for name, config in CONFIGS.items()
]
PAPER_RULES = ["amsgrad", "rmsprop", "adagrad", "adagrad_norm", "adagrad_delayed", "sgdm"]
DECOUPLED = [
    *("adamw", "nadamw", "adafactor", "lion", "muon", "soap", "schedule_free_adamw", "prodigy", "ademamix"),
    *("adopt", "mars", "signum", "sophia", "shampoo", "normuon", "psgd_kron", "sam", "adahessian"),
]
RULES = [name for name in CONFIGS if optimizers.batched(name)]


def normal(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def step_on(optimizer, loss, clip=None):
    """Takes a step on what `loss` returns, with the closure and the graph that some optimizers need."""

    def closure():
        optimizer.zero_grad()
        with warnings.catch_warnings(action="ignore"):  # of the cycle between a weight and its gradient
            loss().backward(create_graph=declares_graph(optimizer))
        if clip:
            torch.nn.utils.clip_grad_norm_(weights_of(optimizer), clip)

    optimizer.step(closure)


def feed(optimizer, gradients):
    """Takes a step for each row of `gradients`, spread over all parameters. Returns them joined."""
    params = [x for group in optimizer.param_groups for x in group["params"]]
    for row in gradients:
        for x, g in zip(params, row.split([x.numel() for x in params]), strict=True):
            x.grad = torch.empty_like(x).copy_(g.view(x.shape))
        optimizer.step()
    return torch.cat([x.detach().flatten() for x in params])

"""The small run on which `reference_values.json` holds the result of each optimizer's authors' code."""

import math
import warnings

import torch
from torch import nn


def waves(*shape, phase):
    return (torch.arange(math.prod(shape), dtype=torch.float64).square() + phase).sin().view(shape)


def final_weights(build, shapes, steps, lr):
    """Returns the weights, joined, after the steps of the optimizer that `build` makes of two groups.

    The last tensor has its own group, with half the step size and no decay. The step size falls, the loss
    couples all weights, and each step has its own targets and its own seed.
    """
    weights = [nn.Parameter(waves(*shape, phase=index)) for index, shape in enumerate(shapes)]
    optimizer = build([{"params": weights[:-1]}, {"params": weights[-1:], "weight_decay": 0.0}])
    mixing = waves(50, sum(x.numel() for x in weights), phase=0.5) / 4

    def closure():
        optimizer.zero_grad()
        residuals = mixing @ torch.cat([x.flatten() for x in weights]) - waves(50, phase=t)
        loss = (1 + residuals.square()).sqrt().sum() * (1 + t % 3) / 8
        with warnings.catch_warnings(action="ignore"):  # of the cycle between a weight and its gradient
            loss.backward(create_graph=getattr(optimizer, "needs_graph", False))
        return loss

    for t in range(1, steps + 1):
        for group, share in zip(optimizer.param_groups, (1, 0.5), strict=True):
            group["lr"] = lr * share / t**0.25
        torch.manual_seed(t)
        closure()
        optimizer.step(closure)
    return torch.cat([x.detach().flatten() for x in weights])

"""A gradient that keeps its graph, for optimizers that differentiate it again, as AdaHessian does."""

import warnings

from lightning import LightningModule
from torch import Tensor, nn


def backward_with_graph(module: LightningModule, loss: Tensor) -> None:
    """Adds the gradient, with its graph, to `.grad`. `release_graphs` ends the cycle that torch warns of."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Using backward\(\) with create_graph=True")
        module.manual_backward(loss, create_graph=True)


def release_graphs(model: nn.Module) -> None:
    for x in model.parameters():
        if x.grad is not None:
            x.grad = x.grad.detach()

"""Optimizers that watch the model through hooks, or pass over a batch twice."""

import torch
from torch import nn


class CountsPasses(torch.optim.SGD):
    """Divides its step by the number of passes that its hooks have seen."""

    @staticmethod
    def parameter_groups(model):
        layer = next(layer for layer in model.modules() if isinstance(layer, nn.Linear))
        return [{"params": list(model.parameters()), "layer": layer}]

    def __init__(self, params, lr=0.1, late=False):
        self.layer, self.late = params[0].pop("layer"), late
        super().__init__(params, lr=lr)
        self.param_groups[0]["seen"] = 1
        if not late:
            self.watch()

    def watch(self):
        self.layer.register_forward_pre_hook(self.note)
        self.layer.weight.register_hook(self.note)

    def note(self, *_):
        self.param_groups[0]["seen"] += 1

    def step(self):
        if self.late and self.param_groups[0]["seen"] == 1:
            self.watch()
        for x in self.param_groups[0]["params"]:
            x.grad /= self.param_groups[0]["seen"]
        super().step()


class TwoPasses(torch.optim.SGD):
    """Sharpness-aware descent with a radius of zero, which is plain descent."""

    def step(self, closure):
        self.zero_grad()
        closure()
        super().step()

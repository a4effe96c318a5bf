"""Plain SGD that waits before each step for which $GATES holds a file `closed_<step>`."""

import os
import sys
import time
from pathlib import Path

import torch

DIRECTION = -1


class Gated(torch.optim.Optimizer):
    def __init__(self, params, lr=0.5, fails=False):
        super().__init__(params, {"lr": lr, "fails": fails, "steps": 0})

    def step(self, closure=None):
        loss = closure() if closure else None
        for group in self.param_groups:
            if group["fails"]:
                raise MemoryError("on purpose")
            group["steps"] += 1
            wait(group["steps"])
            for parameter in group["params"]:
                parameter.data.add_(parameter.grad, alpha=DIRECTION * group["lr"])
        return loss


def wait(step):
    if "bench.plugins.inspect_plugin" in sys.orig_argv:  # planning steps it on a toy model
        return
    gates = Path(os.environ["GATES"])
    while (gates / f"closed_{step}").exists():
        (gates / f"at_{step}.{os.getpid()}").touch()
        time.sleep(0.05)
    if (gates / f"at_{step}.{os.getpid()}").exists():
        time.sleep(1)  # a signal sent before the gate opened may still be on its way through the worker

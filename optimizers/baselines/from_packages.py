"""Baselines from their authors' own packages, which are imported only when one is created."""

import contextlib
import importlib
import importlib.util
import io
from types import ModuleType

from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from optimizers.errors import OptimizerError
from optimizers.registry import builtin


@builtin("schedule_free_adamw", limits={"beta1": "(0, 1)", "warmup_steps": "[0, inf)"})
def schedule_free_adamw(
    params: ParamsT,
    lr: float = 0.0025,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    warmup_steps: int = 0,
    weight_decay: float = 0.0,
) -> Optimizer:
    """Returned in training mode. Score it inside `optimizers.evaluating`."""
    optimizer = _package("schedulefree").AdamWScheduleFree(
        params, lr=lr, betas=(beta1, beta2), eps=eps, warmup_steps=warmup_steps, weight_decay=weight_decay
    )
    optimizer.train()
    return optimizer


@builtin("prodigy", limits={"d_coef": "(0, inf)"}, roles={"d_coef": "step_size", "lr": None})
def prodigy(
    params: ParamsT,
    lr: float = 1.0,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    d_coef: float = 1.0,
    weight_decay: float = 0.0,
) -> Optimizer:
    with contextlib.redirect_stdout(io.StringIO()):  # it announces its kind of weight decay
        return _package("prodigyopt").Prodigy(
            params, lr=lr, betas=(beta1, beta2), eps=eps, d_coef=d_coef, weight_decay=weight_decay
        )


def _package(name: str) -> ModuleType:
    if importlib.util.find_spec(name) is None:
        raise OptimizerError(
            f"the package {name} is missing; run: pip install {name} (or 'adabench[baselines]')"
        )
    return importlib.import_module(name)

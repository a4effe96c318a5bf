"""The rules that `torch.optim` has, with scalar hyperparameters."""

import functools
from collections.abc import Callable

from torch import optim
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from optimizers.registry import builtin


@builtin("adam", base=optim.Adam, fusable=True)
@builtin("adamw", base=optim.AdamW, fusable=True)
@builtin("torch_amsgrad", base=functools.partial(optim.Adam, amsgrad=True), fusable=True)
@builtin("nadam", base=optim.NAdam)
@builtin("nadamw", base=functools.partial(optim.NAdam, decoupled_weight_decay=True))
@builtin("radam", base=optim.RAdam)
def adam_like(
    base: Callable[..., Optimizer],
    params: ParamsT,
    lr: float = 0.001,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.0,
) -> Optimizer:
    return base(params, lr=lr, betas=(beta1, beta2), eps=eps, weight_decay=weight_decay)


@builtin("nesterov", limits={"momentum": "(0, 1)"})
def nesterov(params: ParamsT, lr: float = 0.1, momentum: float = 0.9, weight_decay: float = 0.0) -> Optimizer:
    return optim.SGD(params, lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=True)


@builtin("adadelta", limits={"rho": "[0, 1)"})
def adadelta(
    params: ParamsT, lr: float = 1.0, rho: float = 0.95, eps: float = 1e-6, weight_decay: float = 0.0
) -> Optimizer:
    return optim.Adadelta(params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay)


@builtin("torch_adagrad")
def adagrad(params: ParamsT, lr: float = 0.01, eps: float = 1e-10, weight_decay: float = 0.0) -> Optimizer:
    return optim.Adagrad(params, lr=lr, eps=eps, weight_decay=weight_decay)


@builtin("torch_rmsprop", limits={"beta": "[0, 1)"})
def rmsprop(
    params: ParamsT, lr: float = 0.001, beta: float = 0.99, eps: float = 1e-8, weight_decay: float = 0.0
) -> Optimizer:
    return optim.RMSprop(params, lr=lr, alpha=beta, eps=eps, weight_decay=weight_decay)

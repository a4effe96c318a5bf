"""The rules that `torch.optim` has, with scalar hyperparameters."""

import functools
from collections.abc import Callable

from torch import optim
from torch.optim import Optimizer
from torch.optim.optimizer import ParamsT

from optimizers.registry import register


def _adam_like(cls: Callable[..., Optimizer], can_fuse: bool = False) -> Callable[..., Optimizer]:
    def create(
        params: ParamsT,
        lr: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> Optimizer:
        optimizer = cls(params, lr=lr, betas=(beta1, beta2), eps=eps, weight_decay=weight_decay)
        for group in optimizer.param_groups if can_fuse else []:
            # Set on the group, it does not make Lightning refuse to clip, as the constructor's switch does.
            if all(x.is_cuda and x.is_floating_point() for x in group["params"]):
                group["fused"] = True
        return optimizer

    return create


register("adam")(_adam_like(optim.Adam, can_fuse=True))
register("adamw")(_adam_like(optim.AdamW, can_fuse=True))
register("nadam")(_adam_like(optim.NAdam))
register("nadamw")(_adam_like(functools.partial(optim.NAdam, decoupled_weight_decay=True)))
register("radam")(_adam_like(optim.RAdam))
register("torch_amsgrad")(_adam_like(functools.partial(optim.Adam, amsgrad=True), can_fuse=True))


@register("nesterov", limits={"momentum": "(0, 1)"})
def nesterov(params: ParamsT, lr: float = 0.1, momentum: float = 0.9, weight_decay: float = 0.0) -> Optimizer:
    return optim.SGD(params, lr=lr, momentum=momentum, weight_decay=weight_decay, nesterov=True)


@register("adadelta", limits={"rho": "[0, 1)"})
def adadelta(
    params: ParamsT, lr: float = 1.0, rho: float = 0.95, eps: float = 1e-6, weight_decay: float = 0.0
) -> Optimizer:
    return optim.Adadelta(params, lr=lr, rho=rho, eps=eps, weight_decay=weight_decay)


@register("torch_adagrad")
def adagrad(params: ParamsT, lr: float = 0.01, eps: float = 1e-10, weight_decay: float = 0.0) -> Optimizer:
    return optim.Adagrad(params, lr=lr, eps=eps, weight_decay=weight_decay)


@register("torch_rmsprop", limits={"beta": "[0, 1)"})
def rmsprop(
    params: ParamsT, lr: float = 0.001, beta: float = 0.99, eps: float = 1e-8, weight_decay: float = 0.0
) -> Optimizer:
    return optim.RMSprop(params, lr=lr, alpha=beta, eps=eps, weight_decay=weight_decay)

"""The cross-entropy of softly capped logits as one kernel. Under the cap, no power can overflow."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

LN2 = math.log(2)


class CappedLoss(torch.autograd.Function):
    """Returns the mean cross-entropy of z r, where r = (1 + z² / cap²)^−½. The derivative of z r is r³."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor, cap: float) -> Tensor:
        # These are r / ln 2, since a power of 2 takes a quarter of the time of one of e.
        factors = torch.addcmul(logits.new_full((), LN2**2), logits, logits, value=(LN2 / cap) ** 2).rsqrt_()
        powers, targets = (logits * factors).exp2_(), targets[:, None]
        totals, own = powers.sum(dim=1, keepdim=True), powers.gather(1, targets)
        errors = powers.scatter_(1, targets, own - totals)  # totals × (probabilities − one-hot targets)
        ctx.save_for_backward(errors, factors, totals)
        return (totals / own).log_().mean()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        errors, factors, totals = ctx.saved_tensors
        return factors.pow(3).mul_(errors).mul_(gradient * (LN2**3 / len(totals)) / totals), None, None

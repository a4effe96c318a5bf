"""The decoder and its cross-entropy, which are most of a narrow language model's work on a CPU.

With `one_pass`, the softmax is 2^x of logits in base 2, with no maximum subtracted. Its division moves to
the narrow matrices on either side. Logits too large for that take torch's own cross-entropy.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

LARGEST_LOG_TOTAL = 55.0  # float32 reaches e^88; the rest is room for the factors of the gradient
SCORED_LOGITS = 2**21  # at once, which stay in the cache


def decoder_loss(decoder: nn.Linear, hidden: Tensor, targets: Tensor, one_pass: bool) -> Tensor:
    """Returns the mean cross-entropy of `decoder(hidden)`, for `hidden` of shape [tokens, width]."""
    if one_pass and not torch.is_autocast_enabled("cpu"):
        powers, totals, losses = _softmax(_with_bias(decoder), hidden, targets)
        if _is_in_range(totals):
            return _MeanLoss.apply(hidden, decoder.weight, decoder.bias, targets, powers, totals, losses)
    return cross_entropy(decoder(hidden), targets)


@torch.no_grad()
def token_losses(decoder: nn.Linear, hidden: Tensor, targets: Tensor, one_pass: bool) -> Tensor:
    """Returns the cross-entropy of each token."""
    if one_pass and not torch.is_autocast_enabled("cpu"):
        weight, rows = _with_bias(decoder), max(128, SCORED_LOGITS // decoder.out_features)
        blocks = zip(hidden.split(rows), targets.split(rows), strict=True)
        totals, losses = map(torch.cat, zip(*(_softmax(weight, *block)[1:] for block in blocks), strict=True))
        if _is_in_range(totals):
            return losses
    return cross_entropy(decoder(hidden), targets, reduction="none")


def _is_in_range(totals: Tensor) -> bool:
    return bool(totals.log().abs().max() < LARGEST_LOG_TOTAL)


@torch.no_grad()
def _with_bias(decoder: nn.Linear) -> Tensor:
    """Returns the weight with the bias as a last column, where it needs no pass over the logits."""
    return torch.cat([decoder.weight, decoder.bias[:, None]], dim=1)


@torch.no_grad()
def _softmax(weight: Tensor, hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns e^logit for each token and word, its sum over the words, and each token's loss."""
    logits = pad(hidden, (0, 1), value=1).mul_(1 / math.log(2)) @ weight.T
    own = logits.gather(1, targets[:, None])[:, 0]
    totals = logits.exp2_().sum(dim=1)
    return logits, totals, (totals.log2() - own).mul_(math.log(2))


class _MeanLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, _bias: Tensor, *softmax: Tensor) -> Tensor:
        targets, errors, totals, losses = softmax
        errors[torch.arange(len(targets)), targets] -= totals  # totals × (probabilities − one-hot targets)
        ctx.save_for_backward(hidden, weight, errors, totals)
        return losses.mean()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        hidden, weight, errors, totals = ctx.saved_tensors
        scales = (gradient / len(hidden) / totals)[:, None]
        of_hidden, of_weight = (errors @ weight).mul_(scales), errors.T @ (hidden * scales)
        return of_hidden, of_weight, scales[:, 0] @ errors, None, None, None, None

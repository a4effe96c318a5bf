"""The parts of a transformer's block as kernels, each across several layers, for a CPU in float32.

A norm's gains multiply the weight that follows it, which is smaller than a batch. `heads` holds the queries,
keys and values, in the shape [3, rows, heads, time, head's width].
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import scaled_dot_product_attention

from bench.kernels.derivatives import inverse_rms, through_norm, weight_and_bias_gradients
from optimizers.torch_private import onednn_linear, softmax_backward

LONGEST_SHORT = 128  # tokens. With more, torch's attention gains by never holding all the scores

Turns = tuple[Tensor, Tensor]  # cosines and signed sines, of shape [time, 1, head's width]


class Heads(torch.autograd.Function):
    """Normalizes x and projects it to `heads`, whose queries and keys are normalized and turned."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gains: Tensor, weight: Tensor, bias: Tensor, head_width: int, turns: Turns | None
    ) -> Tensor:
        normalized, gained = x * (factors := inverse_rms(x)), weight * gains
        heads = _as_heads(onednn_linear(normalized, gained, bias), head_width).contiguous()
        head_factors = inverse_rms(queries_and_keys := heads[:2])
        _turn(queries_and_keys.mul_(head_factors), turns, direction=1, out=queries_and_keys)
        ctx.save_for_backward(heads, head_factors, normalized, factors, gains, weight, gained)
        ctx.turns = turns
        return heads

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        heads, head_factors, *layer = ctx.saved_tensors
        _, rows, _, time, head_width = heads.shape
        of_projected = heads.new_empty(heads.shape).view(rows, time, -1)
        of_heads = _as_heads(of_projected, head_width)
        # A turn keeps lengths, so it may as well have come before the norm.
        _turn(through_norm(gradient[:2], heads[:2], head_factors), ctx.turns, direction=-1, out=of_heads[:2])
        of_heads[2] = gradient[2]
        return *_through_norm_and_linear(of_projected, *layer), None, None


def attend(heads: Tensor, is_causal: bool, scale: float) -> Tensor:
    """Returns the values as attention mixes them, in the shape [rows, time, width]."""
    if heads.shape[-2] <= LONGEST_SHORT:
        mixed = _ShortAttention.apply(heads, is_causal, scale)
    else:
        query, key, value = heads.unbind()
        mixed = scaled_dot_product_attention(query, key, value, is_causal=is_causal, scale=scale)
    return mixed.transpose(1, 2).flatten(2)


class _ShortAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, heads: Tensor, is_causal: bool, scale: float) -> Tensor:
        (query, key, value), time = heads.flatten(1, 2).unbind(), heads.shape[-2]
        mask = heads.new_full((time, time), -math.inf if is_causal else 0).triu_(1)
        shares = torch.baddbmm(mask, query, key.mT, alpha=scale).softmax(dim=-1)
        ctx.save_for_backward(query, key, value, shares)
        ctx.scale = scale
        return torch.bmm(shares, value).view(heads.shape[1:])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        query, key, value, shares = ctx.saved_tensors
        of_heads, of_mixed = gradient.new_empty(3, *gradient.shape), gradient.flatten(0, 1)
        of_query, of_key, of_value = of_heads.flatten(1, 2).unbind()
        of_scores = softmax_backward(torch.bmm(of_mixed, value.mT), shares, -1, shares.dtype)
        of_query.baddbmm_(of_scores, key, beta=0, alpha=ctx.scale)
        of_key.baddbmm_(of_scores.mT, query, beta=0, alpha=ctx.scale)
        of_value.baddbmm_(shares.mT, of_mixed, beta=0)
        return of_heads, None, None


class ResidualMLP(torch.autograd.Function):
    """Returns x + down(relu(up(norm(x)))²)."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, gains: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor
    ) -> Tensor:
        normalized, gained = x * (factors := inverse_rms(x)), up * gains
        positive = onednn_linear(normalized, gained, up_bias, then="relu")
        ctx.save_for_backward(positive, down, normalized, factors, gains, up, gained)
        return onednn_linear(positive * positive, down, down_bias).add_(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        positive, down, *layer = ctx.saved_tensors
        of_down = weight_and_bias_gradients(gradient, positive * positive)
        of_hidden = onednn_linear(gradient, (2 * down).T).mul_(positive)
        of_x, *of_up = _through_norm_and_linear(of_hidden, *layer)
        return of_x.add_(gradient), *of_up, *of_down


def _through_norm_and_linear(
    gradient: Tensor, normalized: Tensor, factors: Tensor, gains: Tensor, weight: Tensor, gained: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the gradients of x, the gains, the weight and the bias, given that of linear(norm(x))."""
    of_gained, of_bias = weight_and_bias_gradients(gradient, normalized)
    of_gains = (of_gained * weight).sum(dim=0)
    of_x = through_norm(onednn_linear(gradient, gained.T), normalized, factors)
    return of_x, of_gains, of_gained.mul_(gains), of_bias


def _as_heads(projected: Tensor, head_width: int) -> Tensor:
    """Returns a view of [rows, time, 3 × width] in the shape of `heads`."""
    return projected.unflatten(-1, (3, -1, head_width)).permute(2, 0, 3, 1, 4)


def _turn(x: Tensor, turns: Turns | None, direction: int, out: Tensor) -> None:
    """Writes x to `out`, turned forwards (1) or back (−1). It overwrites x too."""
    if turns is None:
        out.copy_(x)
    else:
        (cosines, sines), partners = turns, x.roll(x.shape[-1] // 2, dims=-1)
        torch.addcmul(x.mul_(cosines[:, 0]), partners, sines[:, 0], value=direction, out=out)

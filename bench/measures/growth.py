"""The growth rate s of Zhou et al.: ‖g_{1:T,i}‖₂ ≤ G∞·T^s for every coordinate i."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from bench.measures.norms import in_memory_order

POINTS_PER_DECADE = 12
FOLD_STEPS = 256


def is_recorded(step: int) -> bool:
    """Whether C(t) is kept at this step. The grid is log-spaced, and does not depend on the run's length."""
    return step == 1 or _grid_index(step) > _grid_index(step - 1)


def _grid_index(step: int) -> int:
    return math.floor(POINTS_PER_DECADE * math.log10(step) + 1e-9)


class SquareSums:
    """Σ_t g²_{t,i} for every coordinate.

    A float32 sum stalls over a million steps, and a float64 one is slow to add to. So steps go into
    `recent`, which the caller folds into the float64 `earlier` every `FOLD_STEPS` steps.
    """

    def __init__(self, like: Sequence[Tensor]) -> None:
        self.recent = [torch.zeros_like(x, dtype=torch.promote_types(x.dtype, torch.float32)) for x in like]
        self.earlier = [torch.zeros_like(x, dtype=torch.float64) for x in like]

    def add(self, gradients: Sequence[Tensor]) -> None:
        torch._foreach_addcmul_(self.recent, list(gradients), list(gradients))

    def fold(self) -> None:
        for earlier, recent in zip(self.earlier, self.recent, strict=True):
            earlier += recent
            recent.zero_()

    def largest_norms(self) -> Tensor:
        """max_i ‖g_{1:t,i}‖₂ of each tensor."""
        pairs = zip(self.earlier, self.recent, strict=True)
        return torch.stack([in_memory_order(earlier + recent).max() for earlier, recent in pairs]).sqrt_()

    def history_norms(self, index: int) -> Tensor:
        """‖g_{1:t,i}‖₂ for each coordinate of one tensor."""
        return (self.earlier[index] + self.recent[index]).sqrt_()


def growth_metrics(steps: Sequence[int], largest: Tensor, mean: Tensor, g_inf: Tensor) -> dict[str, Tensor]:
    """s in its variants, for each of any leading dimensions (layers, or seeds).

    `largest[..., k]` is C(t) = max_i ‖g_{1:t,i}‖₂ at t = `steps[k]`, the last of which is T; `mean` is the
    mean over i at T. Where a variant is undefined, as at T = 1, it is not finite.
    """
    log_t = torch.tensor(steps, dtype=torch.float64, device=largest.device).log()
    log_c = largest.double().log()
    # C(t) is zero until the first gradient that is not, and has no logarithm there.
    fitted = (log_t >= log_t[-1] / 2 - 1e-12) & (largest > 0)
    centred = (log_t - (log_t * fitted).sum(-1, keepdim=True) / fitted.sum(-1, keepdim=True)) * fitted
    return {
        "s": log_c[..., -1] / log_t[-1],
        "g_inf": g_inf.double(),
        "s_normalized": (
            (log_c[..., -1] - g_inf.double().log()) / log_t[-1].where(log_t[-1] > 0, math.nan)
        ).clamp(0, 0.5),
        "s_slope": (centred * log_c.where(fitted, 0)).sum(-1) / centred.square().sum(-1),
        "s_mean": mean.double().log() / log_t[-1],
    }


def ceiling(clip: float, steps: int) -> float:
    """The most that s can be when gradients are clipped at `clip`."""
    return 0.5 + math.log(clip) / math.log(steps) if steps > 1 else math.nan

"""AdEMAMix, from Pagliardini, Ablin and Grangier, "The AdEMAMix Optimizer: Better, Faster, Older"."""

import torch
from torch import Tensor

from optimizers.registry import builtin
from optimizers.rule import Rule, State, zeros


@builtin("ademamix", limits={"beta3": "(0, 1)", "alpha": "[0, inf)", "warmup_steps": "[0, inf)"})
class AdEMAMix(Rule):
    """Adds `alpha` times a slow momentum m₂, which has no bias correction, to AdamW's momentum m₁.

    Over `warmup_steps`, α rises linearly from 0, and m₂'s half-life from that of m₁.
    """

    lr: float = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    beta3: float = 0.9999
    alpha: float = 2.0
    warmup_steps: int = 0
    eps: float = 1e-8

    elementwise = traceable = True
    decoupled = True

    def init(self, x: Tensor) -> State:
        return zeros(x, "m1", "m2", "v")

    def direction(self, g: Tensor, t: int, m1: Tensor, m2: Tensor, v: Tensor) -> Tensor:
        alpha, beta3 = self._warmed_up(t) if self.warmup_steps else (self.alpha, self.beta3)
        m1.lerp_(g, 1 - self.beta1)
        m2.add_((g - m2).mul_(1 - beta3))
        v.lerp_(g * g, 1 - self.beta2)
        mixed = (m1 / (1 - self.beta1**t)).add_(m2 * alpha)
        return mixed.div_((v / (1 - self.beta2**t)).sqrt_().add_(self.eps))

    def _warmed_up(self, t: int) -> tuple[Tensor, Tensor]:
        """Returns α and β₃ at step t. A half-life is proportional to 1 / log β."""
        step, start, end = (
            torch.as_tensor(each, dtype=torch.float64) for each in (t, self.beta1, self.beta3)
        )
        share = (step / self.warmup_steps).clamp(max=1)
        return share * self.alpha, (1 / ((1 - share) / start.log() + share / end.log())).exp()

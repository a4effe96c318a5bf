"""The growth rate s of Zhou et al.: ‖g_{1:T,i}‖₂ ≤ G∞·T^s for every coordinate i."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from bench.measures.measurement import Measurement, Step, Subject, Values
from bench.metrics import Metric
from bench.norms import in_memory_order, largest_entries
from optimizers.torch_private import foreach_addcmul_

POINTS_PER_DECADE = 12
FOLD_STEPS = 256


def is_recorded(step: int) -> bool:
    """Whether C(t) is kept at this step. The grid is log-spaced, and does not depend on the run's length."""
    return step == 1 or _grid_index(step) > _grid_index(step - 1)


def _grid_index(step: int) -> int:
    return math.floor(POINTS_PER_DECADE * math.log10(step) + 1e-9)


class Growth(Measurement):
    """Sums g²_{t,i} over t for every coordinate i, and follows C(t) = max_i ‖g_{1:t,i}‖₂.

    A float32 sum stalls over a million steps, and a float64 one is slow to add to. So steps go into
    `recent`, which is folded into the float64 `earlier` every `FOLD_STEPS` steps.
    """

    metrics = (
        Metric("s", "growth rate s", ".3f", headline=True),
        Metric("s_ceiling", "ceiling on s from clipping", ".3f"),
        Metric("s_normalized", "s, normalized by G∞", ".3f"),
        Metric("s_slope", "s, as a log-log slope", ".3f"),
        Metric("s_mean", "s, of the mean coordinate", ".3f"),
        Metric("g_inf", "largest gradient entry, after any clipping"),
        Metric("g_inf_unclipped", "largest gradient entry G∞, before clipping", optional=True),
    )
    traceable = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        weights = subject.weights.values()
        self.recent = [
            torch.zeros_like(x, dtype=torch.promote_types(x.dtype, torch.float32)) for x in weights
        ]
        self.earlier = [torch.zeros_like(x, dtype=torch.float64) for x in weights]
        self.peaks = subject.zeros(len(weights))  # max over t of ‖g_t‖∞, for each weight tensor
        self.unclipped_peak = subject.zeros()  # the same over all of them, before clipping
        self.knows_unclipped = True  # of every step so far
        self.recorded: dict[int, Tensor] = {}  # C(t) of each weight tensor

    def observe(self, step: Step) -> None:
        foreach_addcmul_(self.recent, step.gradients, step.gradients)
        if self.subject.seeds:
            largest = torch.stack([g.abs().amax(dim=1) for g in step.gradients])
        else:
            largest = largest_entries(step.gradients)
        self.peaks.copy_(self.peaks.maximum(largest))
        if step.unclipped_peak is not None:
            self.unclipped_peak.copy_(self.unclipped_peak.maximum(step.unclipped_peak))

    def after_step(self, t: int) -> None:
        if t % FOLD_STEPS == 0:
            for earlier, recent in zip(self.earlier, self.recent, strict=True):
                earlier += recent
                recent.zero_()
        if is_recorded(t):
            self.recorded[t] = self._largest(t)

    def _sums(self) -> Iterator[Tensor]:
        """Yields Σ_t g²_{t,i} of each weight tensor, with a seed's coordinates along the last dimension."""
        for earlier, recent in zip(self.earlier, self.recent, strict=True):
            yield earlier + recent if self.subject.seeds else in_memory_order(earlier + recent)

    def _largest(self, t: int) -> Tensor:
        """Returns C(t) of each weight tensor, at the present step t."""
        if t in self.recorded:
            return self.recorded[t]
        return torch.stack([sums.amax(dim=-1) for sums in self._sums()]).sqrt_()

    def history(self, t: int, is_curve_point: bool, is_last: bool) -> Values:
        return {"growth": self._largest(t).amax(dim=0)} if t in self.recorded or is_last else {}

    def results(self, t: int) -> Values:
        overall = self._measure(t, {"": list(self._trained().values())})[""]
        del overall["growth"]
        if self.knows_unclipped:
            overall["g_inf_unclipped"] = overall["g_inf"].maximum(self.unclipped_peak.cpu())
        return overall | ({"s_ceiling": ceiling(self.subject.clip, t)} if self.subject.clip else {})

    def details(self, t: int) -> dict[str, Any]:
        """Returns as `layers` the same metrics, and the curve C(t), of each module that holds weights."""
        members: dict[str, list[int]] = {}
        for name, index in self._trained().items():
            members.setdefault(name.rpartition(".")[0] or name, []).append(index)
        layers = self._measure(t, members)
        for layer in layers.values():
            points = [[step, float(value)] for step, value in layer.pop("growth")]
            layer |= {name: float(value) for name, value in layer.items()} | {"growth": points}
        return {"layers": layers}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Loads a checkpoint's state. An earlier version's has only the peaks after clipping."""
        super().load_state_dict({"knows_unclipped": not self.subject.clip} | state)

    def _trained(self) -> dict[str, int]:
        """Numbers the weight tensors, less those of a frozen part, whose zeros would dilute `s_mean`."""
        pairs = enumerate(zip(self.subject.weights.items(), self.peaks.cpu(), strict=True))
        return {
            name: index for index, ((name, x), peak) in pairs if self.subject.seeds or x.requires_grad or peak
        }

    def _measure(self, t: int, members: dict[str, list[int]]) -> dict[str, Values]:
        """Returns the metrics and the curve of each named set of weight tensors."""
        recorded = {step: values.cpu() for step, values in (self.recorded | {t: self._largest(t)}).items()}
        curves, peaks = torch.stack(list(recorded.values()), dim=-1), self.peaks.cpu()
        totals = torch.stack([sums.sqrt_().sum(dim=-1) for sums in self._sums()]).cpu()
        sizes = torch.tensor([x.numel() // math.prod(self.subject.seeds) for x in self.recent])
        found = {}
        for name, indices in members.items():
            curve, mean = curves[indices].amax(dim=0), totals[indices].sum(dim=0) / sizes[indices].sum()
            values: Values = growth_metrics(list(recorded), curve, mean, peaks[indices].amax(dim=0))
            found[name] = values | {"growth": list(zip(recorded, curve.unbind(-1), strict=True))}
        return found


def growth_metrics(steps: Sequence[int], largest: Tensor, mean: Tensor, g_inf: Tensor) -> dict[str, Tensor]:
    """Returns s in its variants, for each of any leading dimensions (layers, or seeds).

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
    """Returns the most that s can be when gradients are clipped at `clip`."""
    return 0.5 + math.log(clip) / math.log(steps) if steps > 1 else math.nan

"""Quantiles of a true value over seeds, where each seed has only an estimate of it. Larger is worse."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bench.stats.quantiles import median, nan_as_worst, quantile

Array = NDArray[np.float64]
MOSTLY_NOISE = 0.5  # of the variance between seeds
SURE_NOISE = 0.5  # of a reported variance, which errs high. Removing too much would flatter a tail
USUAL_ERROR = 0.05


@dataclass(frozen=True)
class Estimates:
    """Each seed's unbiased estimate, its standard error and its 95% interval. NaN or inf has diverged."""

    values: Array
    errors: Array
    low: Array
    high: Array

    @property
    def noise_share(self) -> float | None:
        """How much of the variance between seeds is the estimates' own."""
        values, errors = self._finite
        variance = values.var(ddof=1) if len(values) > 1 else 0
        return min(1.0, float(np.mean(errors**2) / variance)) if variance > 0 else None

    @property
    def is_mostly_noise(self) -> bool:
        return (self.noise_share or 0) > MOSTLY_NOISE

    @property
    def tighter_error(self) -> float | None:
        """A relative error for each seed that would halve the noise, if that is most of the spread."""
        if not self.is_mostly_noise:
            return None
        values, errors = self._finite
        relative = np.sqrt(np.mean(errors**2)) / max(values.mean(), np.finfo(float).tiny)
        return float(f"{min(USUAL_ERROR, max(0.001, relative / 2)):.1g}")

    def denoised(self) -> Array:
        """Returns the values drawn towards their mean, so that their spread is nearer to the true values'."""
        values, errors = self._finite
        found = nan_as_worst(self.values)
        if len(values) > 1 and errors.any():
            noise = SURE_NOISE * errors**2
            true = max(0.0, values.var(ddof=1) - noise.mean())
            kept = np.sqrt(np.divide(true, true + noise, out=np.ones(len(values)), where=errors > 0))
            found[np.isfinite(found)] = values.mean() + kept * (values - values.mean())
        return np.maximum(found, 0)

    @property
    def _finite(self) -> tuple[Array, Array]:
        is_finite = np.isfinite(self.values)
        return self.values[is_finite], np.nan_to_num(self.errors[is_finite])


@dataclass(frozen=True)
class TrueQuantile:
    value: float  # an estimate of it
    bound: float | None  # that covers it; None with fewer than `seeds_needed` seeds
    seeds_needed: int
    at_most: (
        float | None
    )  # what to show in place of `value`, if that says more of the noise than of the truth


def true_quantile(seeds: Estimates, delta: float, confidence: float = 0.95) -> TrueQuantile:
    """Returns the (1 − δ)-quantile of the true values.

    Noise widens the tails, so the value is taken from the `denoised` values. The bound is the usual
    order statistic, but of the intervals' upper ends, which lie above the true values.
    """
    value = quantile(seeds.denoised() if delta < 0.5 else np.maximum(seeds.values, 0), delta).value
    upper = quantile(seeds.high, delta, confidence)
    at_most = median(seeds.high) if delta == 0.5 else upper.value
    may_be_zero = quantile(seeds.low, delta).value == 0 < at_most
    is_noisy_tail = delta < 0.5 and (seeds.is_mostly_noise or 2 * value < at_most < math.inf)
    is_unknown = math.isfinite(value) and (may_be_zero or is_noisy_tail)
    return TrueQuantile(
        min(value, upper.value), upper.bound, upper.seeds_needed, at_most if is_unknown else None
    )

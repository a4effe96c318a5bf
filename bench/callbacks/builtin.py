"""The built-in measurements as callbacks."""

from typing import Any

from bench.callbacks.adapter import MeasurementCallback
from bench.config.settings import DEFAULT_DRAWS
from bench.measures import noise, sharpness, smoothness
from bench.measures.gradient_norm import ProbedNorm
from bench.measures.growth import Growth
from bench.measures.measurement import Measurement
from bench.measures.minibatch_norm import MinibatchNorm
from bench.probes.draws import Losses


class GrowthRate(MeasurementCallback):
    """Measures s on the gradients that the optimizer consumes: after clipping, at every step.

    `metrics` has `s`, `s_normalized`, `s_slope`, `s_mean`, `g_inf`, `g_inf_unclipped` and, if the `Trainer`
    clips, `s_ceiling`. `layers` has the same for each module that holds parameters, with its curve C(t).
    """

    takes_norms = False

    def __init__(self) -> None:
        super().__init__(Growth)

    @property
    def layers(self) -> dict[str, dict[str, Any]]:
        return self.details.get("layers", {})


class GradientNorm(MeasurementCallback):
    """Estimates (1/(T−1)) Σ_{t=2..T} ‖∇f(x_t)‖² without bias, from probes at a few steps.

    `metrics` has `avg_sq_grad_norm` and `min_sq_grad_norm`, each with its `_se`, `_low` and `_high`, and
    `noise_variance`, `probe_passes`, `avg_sq_minibatch_grad_norm` and `clipped_fraction`. Unless training
    ended at the step that was planned, `probed_until` is the last step that the estimate covers. The
    arguments are those of `MeasurementCallback`, but by default the probes get a few percent of the run.
    """

    further: tuple[type[Measurement], ...] = ()  # that a subclass adds

    def __init__(
        self,
        strata: int | None = None,
        draws: int = DEFAULT_DRAWS,
        steps: int | None = None,
        seed: int | None = None,
        losses: Losses | None = None,
        error: float | None = None,
    ) -> None:
        kinds = [MinibatchNorm] if strata == 0 else [ProbedNorm, MinibatchNorm]
        super().__init__(
            *kinds,
            *self.further,
            strata=strata,
            draws=draws,
            steps=steps,
            seed=seed,
            losses=losses,
            error=error,
        )


class Smoothness(GradientNorm):
    """Adds `smoothness`, `smoothness_l0`, `smoothness_l1` and `initial_gap` to `GradientNorm`'s metrics.

    The last needs an attribute `lower_bound` on the module. `history` has each probed step's value.
    """

    further = (smoothness.Smoothness,)


class Sharpness(GradientNorm):
    """Adds `sharpness` at the last weights to `GradientNorm`'s metrics. `history` has it at a few steps."""

    further = (sharpness.Sharpness,)


class GradientNoise(GradientNorm):
    """Adds `noise_top_variance`, `noise_tail_index` and `gradient_alignment` to `GradientNorm`'s metrics."""

    further = (noise.GradientNoise,)


class Assumptions(GradientNorm):
    """Does the work of `Smoothness`, `Sharpness` and `GradientNoise` on one set of probes."""

    further = (*Smoothness.further, *Sharpness.further, *GradientNoise.further)

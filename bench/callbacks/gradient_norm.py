"""The true average squared gradient norm, beside the minibatch norm that trainers log."""

import math
from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor
from torch.optim import Optimizer

from bench.callbacks import probing, weights
from bench.callbacks.observer import StepObserver
from bench.measures import strata as stratification
from bench.measures.norms import squared_norm
from datamodules.streams import stream

SCORING_DRAWS_PER_STRATUM = 0.5


class GradientNorm(StepObserver):
    """Estimates (1/(T−1)) Σ_{t=2..T} ‖∇f(x_t)‖² without bias, from `draws` minibatches at a few random steps.

    `metrics` has `avg_sq_grad_norm`, `avg_sq_grad_norm_se`, `min_sq_grad_norm`, `noise_variance`,
    `avg_sq_minibatch_grad_norm` and `clipped_fraction`. If training ends before or after the step that was
    planned, the first four cover only t ≤ `probed_until`, a key that is then present.

    Args:
        strata: spans of the run, each probed twice; by default as many as a few percent of the time allow.
        draws: independent minibatches at each probe.
        steps: T, by default the `Trainer`'s own estimate.
        seed: of the probes' random streams, by default torch's initial seed.
        losses: how to draw a minibatch and take its loss, as `probing.Losses` describes. By default the
            module's `training_step` gets batches from its `DataLoader`.
    """

    def __init__(
        self,
        strata: int | None = None,
        draws: int = 2,
        steps: int | None = None,
        seed: int | None = None,
        losses: probing.Losses | None = None,
    ) -> None:
        if draws < 2:
            raise ValueError(f"draws={draws}, but an unbiased estimate needs at least 2.")
        self._strata, self._draws, self._total, self._seed, self._losses = strata, draws, steps, seed, losses
        super().__init__()

    def reset(self) -> None:
        super().reset()
        self.paused = False  # set before stopping a run that will resume: the end is not yet the end
        self._plan: dict[str, Any] = {}  # the seed, the strata, and the two steps of each
        self._probes: dict[int, list[tuple[float, float]]] = {}  # U and σ² of each probe of a step
        self._least: dict[str, Any] = {}  # the probed step with the smallest U, and its weights
        self._totals = torch.zeros(2, dtype=torch.float64)  # Σ ‖g_t‖² before clipping; clipped steps
        self._early = torch.zeros(stratification.EARLY_STEPS, dtype=torch.float64)  # the first ‖g_t‖²
        self._unclipped: Tensor | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._totals, self._early = self._totals.to(pl_module.device), self._early.to(pl_module.device)
        self._latest = torch.zeros_like(self._totals)
        self._plan = self._plan or self._make_plan(trainer)
        self._due = [step for pair in self._plan["pairs"] for step in pair]
        self._due_steps = set(self._due)
        if self._due:
            self._draw = self.drawer(trainer)

    def drawer(self, trainer: Trainer) -> probing.Drawer:
        losses = self._losses or probing.training_step_losses(trainer)
        return lambda parameters, rng: probing.draw(trainer.lightning_module, parameters, losses, rng)

    def _make_plan(self, trainer: Trainer) -> dict[str, Any]:
        if self._strata == 0:
            return {"pairs": []}
        total = self._total or trainer.estimated_stepping_batches
        if not 0 < total < math.inf:
            raise ValueError("GradientNorm needs the run's length. Set max_steps, or pass steps=.")
        seed = trainer.strategy.broadcast(torch.initial_seed()) if self._seed is None else self._seed
        count = self._strata or stratification.default_strata(int(total), self._draws)
        strata = stratification.split(int(total), count)
        pairs = stratification.choose(strata, stream(seed, "probed steps"))
        return {"seed": seed, "strata": [(span.start, span.stop) for span in strata], "pairs": pairs}

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        step = self.steps + 1  # the weights are x_step
        if step not in self._due_steps or step in self._probes:
            return
        if pl_module.device.type == "cuda":
            torch.cuda.synchronize(pl_module.device)  # the steps that are still queued are not probe time
        with self.timed():
            repeats = range(self._due.count(step))
            self._probes[step] = [self._probe(self._draws, step, repeat) for repeat in repeats]
            estimate = self.probed(step)["sq_grad_norm"]
            if estimate < self._least.get("estimate", math.inf):
                self._least = {"step": step, "estimate": estimate, "weights": weights.snapshot(pl_module)}

    def _probe(self, draws: int, *position: int) -> tuple[float, float]:
        rngs = [stream(self._plan["seed"], "probe", *position, draw) for draw in range(draws)]
        trained: list[Tensor] = [x for x in self.parameters.values() if x.requires_grad]
        return probing.probe(self._draw(trained, rng) for rng in rngs)

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not pl_module.automatic_optimization:  # the module may clip before it calls the optimizer
            self._note_unclipped(trainer, is_scaled=True)

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer
    ) -> None:
        if pl_module.automatic_optimization:
            self._note_unclipped(trainer, is_scaled=getattr(optimizer, "_step_supports_amp_scaling", False))

    @torch.no_grad()
    def _note_unclipped(self, trainer: Trainer, is_scaled: bool) -> None:
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        with self.timed():
            self._unclipped = squared_norm(
                self.gradients(scaler.get_scale() if scaler and is_scaled else None)
            )

    def before_clipping(self, gradients: list[Tensor]) -> Tensor:
        """‖g_t‖² as it was before clipping, and 1 if it was clipped."""
        consumed = squared_norm(gradients)
        unclipped = consumed if self._unclipped is None else self._unclipped
        return torch.stack([unclipped, (consumed < unclipped).double()])

    def accumulate(self, gradients: list[Tensor]) -> None:
        self._totals += self._latest.copy_(self.before_clipping(gradients))

    def note_step(self) -> None:
        if self.steps <= len(self._early):
            self._early[self.steps - 1].copy_(self._latest[0])

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._least and not self.paused:
            # The least of noisy values is biased low, so the chosen point is scored on draws of its own.
            draws = max(self._draws, round(SCORING_DRAWS_PER_STRATUM * len(self._plan["pairs"])))
            with self.timed(), weights.restored(pl_module):
                weights.load(pl_module, self._least["weights"])
                self._least["score"] = self._probe(draws, 0, 0)[0]
        super().on_train_end(trainer, pl_module)

    @property
    def least(self) -> tuple[int, weights.Weights] | None:
        """The t of the probed x_t with the smallest estimate, and its weights."""
        return (self._least["step"], self._least["weights"]) if self._least else None

    @property
    def minibatch_total(self) -> float:
        """Σ ‖g_t‖² so far, before clipping."""
        return float(self._totals[0])

    def probed(self, step: int) -> dict[str, float]:
        """The estimates at x_step, if it was probed."""
        if step not in self._probes:
            return {}
        estimate, noise = (sum(values) / len(values) for values in zip(*self._probes[step], strict=True))
        return {"sq_grad_norm": estimate, "noise_variance": noise}

    @property
    def metrics(self) -> dict[str, float]:
        if not self.steps:
            return {}
        mean, clipped = (self._totals / self.steps).tolist()
        return self._probe_metrics() | {"avg_sq_minibatch_grad_norm": mean, "clipped_fraction": clipped}

    def _probe_metrics(self) -> dict[str, float]:
        # A stratum counts once all its steps are past; which of them were drawn must not decide that.
        passed = [range(*ends) for ends in self._plan.get("strata", []) if ends[1] - 1 <= self.steps]
        if not passed:
            return {}
        early, estimates, noises = self._early[: self.steps].cpu().numpy(), [], []
        for stratum, (a, b) in zip(passed, self._plan["pairs"], strict=False):
            pair = [(a, *self._probes[a][0]), (b, *self._probes[b][-1])]
            estimates.append([u + stratification.spike_correction(early, stratum, t) for t, u, _ in pair])
            noises.append([noise for *_, noise in pair])
        lengths = [len(stratum) for stratum in passed]
        mean, error = stratification.stratified_mean(lengths, estimates)
        noise, _ = stratification.stratified_mean(lengths, noises)
        found = {"avg_sq_grad_norm": mean, "avg_sq_grad_norm_se": error, "noise_variance": noise}
        if "score" in self._least:
            found["min_sq_grad_norm"] = self._least["score"]
        return found | ({} if passed[-1][-1] == self.steps else {"probed_until": passed[-1][-1]})

    def state_dict(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("steps", "_plan", "_probes", "_least", "_totals", "_early")
        }

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

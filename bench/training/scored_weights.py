"""The weights at which a neural run is scored."""

import math
import statistics
from typing import Any

import torch

from bench.metrics import Metric
from bench.probes.budget import default_strata
from bench.probes.readings import read
from bench.probes.schedule import candidate_steps
from bench.schedules import random_iterate
from bench.snapshots import load_snapshot, snapshot
from bench.training.evaluation import refresh_batch_norm
from bench.training.module import TrainingModule
from datamodules.streams import stream


class ScoredWeights:
    """Keeps the iterate that the run's `iterate` names. x_t is the point after t − 1 steps."""

    def __init__(self, module: TrainingModule, objective: Metric) -> None:
        self._module, self._objective, self._steps = module, objective, module.parts.steps
        self._kind = module.parts.config.iterate
        self.kept: dict[str, Any] = {}  # `step`, `weights`, and their validation `scores` if those are known
        if self._kind == "random":
            step_sizes = [module.parts.lr_factor(taken) for taken in range(self._steps)]
            uniform = stream(module.parts.data.seed, "output iterate").random()
            self._drawn = int(random_iterate(step_sizes, uniform))
        if self._kind == "min_grad":
            probes = module.parts.config.probes
            pairs = probes.strata or default_strata(self._steps, probes.draws)
            self._candidates = candidate_steps(module.parts.data.seed, self._steps, pairs)

    @torch.no_grad()
    def before_step(self) -> None:
        """Keeps the present weights if they are the iterate so far, or adds them to the average."""
        taken = self._module.steps_taken
        if self.kept.get("step") == taken:  # the step before was skipped
            return
        if self._kind == "random" and taken + 1 == self._drawn:
            self.kept = {"step": taken, "weights": snapshot(self._module)}
        elif self._kind == "min_grad" and self._candidates[taken + 1]:
            self._keep_if_least(taken + 1)
        elif self._kind == "average":
            sums = self.kept.get("sums", {})
            for name, x in self._module.named_parameters():
                sums[name] = (
                    sums[name].to(x.device).add_(x) if name in sums else x.to(torch.float64, copy=True)
                )
            self.kept = {"step": taken, "sums": sums}

    def _keep_if_least(self, t: int) -> None:
        """Probes x_t for itself, so that the scores do not depend on how the gradient norm is estimated."""
        prober, draws = self._module.measurements.subject.prober, self._module.parts.config.probes.draws
        assert prober
        with self._module.probing():
            readings = [read(prober.probe(draws, t, repeat)) for repeat in range(self._candidates[t])]
        estimate = statistics.fmean(reading.sq_norm if reading else math.inf for reading in readings)
        if "least" not in self.kept or estimate < self.kept["least"]["estimate"]:
            self.kept = {"least": {"step": t, "estimate": estimate, "weights": snapshot(self._module)}}

    def offer(self, scores: dict[str, float]) -> None:
        """Keeps the present weights, which have these validation scores, if they are the best or the last."""
        badness = self._objective.sign * scores[self._objective.name]
        is_best = self._kind == "best" and badness < self.kept.get("badness", math.inf)
        is_end = self._module.steps_taken == self._steps
        # A run of one step has no x_2..x_T to choose from.
        if is_best or (is_end and (self._kind == "last" or self._steps == 1)):
            chosen = {"step": self._module.steps_taken, "weights": snapshot(self._module)}
            self.kept = chosen | {"scores": scores, "badness": badness}

    def load(self) -> int | None:
        """Puts the iterate into the module, and returns the number of steps behind it."""
        if "sums" in self.kept:
            load_snapshot(self._module, {name: x / self._steps for name, x in self.kept["sums"].items()})
            refresh_batch_norm(self._module)
            return None
        if self._kind == "min_grad" and (least := self.kept.get("least")):
            self.kept = {"step": least["step"] - 1, "weights": least["weights"]}
        load_snapshot(self._module, self.kept["weights"])
        return self.kept["step"]

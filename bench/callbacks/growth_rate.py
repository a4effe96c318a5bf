"""The growth rate s, overall and for each layer."""

from typing import Any

import torch
from lightning import LightningModule, Trainer
from torch import Tensor

from bench.callbacks.observer import StepObserver
from bench.measures import growth
from bench.measures.norms import largest_entries


class GrowthRate(StepObserver):
    """Measures s on the gradients that the optimizer consumes: after clipping, at every step.

    `metrics` has `s`, `s_normalized`, `s_slope`, `s_mean`, `g_inf` and, if the `Trainer` clips, `s_ceiling`.
    `layers` has the same for each module that holds parameters, with its curve C(t).
    """

    def reset(self) -> None:
        super().reset()
        self._sums: growth.SquareSums | None = None
        self._peaks = torch.zeros(0)  # max over t of ‖g_t‖∞, for each parameter
        self._recorded: dict[int, Tensor] = {}  # C(t) of each parameter
        self._clip: float | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._clip = trainer.gradient_clip_val
        like = [x.detach() for x in self.parameters.values()]
        loaded, self._sums = self._sums, growth.SquareSums(like)
        if loaded:
            torch._foreach_copy_(self._sums.recent, loaded.recent)
            torch._foreach_copy_(self._sums.earlier, loaded.earlier)
        peaks = self._peaks if loaded else torch.zeros(len(like))
        self._peaks = peaks.to(like[0].device, torch.float64, copy=True)
        self._recorded = {step: largest.to(like[0].device) for step, largest in self._recorded.items()}

    def accumulate(self, gradients: list[Tensor]) -> None:
        assert self._sums
        self._sums.add(gradients)
        self._peaks.copy_(self._peaks.maximum(largest_entries(gradients)))

    def note_step(self) -> None:
        assert self._sums
        if self.steps % growth.FOLD_STEPS == 0:
            self._sums.fold()
        if growth.is_recorded(self.steps):
            self._recorded[self.steps] = self._sums.largest_norms()

    def _now(self) -> Tensor:
        """For each parameter: the maximum and the sum over i of ‖g_{1:t,i}‖₂, and its size."""
        assert self._sums
        each = map(self._sums.history_norms, range(len(self._sums.recent)))
        return torch.stack([torch.stack([c.max(), c.sum(), c.new_full((), c.numel())]) for c in each], dim=1)

    def largest(self) -> float:
        """C(t) at the present step."""
        assert self._sums
        is_known = self.steps in self._recorded
        return float((self._recorded[self.steps] if is_known else self._sums.largest_norms()).max())

    @property
    def metrics(self) -> dict[str, float]:
        if not self.steps:
            return {}
        overall = self._measure({"": list(self._trained().values())})[""]
        del overall["growth"]
        return overall | ({"s_ceiling": growth.ceiling(self._clip, self.steps)} if self._clip else {})

    @property
    def layers(self) -> dict[str, dict[str, Any]]:
        members: dict[str, list[int]] = {}
        for name, index in self._trained().items() if self.steps else ():
            members.setdefault(name.rpartition(".")[0] or name, []).append(index)
        return self._measure(members) if self.steps else {}

    def _trained(self) -> dict[str, int]:
        """The parameters' numbers, less those of a frozen part, whose zeros would dilute `s_mean`."""
        pairs = enumerate(zip(self.parameters.items(), self._peaks.tolist(), strict=True))
        return {name: index for index, ((name, x), peak) in pairs if x.requires_grad or peak}

    def _measure(self, members: dict[str, list[int]]) -> dict[str, dict[str, Any]]:
        largest, sums, sizes = self._now().cpu()
        recorded = {step: values.cpu() for step, values in self._recorded.items()} | {self.steps: largest}
        curves, peaks = torch.stack(list(recorded.values()), dim=1), self._peaks.cpu()
        found = {}
        for name, indices in members.items():
            curve, mean = curves[indices].amax(dim=0), sums[indices].sum() / sizes[indices].sum()
            values = growth.growth_metrics(list(recorded), curve, mean, peaks[indices].max())
            points = [[step, value] for step, value in zip(recorded, curve.tolist(), strict=True)]
            found[name] = {key: float(value) for key, value in values.items()} | {"growth": points}
        return found

    def state_dict(self) -> dict[str, Any]:
        sums = vars(self._sums) if self._sums else None
        return {"steps": self.steps, "sums": sums, "peaks": self._peaks, "recorded": self._recorded}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self._peaks = state["steps"], state["peaks"]
        self._recorded = dict(state["recorded"])
        if state["sums"]:
            self._sums = growth.SquareSums([])
            vars(self._sums).update(state["sums"])

"""Probes: the gradients of a few independent minibatches at x_t, for the steps that a survey chooses."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from bench.norms import squared_norm
from bench.probes.budget import Budget
from bench.probes.estimate import Key, Visit
from bench.probes.moments import Moments
from bench.probes.survey import Survey
from bench.probes.vectors import flat
from datamodules.streams import stream

if TYPE_CHECKING:  # problems with known answers import this module, and need no Lightning
    from lightning import LightningModule

    from bench.probes.landscape import Landscape

Watch = Callable[[Key, list[Tensor]], None]  # sees each draw before the probe yields it
SPARE_DRAWS = 4  # that a probe may make in place of those that were not finite


@dataclass
class Probe:
    """Draws each minibatch, and takes its gradient, only when it is asked for."""

    gradients: Iterator[list[Tensor]]
    chance: float = 1.0  # with which its step was chosen: in a sum over all steps, it counts 1 / chance

    def __iter__(self) -> Probe:
        return self

    def __next__(self) -> list[Tensor]:
        return next(self.gradients)


class Prober:
    """Follows a run's steps, and takes the model back to those that are to be probed.

    The host never asks for the norm of the step that a GPU is working on. Each norm is sent without waiting,
    and read once later steps are queued. When it is read changes no result.
    """

    visit: Visit  # the latest

    def __init__(
        self,
        model: LightningModule,
        weights: Sequence[Tensor],
        budget: Budget,
        landscape: Landscape,
        draw: Callable[[np.random.Generator], list[Tensor]],
        counters: Sequence[Any] = (),
        probing: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
    ) -> None:
        """`draw` returns one minibatch's gradient. `probing` is entered around each visit."""
        self.model, self.landscape, self.probing = model, landscape, probing
        self.survey, self.moments = Survey(budget, landscape.seed), Moments(model, weights, counters)
        self._draw, self._exact = draw, landscape.exact
        self.visit_gradient: list[Tensor] | None = None  # ∇f during a visit, once `true_gradient` has read it
        self.latest = weights[0].new_zeros((), dtype=torch.float64)  # ‖g_t‖², in place for a graph
        self.passes = self.failures = 0  # gradients taken, and draws whose gradient was not finite
        self._sent: deque[tuple[int, Tensor, Any]] = deque()  # a step, its norm, and that norm's arrival

    def send(self, t: int) -> None:
        """Starts `latest` on its way to the host. It is the leader's, so that all ranks decide alike."""
        if self.model.trainer.world_size > 1:
            torch.distributed.broadcast(self.latest, src=0)
        norm = self.latest.to("cpu", non_blocking=True, copy=True)
        arrival = torch.get_device_module(self.latest.device).Event()
        arrival.record()
        self._sent.append((t, norm, arrival))

    def catch_up(self, on_visit: Callable[[Visit], None], waiting: int = 0) -> None:
        """Judges all steps but the last `waiting`, and calls `on_visit` at the x_t of each that is chosen."""
        while len(self._sent) > waiting:
            taken = self._sent[-1][0]
            t, norm, arrival = self._sent.popleft()
            arrival.synchronize()
            if t == self.survey.first and self._exact:
                with self.probing(), self.moments.back_at(t, taken):
                    self.survey.exact_probes = self._exact_probes()
            if visit := self.survey.offer(t, float(norm)):
                self.visit = visit
                with self.probing(), self.moments.back_at(t, taken):
                    on_visit(visit)
                self.visit_gradient = None

    def _exact_probes(self) -> int:
        """Returns how many exact gradients the budget buys, or 0 if there is none at the present weights."""
        probes = self._exact.probes(self.survey.budget) if self._exact else 0
        return probes if probes and self._exact and self._exact(0) else 0

    def has_exact_gradient(self) -> bool:
        """Returns whether the landscape has ∇f at the present weights."""
        return self._exact_probes() > 0

    def next_point(self) -> Tensor:
        """Returns x_{t+1} during the visit to x_t, as a vector of the landscape."""
        return flat(self.moments.after(self.visit.step, self.landscape.weights))

    def true_gradient(self) -> list[Tensor] | None:
        """Returns ∇f at the present weights, if that is to be had. Once it is not, draws take over."""
        if not (self._exact and self.survey.exact_probes):
            return None
        self.passes += 1
        gradient = self.visit_gradient = self._exact(len(self.survey.sample) + 1)
        if gradient is None:
            self.survey.return_to_draws()
        return gradient

    def probe(self, draws: int, *position: int, chance: float = 1.0, watch: Watch | None = None) -> Probe:
        """Returns a probe whose minibatches depend only on the seed and on `position`."""
        return Probe(self._finite_draws(draws, position, watch), chance)

    def _finite_draws(
        self, draws: int, position: tuple[int, ...], watch: Watch | None
    ) -> Iterator[list[Tensor]]:
        for index in range(draws + SPARE_DRAWS):
            key: Key = ("probe", *position, index)
            gradient = self._draw(stream(self.survey.seed, *key))
            self.passes += 1
            if not squared_norm(gradient).isfinite():
                self.failures += 1
                continue
            if watch:
                watch(key, gradient)
            yield gradient
            if not (draws := draws - 1):
                return

    def state_dict(self) -> dict[str, Any]:
        """Returns its state as of the last step that was judged: call `catch_up` first."""
        return {"survey": self.survey.state_dict(), "passes": self.passes, "failures": self.failures}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.survey.load_state_dict(state["survey"])
        self.passes, self.failures = state["passes"], state["failures"]

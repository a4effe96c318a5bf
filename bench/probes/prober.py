"""A probe: the gradients of a few independent minibatches at the model's present weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from bench.probes.schedule import ProbeSchedule
from datamodules.streams import stream

Probe = Iterator[list[Tensor]]  # draws each minibatch, and takes its gradient, only when it is asked for


@dataclass(frozen=True)
class Prober:
    model: nn.Module
    schedule: ProbeSchedule
    draw: Callable[[np.random.Generator], list[Tensor]]  # one minibatch's gradient

    def probes(self, t: int) -> list[Probe]:
        """Returns the probes that the schedule has for x_t: none, one or two."""
        return [self.probe(self.schedule.draws, t, repeat) for repeat in range(self.schedule.probes_at[t])]

    def probe(self, draws: int, *position: int) -> Probe:
        """Returns a probe whose minibatches depend only on the seed and on `position`."""
        return (self.draw(stream(self.schedule.seed, "probe", *position, index)) for index in range(draws))

"""A measurement that draws minibatches at every step, for `benchmarks.probe_designs` to replay."""

from typing import Any

import torch

from bench.measures import Measurement, Step, Subject

DRAWS = 4


class DenseDraws(Measurement):
    """Keeps ‖g_t‖² of every step, and the inner products of four independent gradients at x_t."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.sq_norms: list[float] = []
        self.products: list[list[list[float]]] = []

    def observe(self, step: Step) -> None:
        self.sq_norms.append(float(step.sq_norm))

    def after_step(self, t: int) -> None:
        assert self.subject.prober
        probe = self.subject.prober.probe(DRAWS, t, 2)
        drawn = torch.stack([torch.cat([part.flatten() for part in one]) for one in probe]).double()
        self.products.append((drawn @ drawn.T).tolist())

    def results(self, t: int) -> dict[str, Any]:
        return {}

    def details(self, t: int) -> dict[str, Any]:
        return {"dense_draws": {"sq_norms": self.sq_norms, "products": self.products}}

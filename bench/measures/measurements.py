"""A run's list of measurements, which a training loop calls as one."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bench.config.identity import Configuration
from bench.errors import InputError
from bench.measures.gradient_norm import ExactNorm, ProbedNorm
from bench.measures.growth import Growth
from bench.measures.measurement import Measurement, Step, Subject, Values
from bench.measures.minibatch_norm import MinibatchNorm
from bench.metrics import USUAL_SCORES, Metrics, by_name
from optimizers.loading import load_object
from optimizers.stepping import weights_of

Kinds = Sequence[type[Measurement]]
Kind = TypeVar("Kind", bound=Measurement)


def chosen_measurements(configuration: Configuration) -> Kinds:
    """Returns the classes of the measurements that a run's settings ask for."""
    config = configuration.config
    kinds: list[Any] = [Growth] if config.growth else []
    if config.probes.strata != 0:
        kinds += [ExactNorm if configuration.has_known_answers else ProbedNorm, MinibatchNorm]
    return kinds + [load_object(configuration.sources[name]) for name in config.measure]


def declared_metrics(kinds: Kinds, scores: Metrics = USUAL_SCORES) -> Metrics:
    """Returns a task's `scores`, followed by the measurements' metrics."""
    declared = dict(scores)
    for kind in kinds:
        for name in declared.keys() & by_name(kind.metrics):
            raise InputError(f"{kind.__name__} declares the metric '{name}', which the run has. Rename it.")
        declared |= by_name(kind.metrics)
    return declared


class Measurements:
    """Passes each hook of `Measurement` on to all of them, in order."""

    def __init__(self, kinds: Kinds, subject: Subject) -> None:
        self.subject, self.all = subject, [kind(subject) for kind in kinds]
        for kind in kinds:
            if not (subject.prober or subject.seeds) and kind.on_probe is not Measurement.on_probe:
                raise InputError(
                    f"{kind.__name__} has an on_probe, but probes are off. Set their strata above 0."
                )
        self._probed = 0  # the latest t, which comes again after a step that loss scaling skipped

    def of_kind(self, kind: type[Kind]) -> Kind:
        return next(each for each in self.all if isinstance(each, kind))

    def is_probe_due(self, t: int) -> bool:
        return bool(self.subject.prober and self.subject.prober.schedule.probes_at[t] and t != self._probed)

    def probe(self, t: int) -> None:
        assert self.subject.prober
        self._probed = t
        for each in self.all:
            each.on_probe(t, self.subject.prober.probes(t))

    def observe(self, step: Step) -> None:
        for each in self.all:
            each.observe(step)

    def after_step(self, t: int) -> None:
        for each in self.all:
            each.after_step(t)

    def history(self, t: int, is_curve_point: bool, is_last: bool) -> Values:
        return _merged([each.history(t, is_curve_point, is_last) for each in self.all])

    def finish(self) -> None:
        for each in self.all:
            each.finish()

    def results(self, t: int) -> Values:
        return _merged([each.results(t) for each in self.all])

    def details(self, t: int) -> dict[str, Any]:
        return _merged([each.details(t) for each in self.all])

    def tensors(self) -> list[Tensor]:
        """Returns the tensors that `observe` may change."""
        return list(_tensors_in([each.state_dict() for each in self.all]))

    def state_dict(self) -> dict[str, Any]:
        return {"probed": self._probed, "all": [each.state_dict() for each in self.all]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._probed = state["probed"]
        for each, own in zip(self.all, state["all"], strict=True):
            each.load_state_dict(own)


def _tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors_in(item)


def _merged(parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: value for part in parts for name, value in part.items()}


def as_floats(values: Values) -> dict[str, float]:
    """Brings one model's values to the host."""
    return {name: float(value) for name, value in values.items()}


def present_gradients(subject: Subject) -> list[Tensor]:
    """Returns each weight's `.grad` as a dense tensor. A missing one is zero."""
    return [torch.zeros_like(x) if x.grad is None else x.grad.to_dense() for x in subject.weights.values()]


def stepped_weights(model: nn.Module, optimizer: Optimizer) -> dict[str, Tensor]:
    """Returns the model's weights that the optimizer has, by name."""
    stepped = set(weights_of(optimizer))
    return {name: x for name, x in model.named_parameters() if x in stepped and x.numel()}

"""A run's list of measurements, which a training loop calls as one."""

from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from bench.config.identity import Configuration
from bench.errors import InputError
from bench.measures.gradient_norm import ExactNorm, ProbedNorm
from bench.measures.growth import Growth
from bench.measures.measurement import Measurement, Move, Step, Subject, Values
from bench.measures.minibatch_norm import MinibatchNorm
from bench.metrics import USUAL_SCORES, Metrics, by_name
from bench.probes.estimate import Key, Visit
from bench.probes.moments import LAG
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
        for each in [] if subject.prober or subject.seeds else self.having("on_probe"):
            raise InputError(
                f"{type(each).__name__} has an on_probe, but probes are off. Set their strata above 0."
            )
        self.probed: dict[int, Values] = {}  # what hooks returned for each step's row, until it is taken out
        self._early, self.follow_moves = self.having("before_step"), self.having("on_move")

    def having(self, hook: str) -> list[Measurement]:
        """Returns those that override a hook."""
        return [each for each in self.all if getattr(type(each), hook) is not getattr(Measurement, hook)]

    def _note(self, t: int, values: Values | None) -> None:
        if values:
            self.probed[t] = self.probed.get(t, {}) | values

    def of_kind(self, kind: type[Kind]) -> Kind:
        return next(each for each in self.all if isinstance(each, kind))

    def before_step(self, t: int) -> None:
        """Probes an earlier step if that is due, and keeps x_t, in case its gradient calls for a probe."""
        if prober := self.subject.prober:
            prober.catch_up(self._probe, waiting=LAG - 1)
            prober.moments.keep(t)
        for each in self._early:
            self._note(t, each.before_step(t))

    def on_move(self, t: int, move: Move) -> None:
        for each in self.follow_moves:
            self._note(t, each.on_move(t, move))

    def catch_up(self) -> None:
        """Makes the probes that the last steps still need. A checkpoint must do so first, on all ranks."""
        if prober := self.subject.prober:
            prober.catch_up(self._probe)

    def _probe(self, visit: Visit) -> None:
        """Gives each its probe. Those with an `on_draw` watch the first one's draws, and come last."""
        prober, t, watchers = self.subject.probes, visit.step, self.having("on_draw")

        def watch(key: Key, gradient: list[Tensor]) -> None:
            for each in watchers:
                each.on_draw(t, key, gradient)

        probe = partial(prober.probe, visit.draws, t, 0, chance=visit.chance)
        watched = probe(watch=watch)
        for index, each in enumerate(each for each in self.having("on_probe") if each not in watchers):
            self._note(t, each.on_probe(t, [probe() if index else watched]))
        if watchers and prober.visit_gradient is None:
            deque(watched, maxlen=0)  # makes any draws that are left
        for each in watchers:
            self._note(t, each.on_probe(t, [probe()]))

    def observe(self, step: Step) -> None:
        if self.subject.prober:
            self.subject.prober.latest.copy_(step.sq_norm)
        for each in self.all:
            each.observe(step)

    def after_step(self, t: int) -> None:
        if self.subject.prober:
            self.subject.prober.send(t)
        for each in self.all:
            each.after_step(t)

    def history(self, t: int, is_curve_point: bool, is_last: bool) -> Values:
        return _merged([each.history(t, is_curve_point, is_last) for each in self.all])

    def finish(self) -> None:
        self.catch_up()
        for each in self.all:
            each.finish()

    def at_scored_iterate(self, point: Tensor | None = None) -> None:
        for each in self.all:
            each.at_scored_iterate(point)

    def results(self, t: int) -> Values:
        return _merged([each.results(t) for each in self.all])

    def details(self, t: int) -> dict[str, Any]:
        parts = [dict(each.details(t)) for each in self.all]
        warnings = [line for part in parts for line in part.pop("warnings", [])]
        return _merged(parts) | ({"warnings": warnings} if warnings else {})

    def tensors(self) -> list[Tensor]:
        """Returns the tensors that `observe` may change."""
        return list(_tensors_in([each.state_dict() for each in self.all]))

    def state_dict(self) -> dict[str, Any]:
        prober = self.subject.prober
        return {"prober": prober and prober.state_dict(), "all": [each.state_dict() for each in self.all]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.subject.prober:
            self.subject.prober.load_state_dict(state["prober"])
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

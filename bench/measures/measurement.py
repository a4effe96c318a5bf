"""What a measurement is, and what it gets to see."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor

from bench.errors import InputError
from bench.metrics import Metric
from bench.probes.estimate import Key
from bench.probes.prober import Probe, Prober

Values = dict[str, Any]  # each a number, or a tensor with a number for each seed


class KnownProblem(Protocol):
    """The closed forms of a problem with known answers. Points are rows."""

    def value(self, x: Tensor) -> Tensor: ...

    def gradient(self, x: Tensor) -> Tensor: ...

    def sampled_gradient(self, x: Tensor, sample: Tensor, gradient: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class Subject:
    """What is measured: one model, or a batch of seeds, whose tensors have a row for each seed."""

    weights: dict[str, Tensor]  # those that the optimizer steps, by name
    clip: float | None
    seeds: tuple[int, ...] = ()  # the shape of one number for each seed: () or (n,)
    prober: Prober | None = None
    problem: KnownProblem | None = None  # of a batch of seeds
    steps: int = 0  # T as it is planned, where there is a prober or a problem
    lower_bound: float | None = None  # of f

    @property
    def probes(self) -> Prober:
        """The prober, for a measurement that is refused without one."""
        assert self.prober
        return self.prober

    def require_landscape(self, user: "Measurement") -> None:
        """Refuses a run with no way to further gradients, or whose weights are too coarse for differences."""
        if not (self.prober or self.problem):
            raise InputError(
                f"{type(user).__name__} needs the probes, which are off. Set their strata above 0."
            )
        if any(x.dtype not in (torch.float32, torch.float64) for x in self.weights.values()):
            raise InputError(f"{type(user).__name__} needs float32 weights. Use a mixed precision.")

    def zeros(self, *shape: int) -> Tensor:
        """Returns float64 zeros of this shape for each seed, on the weights' device."""
        return next(iter(self.weights.values())).new_zeros((*shape, *self.seeds), dtype=torch.float64)

    def coordinates(self, tensor: Tensor) -> Tensor:
        """Returns a weight or a gradient with each seed's coordinates along the last dimension."""
        return tensor.reshape(*self.seeds, -1)


class Step(NamedTuple):
    """One step, between clipping and the update. Its numbers are tensors, with one for each seed."""

    gradients: list[
        Tensor
    ]  # g_t as the optimizer gets it, ordered as `Subject.weights`; clone one to keep it
    sq_norm: Tensor  # ‖g_t‖² before clipping
    was_clipped: Tensor | None  # may be None if the run does not clip
    sq_true_norm: Tensor | None = None  # ‖∇f(x_t)‖², where the task knows ∇f
    sq_noise: Tensor | None = None  # ‖g_t − ∇f(x_t)‖², likewise
    unclipped_peak: Tensor | None = None  # ‖g_t‖∞ before clipping; may be None if the run does not clip
    unclipped: list[Tensor] | None = None  # g_t before clipping, where that may do more than scale it


@dataclass(frozen=True)
class Move:
    """A step from x_t to x_{t+1} on a problem with known answers, with a row for each seed."""

    problem: KnownProblem
    start: Tensor
    end: Tensor
    sample: Tensor

    @cached_property
    def true_gradient(self) -> Tensor:
        return self.problem.gradient(self.start)

    @cached_property
    def gradient(self) -> Tensor:
        """g_t, before clipping."""
        return self.problem.sampled_gradient(self.start, self.sample, self.true_gradient)


class Measurement:
    """A subclass declares its `metrics`, overrides the hooks that it needs, and returns `results`.

    Its attributes are its state, which checkpoints hold: keep them to tensors and plain values. In every
    hook, t counts the steps from 1. A step that loss scaling skips is not seen.
    """

    metrics: ClassVar[tuple[Metric, ...]] = ()
    # A promise that `observe` only changes tensors in place, the same way at every step, and reads none on
    # the host. It can then be part of a CUDA graph. It is not inherited.
    traceable: ClassVar[bool] = False
    needs_unclipped: ClassVar[bool] = False  # whether a callback must fill in `Step.unclipped`
    transient: ClassVar[tuple[str, ...]] = ()  # attributes that a checkpoint leaves out

    def __init__(self, subject: Subject) -> None:
        self.subject = subject

    @classmethod
    def entries_kept(cls, steps: int, dimension: int) -> int:
        """Returns how many numbers it keeps for each seed, if they are so many as to limit a batch."""
        return 0

    def before_step(self, t: int) -> Values | None:
        """Looks at x_t, and may return values for the history. After a skipped step it sees x_t again."""
        return None

    def on_draw(self, t: int, key: Key, gradient: list[Tensor]) -> None:
        """Looks at one of the gradient norm's own draws at x_t, before `on_probe`. It must not change it."""

    def on_move(self, t: int, move: Move) -> Values | None:
        """Looks at each step of a problem with known answers, and may return values for the history."""
        return None

    def on_probe(self, t: int, probes: list[Probe]) -> Values | None:
        """Looks at x_t if it was chosen for a probe, and may return values for the history at step t.

        The choice follows ‖g_t‖², so this comes up to two steps later, with the model taken back to x_t.
        """
        return None

    def observe(self, step: Step) -> None:
        """Looks at a step's gradient, which it must not change."""

    def after_step(self, t: int) -> None:
        """Follows `observe`, for work that depends on the step's number."""

    def history(self, t: int, is_curve_point: bool, is_last: bool) -> Values:
        """Returns what to add to the history at step t. Curves have their points at evenly spaced steps."""
        return {}

    def finish(self) -> None:
        """Does any work that is left once the last step is taken."""

    def at_scored_iterate(self, point: Tensor | None) -> None:
        """Follows `finish`, with the model at the scored weights. A batch of seeds gives them as `point`."""

    def results(self, t: int) -> Values:
        """Returns its metrics after t steps."""
        raise NotImplementedError(f"{type(self).__name__} needs a method results(self, t)")

    def details(self, t: int) -> dict[str, Any]:
        """Returns further keys for the summary of a neural run."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("subject", *self.transient)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: _placed_like(getattr(self, name, None), state[name]) for name in state})

    @classmethod
    def describe(cls) -> dict[str, Any]:
        """Returns what a planner needs to know of a plug-in measurement."""
        return {"summary": cls.__doc__}


def _placed_like(fresh: Any, saved: Any) -> Any:
    """Moves the tensors in a saved value to the devices of those that they replace."""
    if isinstance(fresh, dict) and isinstance(saved, dict):
        return saved | {key: _placed_like(fresh[key], saved[key]) for key in saved if key in fresh}
    if type(fresh) in (list, tuple) and len(fresh) == len(saved):
        return type(fresh)(map(_placed_like, fresh, saved))
    return saved.to(fresh.device) if isinstance(fresh, Tensor) else saved

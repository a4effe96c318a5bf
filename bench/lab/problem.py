"""What a problem with known answers brings: f, its noise, and the constants that it declares."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from bench.errors import InputError, unknown
from bench.lab.noise import DISTRIBUTIONS

SETTINGS: dict[str, Any] = {  # of a problem that has no constructor of its own, with their limits
    "dim": "[1, 10000000]",
    "distance": "[0, 1000000]",
    "noise": "[0, 1000000]",
    "distribution": list(DISTRIBUTIONS),
}


@dataclass(frozen=True, kw_only=True)
class Facts:
    """Constants that hold at every x, for one example a step. Where there is none, it is infinite."""

    smoothness: float = math.inf  # Zhou's L, Li's M
    l0: float = math.inf  # ‖∇²f‖₂ is at most l0 + l1·‖∇f‖₂
    l1: float = 0.0
    infimum: float | None = None  # of f, if it is known
    lipschitz: float = math.inf  # ‖∇f‖₂ is at most this
    g_inf: float = math.inf  # ‖g‖∞ is at most this
    noise_bound: float = math.inf  # ‖g − ∇f‖₂ is at most this
    sub_gaussian: float = math.inf  # Zhou's σ
    noise_variance: float = math.inf  # E‖g − ∇f‖² is at most this
    convex: bool = False
    unconstrained: bool = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name in ("convex", "unconstrained") or (name == "infimum" and value is None):
                continue
            object.__setattr__(self, name, number := float(value))
            if not (math.isfinite(number) if name == "infimum" else number >= 0):
                kind = "a finite number" if name == "infimum" else "a number from 0 up"
                raise InputError(f"Facts has {name}={number:g}. Give {kind}, or leave it out.")
        if self.l1 and self.l0 == math.inf:
            raise InputError("Facts has l1 without l0. Give both.")

    @property
    def assumptions(self) -> dict[str, bool]:
        """Which of the papers' assumptions the problem meets. Every problem's g is unbiased (Li's H3)."""
        constants = {
            "Zhou 4.1": self.g_inf,
            "Zhou 4.2": self.smoothness,
            "Zhou 5.1": self.sub_gaussian,
            "Li H1": self.smoothness,
            "Li H2": self.lipschitz,
            "Li H4": self.noise_bound,
            "Li H4′": self.sub_gaussian,  # in finite dimension, each implies the other
        }
        met = {name: math.isfinite(constant) for name, constant in constants.items()}
        return met | {"Li H3": True, "convex": self.convex, "unconstrained": self.unconstrained}


class Problem(nn.Module):
    """f(x) = E f(x; ξ). Subclass this and define `f`; all else is optional.

    `f`, `grad` and `sampled_f` take one point, of shape [d], and never see another seed's. The other methods
    take a row for each seed, and follow from those three. A problem may write them itself, for speed.

    The arguments of a subclass's `__init__` are the task's settings, and `steps` if it asks for that.
    A minibatch is the mean of its samples ξ, so it needs an f(x; ξ) that is affine in ξ.
    """

    dim: int = 10
    distance: float = 1.0  # from 0 to the start, unless `start` is given
    noise: float = 0.0  # the standard deviation of each coordinate of ξ
    distribution: str = "gaussian"
    facts: Facts = Facts()
    recipe: ClassVar[dict[str, Any]] = {}  # its defaults for a run
    start: Tensor
    _defined: ClassVar[tuple[str, ...]] = ()

    def __init__(self, start: Any = None, facts: Facts | None = None, **settings: Any) -> None:
        """What is not given is the class attribute of the same name. `settings` are those of `SETTINGS`."""
        super().__init__()
        for name, value in settings.items():
            if name not in SETTINGS:
                raise unknown("argument of Problem:", name, ["start", "facts", *SETTINGS])
            setattr(self, name, value)
        start = getattr(self, "start", None) if start is None else start
        self.start = on_diagonal(self.dim, self.distance) if start is None else self._as_point(start)
        self.dim = len(self.start)
        self.width = self.dim  # the most numbers that one seed needs in one tensor
        self._added = CoordinateNoise(self.dim, self.noise, self.distribution)
        self.facts = self._completed(facts or self.facts)
        self._built_from = {name: getattr(self, name) for name in ("start", *SETTINGS)}

    def finish(self) -> Self:
        """Follows a subclass's `__init__`. Takes facts that it set late, and refuses late settings."""
        kind = type(self).__name__
        if "_built_from" not in vars(self):
            raise InputError(f"{kind}.__init__ must call super().__init__(), with its start and facts.")
        for name, used in self._built_from.items():
            if (now := getattr(self, name)) is not used and not (
                isinstance(now, int | float | str) and now == used
            ):
                raise InputError(
                    f"{kind} sets self.{name} after super().__init__(), which is too late. Pass it on, as in "
                    f"super().__init__({name}=…), or rename it if it means something else."
                )
        self.facts = self._completed(self.facts)
        return self.requires_grad_(False)

    def _as_point(self, start: Any) -> Tensor:
        point = torch.as_tensor(start, dtype=torch.float32).detach()
        if point.dim() != 1 or not len(point):
            raise InputError(
                f"The start of {type(self).__name__} has shape {list(point.shape)}. Give one vector, "
                "and reshape it in f."
            )
        return point

    def _completed(self, facts: Facts) -> Facts:
        """Adds what follows from the class: whether it projects, and the constants of added noise."""
        if not isinstance(facts, Facts):
            raise InputError(f"{type(self).__name__} has facts = {facts}. Write Facts(smoothness=…).")
        is_added = not self.defines("sample", "sampled_f", "sampled_value", "sampled_gradient")
        known = self._added.facts if is_added else {}
        missing = {name: value for name, value in known.items() if getattr(facts, name) == math.inf}
        return replace(facts, unconstrained=facts.unconstrained and not self.defines("project"), **missing)

    def __init_subclass__(cls) -> None:
        bases = cls.__mro__[: cls.__mro__.index(Problem)]
        cls._defined = tuple(name for base in bases for name in vars(base))

    def defines(self, *methods: str) -> bool:
        """Returns whether the class has its own of any of these methods."""
        return any(name in self._defined for name in methods)

    def moved_to(self, device: str) -> Self:
        """Moves it to a device, with the tensors that are plain attributes."""
        for name, value in list(vars(self).items()):
            if isinstance(value, Tensor):
                setattr(self, name, value.to(device))
        return self.to(device)

    def f(self, x: Tensor) -> Tensor:
        """Returns f at one point."""
        raise InputError(f"{type(self).__name__} has no f. Define f(self, x), for one point x.")

    def grad(self, x: Tensor) -> Tensor:
        """Returns ∇f at one point. Without it, autograd does."""
        raise NotImplementedError

    def sampled_f(self, x: Tensor, sample: Tensor) -> Tensor:
        """Returns f(x; ξ) at one point. Without it, ξ is added to the gradient."""
        raise NotImplementedError

    def value(self, x: Tensor) -> Tensor:
        return torch.vmap(self.f)(x)

    def gradient(self, x: Tensor) -> Tensor:
        return torch.vmap(self.grad)(x) if self.defines("grad") else row_gradients(self.value, x)

    def sample(self, keys: Tensor) -> Tensor:
        """Returns ξ, a row for each row of `keys`, which come from `noise.keys_of`."""
        return self._added.draw(keys)

    def sampled_value(self, x: Tensor, sample: Tensor) -> Tensor:
        """Returns f(x; ξ), for optimizers that evaluate the loss."""
        if self.defines("sampled_f"):
            return torch.vmap(self.sampled_f)(x, sample)
        return self.value(x) + (sample * x).sum(dim=1)

    def sampled_gradient(self, x: Tensor, sample: Tensor, gradient: Tensor) -> Tensor:
        """Returns ∇f(x; ξ) as a new tensor, given ∇f(x)."""
        if self.defines("sampled_f", "sampled_value"):
            return row_gradients(lambda rows: self.sampled_value(rows, sample), x).clone()
        return gradient + sample

    def project(self, x: Tensor) -> None:
        """Moves each row of x back into the feasible set, in place."""


def row_gradients(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Returns by autograd each row's gradient of a function that has a value for each row."""
    if torch.compiler.is_compiling():  # this form can be traced, but costs an eager run a slow import
        return torch.func.grad(lambda rows: function(rows).sum())(x)
    with torch.enable_grad():
        rows = x.detach().requires_grad_()
        return torch.autograd.grad(function(rows), rows, x.new_ones(len(x)))[0].contiguous()


class CoordinateNoise:
    """Independent noise on each coordinate, with standard deviation `noise`."""

    def __init__(self, dim: int, noise: float, distribution: str) -> None:
        if distribution not in DISTRIBUTIONS:
            raise unknown("distribution", distribution, DISTRIBUTIONS)
        if not 0 <= noise < math.inf:
            raise InputError(f"A problem has noise={noise}. Give a standard deviation, from 0 up.")
        self._dim, self._deviation, self._distribution = dim, noise, DISTRIBUTIONS[distribution]
        self.largest = noise and noise * self._distribution.largest
        self.facts: dict[str, Any] = {
            "noise_bound": math.sqrt(dim) * self.largest,
            "sub_gaussian": noise and noise * self._distribution.sub_gaussian,
            "noise_variance": dim * noise * noise,
        }

    def draw(self, keys: Tensor, start: int = 0) -> Tensor:
        return self._distribution.draw(keys, self._dim, start).mul_(self._deviation)


def on_diagonal(dim: int, distance: float) -> Tensor:
    """The point with equal coordinates at this distance from 0."""
    return torch.full((dim,), distance / math.sqrt(dim))

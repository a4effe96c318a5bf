"""Does an optimizer keep the contract that a benchmark relies on?"""

import contextlib
import dataclasses
import io
import itertools
import pickle
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from optimizers import hyperparameters
from optimizers.modes import has_modes, set_mode
from optimizers.registry import batched, create, describe, resolve
from optimizers.toy_run import ToyRun, joined

Hyper = dict[str, Any]

# Flags that choose how a step is computed, not what it computes. A `switches` attribute adds more.
SWITCHES = {
    *("foreach", "fused", "capturable", "differentiable", "compile", "compile_step", "use_triton"),
    *("fsdp_in_use", "verbose", "debug"),
}
# Factors of the loss, one a step. Gradients that jump and fade wake up maxima, clipping and epsilons.
UNEVEN_SCALES = (1.0, 1.0, 5.0, *[1.0] * 9, *[0.01] * 10, 1e-4, 1.0)


@dataclasses.dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


class _Failure(Exception):
    """Its message says what to fix."""


def check(name: str, /, **hyper: Any) -> list[Check]:
    """Runs every check on a small model. Bad input raises, as it does in `create`."""
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        ToyRun(name, hyper)
        # `descends` leaves a step size that suits the model in `hyper`, for the checks after it.
        return [_outcome(title, function, name, hyper) for title, function in CHECKS.items()]


def _outcome(title: str, function: Callable[[str, Hyper], str], name: str, hyper: Hyper) -> Check:
    try:
        return Check(title, True, function(name, hyper))
    except _Failure as failure:
        return Check(title, False, str(failure))
    except Exception as error:
        return Check(title, False, _located(error, describe(name)["file"]))


def _located(error: Exception, file: str) -> str:
    """The error, at the last line that it passed in the optimizer's own file."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = ([frame for frame in frames if frame.filename == file] or frames)[-1]
    message = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {message}; fix {frame.filename}:{frame.lineno}: {frame.line}"


def _require(condition: object, fix: str) -> None:
    if not condition:
        raise _Failure(fix)


def _same(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)


def _descends(name: str, hyper: Hyper) -> str:
    lr = hyper.get("lr", describe(name)["settings"].get("lr"))
    others = [{"lr": lr * factor} for factor in (10, 0.1, 100, 0.01, 1000)] if lr else []
    for change in [{}, *others]:
        toy = ToyRun(name, hyper | change)
        start = toy.score()
        for steps in range(10, 101, 10):
            toy.run(10)
            if (loss := toy.score()) < 0.7 * start:
                hyper.update(change)
                at = f" with lr={change['lr']:g}" if change else ""
                return f"the loss fell from {start:.3g} to {loss:.3g} in {steps} steps{at}"
    raise _Failure("no step size lowered the loss by 30% in 100 steps; check the update's sign, and for 0/0")


def _is_deterministic(name: str, hyper: Hyper) -> str:
    _require(
        _same(ToyRun(name, hyper).run(12), ToyRun(name, hyper).run(12)),
        "two runs from one seed differ; draw from torch's default generator, and keep no state in the class",
    )
    return "two runs from one seed agree bit for bit"


def _resumes(name: str, hyper: Hyper) -> str:
    toy, file = ToyRun(name, hyper), io.BytesIO()
    toy.run(7)
    random_state = toy.random_state
    torch.save(toy.optimizer.state_dict(), file)
    try:
        saved = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    except pickle.UnpicklingError:
        raise _Failure("keep only tensors, Python numbers, strings, lists and dicts in the state") from None
    toy.restart(toy.model)
    toy.optimizer.load_state_dict(saved)
    toy.random_state = random_state
    _require(
        _same(toy.run(17), ToyRun(name, hyper).run(24)),
        "a resumed run differs; keep all that changes in self.state (in the parameter's dtype) or the groups",
    )
    return "a run resumed from its state_dict agrees bit for bit"


def _uses_hyperparameters(name: str, hyper: Hyper) -> str:
    factory = resolve(name)
    switches = {*SWITCHES, *getattr(factory, "switches", ())}
    variants = {
        label: changes
        for key, value in (hyperparameters.defaults(factory) | hyper).items()
        if key not in switches
        for label, changes in _variants(key, value).items()
    }
    # Some act only beside another, as dampening does beside momentum.
    contexts = [{}, *(changes[0] for changes in variants.values() if changes)]
    effects = {label: _has_effect(name, hyper, changes, contexts) for label, changes in variants.items()}
    used, ignored, untried = (
        ", ".join(label for label in effects if effects[label] is effect) for effect in (True, False, None)
    )
    _require(not ignored, f"changing {ignored} changes nothing; use it, remove it, or list it in `switches`")
    return f"each has an effect: {used or 'none'}" + (f"; not tried: {untried}" if untried else "")


def _variants(key: str, value: Any) -> dict[str, list[Hyper]]:
    """Changes to try, for a hyperparameter or for each element of one."""
    if not isinstance(value, tuple | list):
        return {key: [{key: other} for other in _other_values(value)]}
    if any(isinstance(element, float) for element in value):
        value = [float(element) if type(element) is int else element for element in value]
    return {
        f"{key}[{i}]": [{key: (*value[:i], other, *value[i + 1 :])} for other in _other_values(element)]
        for i, element in enumerate(value)
    }


def _other_values(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [other for other in (2, 1, 10 * value + 5) if other != value]
    if isinstance(value, float):
        return [other for other in (value / 2, 0.1, 1e-4, 2.0, 1000.0) if other != value]
    return []


def _has_effect(name: str, hyper: Hyper, changes: list[Hyper], contexts: list[Hyper]) -> bool | None:
    """None if the optimizer runs with none of the changes."""
    effect = None
    for context, change in itertools.product(contexts, changes):
        if context.keys() == change.keys():
            continue
        with contextlib.suppress(Exception):  # these values are guesses, and it may refuse them
            plain, changed = ToyRun(name, hyper | context), ToyRun(name, hyper | context | change)
            if any(not _same(plain.run(1, scale=s), changed.run(1, scale=s)) for s in UNEVEN_SCALES):
                return True
            effect = False
    return effect


def _respects_groups(name: str, hyper: Hyper) -> str:
    for still in (0, 1):
        toy = ToyRun(name, hyper)
        groups = [{**group, "params": group["params"][i::2]} for group in toy.groups() for i in (0, 1)]
        halves = [[x for group in groups[i::2] for x in group["params"]] for i in (still, 1 - still)]
        try:
            toy.restart([group for group in groups if group["params"]])
        except ValueError as error:
            return f"it takes one group only, and says so: {error}"
        for group in toy.optimizer.param_groups:
            if group["params"][0] in set(halves[0]):
                group["lr"] = 0.0
        before = [joined(half) for half in halves]
        toy.run(4)
        held, free = ((joined(half) - start).norm() for half, start in zip(halves, before, strict=True))
        _require(free != 0, "a group was not stepped; loop over all of self.param_groups")
        _require(held <= 1e-3 * free, "a group with lr = 0 moved; read each group's own group['lr']")
    return "each group is stepped with its own lr"


def _follows_schedule(name: str, hyper: Hyper) -> str:
    toy = ToyRun(name, hyper)
    toy.run(2)
    for group in toy.optimizer.param_groups:
        _require("lr" in group, "schedules scale group['lr']; put lr in the defaults of Optimizer.__init__")
        group["lr"] = group["lr"] / 10
    _require(
        not _same(toy.run(4), ToyRun(name, hyper).run(6)),
        "a change of group['lr'] during the run has no effect; read it at every step",
    )
    return "a change of lr during the run takes effect"


def _skips_missing_gradient(name: str, hyper: Hyper) -> str:
    toy = ToyRun(name, hyper)
    unused = toy.model.hidden.unused = torch.nn.Parameter(torch.ones(3, 2))
    toy.restart(toy.model)
    toy.run(4)
    _require(bool((unused == 1).all()), "a parameter whose .grad is None moved; skip it")
    return "a parameter without a gradient stays where it is"


def _survives_zero_gradient(name: str, hyper: Hyper) -> str:
    toy = ToyRun(name, hyper)
    for scale in (0.0, 1.0, 0.0):
        weights = toy.run(2, scale=scale)
    _require(
        weights.isfinite().all(), "a zero gradient made the weights NaN or infinite; guard each division"
    )
    return "the weights stay finite"


def _switches_modes(name: str, hyper: Hyper) -> str:
    toy = ToyRun(name, hyper)
    if not has_modes(toy.optimizer):
        return "it has no train and eval modes"
    before = toy.run(5)
    for training in (True, False, False, True):
        set_mode(toy.optimizer, training=training)
    _require(
        torch.allclose(toy.weights(), before, atol=1e-4),
        "train() must undo eval(), and a repeated call must do nothing; keep the mode in the groups",
    )
    return "train() undoes eval()"


def _runs_over_seeds(name: str, hyper: Hyper) -> str:
    if (rule := batched(name, **hyper)) is None:
        return "it has no functional form, so seeds run one by one"
    x, gradients = torch.randn(3, 5), torch.randn(6, 3, 5)
    alone = torch.stack(list(_each_alone(name, hyper, x, gradients)))
    state = rule.init(x)
    for g in gradients:
        rule.step(x, g, state, torch.tensor(rule.rule.lr))
    _require(
        torch.allclose(x, alone, rtol=1e-4, atol=1e-5),
        "a seed in a batch differs from the seed alone; set elementwise only if no coordinate sees another",
    )
    return "each seed of a batch steps as it does alone"


def _each_alone(name: str, hyper: Hyper, starts: Tensor, gradients: Tensor) -> Iterator[Tensor]:
    for seed, start in enumerate(starts):
        x = start.clone()
        optimizer = create(name, [x], **hyper)
        for g in gradients[:, seed]:
            x.grad = g.clone()
            optimizer.step()
        yield x


CHECKS: dict[str, Callable[[str, Hyper], str]] = {
    "descends": _descends,
    "deterministic": _is_deterministic,
    "resumes": _resumes,
    "hyperparameters": _uses_hyperparameters,
    "groups": _respects_groups,
    "schedule": _follows_schedule,
    "missing_gradient": _skips_missing_gradient,
    "zero_gradient": _survives_zero_gradient,
    "modes": _switches_modes,
    "batched": _runs_over_seeds,
}

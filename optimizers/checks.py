"""Does an optimizer keep the contract that a benchmark relies on?"""

import contextlib
import dataclasses
import functools
import itertools
import math
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from optimizers import hyperparameters
from optimizers.errors import OptimizerError, located
from optimizers.modes import has_modes, set_mode
from optimizers.process_group import process_group_on_demand
from optimizers.reading import may_be_read
from optimizers.registry import batched, create, describe, origin, resolve
from optimizers.state import read_plain
from optimizers.toy_run import Setup, ToyRun, joined, kept_generators, set_up

Hyper = dict[str, Any]
Checks = dict[str, Callable[[str, Hyper], str]]

# Flags that choose how a step is computed, not what it computes. A `switches` attribute adds more.
SWITCHES = {
    *("foreach", "fused", "capturable", "differentiable", "compile", "compile_step", "use_triton"),
    *("fsdp_in_use", "verbose", "debug"),
}
# Factors of the loss, one a step. Gradients that jump and fade wake up maxima, clipping and epsilons.
UNEVEN_SCALES = (1.0, 1.0, 5.0, *[1.0] * 9, *[0.01] * 10, 1e-4, 1.0)
STEPS = 17  # enough for the methods that only gather statistics at first
LONGEST_WARMUP = 600  # steps for which an optimizer may follow a schedule of its own
EFFECTS = {True: "these have an effect", False: "no effect seen on this model", None: "not tried"}
QUICK_SECONDS = 2  # after which no further quick check starts


@dataclasses.dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


class _Failure(Exception):
    """Its message says what to fix."""


def check(name: str, /, **hyper: Any) -> list[Check]:
    """Runs every check on a small model. Bad input raises, as it does in `create`."""
    return list(_outcomes(CHECKS, name, hyper))


def quick_warnings(name: str) -> list[str]:
    """Returns a line for each quick check that the optimizer fails at its defaults. It never raises."""
    checks = {title: function for title, function in CHECKS.items() if title != "hyperparameters"}
    checks["resumes"] = functools.partial(_resumes, in_new_process=False)
    lines: dict[str, str] = {}  # by detail, since one exception may end every check
    start = None
    # One that cannot be built at its defaults, or on this model, may still be right on its own task.
    with contextlib.suppress(Exception, SystemExit), contextlib.closing(_outcomes(checks, name, {})) as found:
        for each in found:
            if not each.passed:
                lines.setdefault(each.detail, f"fails the check '{each.name}': {each.detail}")
            start = start or time.monotonic()  # the first has paid for imports
            if time.monotonic() - start > QUICK_SECONDS:
                break
    return list(lines.values())


def _outcomes(checks: Checks, name: str, hyper: Hyper) -> Generator[Check, None, None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # their number can change the bits
    try:
        with (
            kept_generators(),
            process_group_on_demand(),
            warnings.catch_warnings(action="ignore"),
            set_up(name, hyper),
        ):
            ToyRun(name, hyper)
            # `descends` leaves a step size that suits the model in `hyper`, for the checks after it.
            for title, function in checks.items():
                yield _outcome(title, function, name, hyper)
    finally:
        torch.set_num_threads(threads)


def _outcome(title: str, function: Callable[[str, Hyper], str], name: str, hyper: Hyper) -> Check:
    try:
        return Check(title, True, function(name, hyper))
    except _Failure as failure:
        return Check(title, False, str(failure))
    except Exception as error:
        return Check(title, False, _explain(name, error))


def _explain(name: str, error: Exception) -> str:
    file = origin(resolve(name))[0]
    return located(error, lambda each: each == file)


def _require(condition: object, fix: str) -> None:
    if not condition:
        raise _Failure(fix)


def _same(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=0, atol=0, equal_nan=True)


def _descends(name: str, hyper: Hyper) -> str:
    toy = ToyRun(name, hyper)
    facts = describe(name)
    _require(not facts.get("refusal"), facts.get("refusal", ""))
    key = "lr" if "lr" in facts["settings"] else facts["roles"].get("step_size")
    lr = key and (hyper.get(key, facts["settings"].get(key)) or toy.optimizer.param_groups[0].get("lr"))
    others = [{key: lr * factor} for factor in (10, 0.1, 100, 0.01, 1000)] if lr else []
    start, best = float(toy.model().detach()), (math.inf, 0, Hyper())
    errors = []
    for change in [{}, *others]:
        try:
            toy = ToyRun(name, hyper | change)
            while toy.taken < 100 and best[0] >= 0.7 * start and toy.run(10).isfinite().all():
                if (loss := toy.score()) < best[0]:
                    best = loss, toy.taken, change
        except Exception as error:  # a decomposition raises once too large a step has made a NaN
            errors.append(error)
        if best[0] < 0.7 * start:
            break
    loss, steps, change = best
    if errors and (loss >= 0.99 * start or len(errors) > len(others)):
        raise errors[0]
    _require(
        loss < 0.99 * start,
        "no step size lowered the loss in 100 steps; check the update's sign, and for 0/0",
    )
    hyper.update(change)
    at = f" with {key}={change[key]:g}" if change else ""
    if objection := toy.setup.objection:
        at += (
            f". The checks use {toy.model.description}, since other weights raise {_explain(name, objection)}"
        )
    return f"the loss fell from {start:.3g} to {loss:.3g} in {steps} steps{at}"


def _is_deterministic(name: str, hyper: Hyper) -> str:
    _require(
        _same(ToyRun(name, hyper).run(12), ToyRun(name, hyper).run(12)),
        "two runs from one seed differ; seed each generator that you make",
    )
    return "two runs from one seed agree bit for bit"


def _resumes(name: str, hyper: Hyper, *, in_new_process: bool = True) -> str:
    toy = ToyRun(name, hyper)
    toy.run(7)
    with tempfile.TemporaryDirectory() as folder:
        toy.save(path := Path(folder) / "checkpoint.pt")
        unbroken = toy.run(STEPS)
        elsewhere = _resumed_in_new_process(name, hyper, toy.setup, path) if in_new_process else None
        resumed = _resumed(name, hyper, toy.setup, path) if elsewhere is None else elsewhere
    if isinstance(resumed, str):
        raise _Failure(resumed)
    _require(
        _same(resumed, unbroken),
        "a resumed run differs; keep all that changes in self.state or attributes, or save it in state_dict",
    )
    where = "this" if elsewhere is None else "a new"
    return f"a run resumed from a checkpoint in {where} process agrees bit for bit"


def _resumed(name: str, hyper: Hyper, setup: Setup, checkpoint: Path) -> Tensor | str:
    """Returns the weights at the end of a run that goes on from `checkpoint`, or why it cannot."""
    try:
        toy = ToyRun(name, hyper, setup)
        toy.load(checkpoint)
        return toy.run(STEPS)
    except OptimizerError as error:
        return str(error)
    except Exception as error:
        return _explain(name, error)


def _resumed_in_new_process(name: str, hyper: Hyper, setup: Setup, checkpoint: Path) -> Tensor | str | None:
    """Returns `_resumed` from a new process, or None if only this one knows the optimizer or its settings."""
    setup = Setup(setup.model, setup.needs_graph)
    try:
        request = pickle.dumps(sys.path) + pickle.dumps((name, hyper, setup, checkpoint))
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    start = (
        "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer);"
        "from optimizers.checks import _answer; _answer(*pickle.load(sys.stdin.buffer))"
    )
    subprocess.run([sys.executable, "-P", "-c", start], input=request, capture_output=True, check=False)
    answer = checkpoint.with_name("answer.pt")
    return read_plain(answer) if answer.exists() else None


def _answer(name: str, hyper: Hyper, setup: Setup, checkpoint: Path) -> None:
    resolve(name)
    answer = checkpoint.with_name("answer.pt")
    torch.save("the process that resumed it died; try your load_state_dict in a new process", answer)
    torch.set_num_threads(1)
    with process_group_on_demand():
        torch.save(_resumed(name, hyper, setup, checkpoint), answer)


def _uses_hyperparameters(name: str, hyper: Hyper) -> str:
    factory = resolve(name)
    switches = {*SWITCHES, *getattr(factory, "switches", ())}
    variants = {
        (key, index): changes
        for key, value in (hyperparameters.defaults(factory) | hyper).items()
        if key not in switches
        for index, changes in _variants(key, value).items()
    }
    # Some act only beside another, as dampening does beside momentum.
    contexts = [changes[0] for changes in variants.values() if changes]
    labels: dict[bool | None, list[str]] = {effect: [] for effect in EFFECTS}
    for (key, index), changes in variants.items():
        label = key if index is None else f"{key}[{index}]"
        effect = _has_effect(name, hyper, changes, contexts)
        _require(
            effect is not False or may_be_read(factory, key, index),
            f"changing {label} changes nothing, as no code reads it; use it, or list it in `switches`",
        )
        labels[effect].append(label)
    parts = [f"{EFFECTS[effect]}: {', '.join(found)}" for effect, found in labels.items() if found]
    return "; ".join(parts) or "it has none"


def _variants(key: str, value: Any) -> dict[int | None, list[Hyper]]:
    """Changes to try, for a hyperparameter or for each element of one."""
    if not isinstance(value, tuple | list):
        return {None: [{key: other} for other in _other_values(value)]}
    if any(isinstance(element, float) for element in value):
        value = [float(element) if type(element) is int else element for element in value]
    return {
        i: [{key: (*value[:i], other, *value[i + 1 :])} for other in _other_values(element)]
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
    """Returns whether one of the changes alters a run, or None if the optimizer runs with none of them."""
    effect = None
    for context, change in [*itertools.product([{}], changes), *itertools.product(contexts, changes[:1])]:
        if context.keys() == change.keys():
            continue
        with contextlib.suppress(Exception):  # these values are guesses, and it may refuse them
            plain, changed = ToyRun(name, hyper | context), ToyRun(name, hyper | context | change)
            if any(not _same(plain.run(1, scale=s), changed.run(1, scale=s)) for s in UNEVEN_SCALES):
                return True
            effect = False
    return effect


def _respects_groups(name: str, hyper: Hyper) -> str:
    try:
        toy, halves = _in_two_groups(name, hyper)
        moved = _moved(toy)
    except Exception as error:  # a run gives it the model or plain weights, which it has accepted
        return f"it takes one group only, makes its own, or needs its weights in their order: {error}"
    wanted = _moved(ToyRun(name, hyper))  # some methods leave vectors alone
    names: dict[Tensor, str] = {x: key for key, x in toy.model.named_parameters()}
    named_halves = [{names[x] for x in half} for half in halves]
    for keys in named_halves:
        _require(
            keys & moved or not keys & wanted, "a group was not stepped; loop over all of self.param_groups"
        )
    if not all(keys & moved for keys in named_halves):
        return "it steps each group that has weights of its kind"
    plain, heeded = toy.weights(), []
    for i in (0, 1):
        toy, halves = _in_two_groups(name, hyper)
        _slow(group for group in toy.optimizer.param_groups if set(group["params"]) <= set(halves[i]))
        try:
            heeded.append(not _same(toy.run(STEPS), plain))
        except (ValueError, RuntimeError) as error:
            return f"each group is stepped, and it refuses step sizes that differ: {error}"
    if heeded[0] == heeded[1]:
        return "each group is stepped" + " with its own lr" * heeded[0]
    _require(_couples_groups(name, hyper), "one group's lr serves another; read each group's own group['lr']")
    return "each group is stepped, with one step size that it estimates from them all"


def _moved(toy: ToyRun) -> set[str]:
    """Takes some steps, and returns the names of the weights that they changed."""
    before = {key: x.detach().clone() for key, x in toy.model.named_parameters()}
    toy.run(STEPS)
    return {key for key, x in toy.model.named_parameters() if not _same(x, before[key])}


def _in_two_groups(name: str, hyper: Hyper) -> tuple[ToyRun, list[list[Tensor]]]:
    """Returns a run in which each group is cut in two, and the weights of the first and second halves."""
    toy = ToyRun(name, hyper)
    groups = [{**group, "params": group["params"][i::2]} for group in toy.groups() for i in (0, 1)]
    toy.restart([group for group in groups if group["params"]])
    return toy, [[x for group in groups[i::2] for x in group["params"]] for i in (0, 1)]


def _couples_groups(name: str, hyper: Hyper) -> bool:
    """Whether one group's gradient changes another's steps, as it does in Prodigy."""
    ends = []
    for gradient in (torch.ones_like, torch.randn_like):
        toy, halves = _in_two_groups(name, hyper)
        for half, replace in zip(halves, (gradient, torch.ones_like), strict=True):
            for x in half:
                x.register_hook(replace)
        toy.run(STEPS)
        ends.append(joined(halves[1]))
    return not _same(*ends)


def _slow(groups: Iterable[dict[str, Any]]) -> None:
    for group in groups:
        if group.get("lr") is not None:
            group["lr"] = group["lr"] / 10


def _follows_schedule(name: str, hyper: Hyper) -> str:
    plain, slowed = ToyRun(name, hyper), ToyRun(name, hyper)
    if (lr := plain.optimizer.param_groups[0].get("lr")) is None:
        return "its groups have no lr, so it runs with schedule=constant only"
    plain.run(2), slowed.run(2)
    _slow(slowed.optimizer.param_groups)
    if any(not _same(plain.run(4), slowed.run(4)) for _ in range(LONGEST_WARMUP // 4)):
        return "a change of lr during the run takes effect"
    takes_lr = "lr" in hyperparameters.defaults(resolve(name)) | hyper
    _require(
        not takes_lr or not _has_effect(name, hyper, [{"lr": lr / 10}], []),
        "a change of group['lr'] during the run has no effect; read it at every step",
    )
    return "it sets its own step size, so neither lr nor a schedule has an effect"


def _skips_missing_gradient(name: str, hyper: Hyper) -> str:
    toy = ToyRun(name, hyper)
    unused = toy.model.hidden.unused = torch.nn.Parameter(torch.ones(3, 2))
    toy.restart(toy.model)
    before = unused.detach().clone()  # a constructor may initialize the weights
    toy.run(4)
    _require(_same(unused, before), "a parameter whose .grad is None moved; skip it")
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


CHECKS: Checks = {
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

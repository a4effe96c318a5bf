"""Refuses a problem whose methods mix seeds or disagree with each other, or whose constants are wrong."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from bench.errors import InputError
from bench.lab.fact_checks import check_facts
from bench.lab.noise import keys_of
from bench.lab.problem import Problem, row_gradients
from bench.lab.trial_points import ENTRIES, norms, scattered, shown
from bench.plugins.tracebacks import explain

ROWS = 24
AGREEMENT = 1e-3  # of two ways to compute one vector, relative to its norm
REPEATING = 1e-6  # of one way, twice: threads may add in another order
ONE_POINT_FORMS = {"value": "f", "gradient": "grad", "sampled_value": "sampled_f"}
IN_TORCH = "must be written in torch's operations"
ADVICE = {  # by words in torch's message
    "control flow": f"{IN_TORCH}, with torch.where for an `if` on x",
    "random operation": "must draw no random numbers. Set `noise`, or define sampled_f(x, sample)",
    "vmap": f"{IN_TORCH}, with no math, float() or torch.tensor() on x",
    "have storage": f"{IN_TORCH}, with no NumPy. Convert an array by torch.tensor(array).float()",
    "dtype": "gets x in float32. Convert its other tensors by .float()",
    "scalar type": "gets x in float32. Convert its other tensors by .float()",
    "does not require grad": "must let autograd follow x, with no detach()",
}


def check_problem(problem: Problem, batch_size: int = 1) -> None:
    """Raises an `InputError` with a witness for the first fault that sampling finds."""
    x = scattered(problem, max(2, min(ROWS, ENTRIES // problem.width)), decades=(-1, 0.5))
    keys = keys_of(range(len(x)), range(2))
    try:
        _check_start(problem)
        _check_rows(problem, x, keys[0])
        _check_sample(problem, x, problem.sample(keys[0]))
        _check_forms(problem, x, problem.sample(keys[0]))
        _check_gradients(problem, x, problem.sample(keys[0]))
    except RuntimeError as error:
        for advice in (advice for words, advice in ADVICE.items() if words in str(error)):
            raise InputError(f"{type(problem).__name__} {advice}. {explain(error)}") from None
        raise
    if batch_size > 1:
        _check_affine(problem, x, problem.sample(keys[0]), problem.sample(keys[1]))
    check_facts(problem)


def _check_start(problem: Problem) -> None:
    name, x = type(problem).__name__, problem.start.repeat(2, 1)
    for method, shape, what in (("value", (2,), "one number"), ("gradient", x.shape, "a vector like x")):
        found, form = getattr(problem, method)(x), ONE_POINT_FORMS[method]
        if getattr(found, "shape", None) != shape:
            if problem.defines(method):
                raise _mixes_seeds(problem, method)
            raise InputError(f"{name}.{form} returns shape {list(found.shape[1:])}. Return {what}.")
        if found.dtype != x.dtype:
            raise InputError(f"{name}.{form} returns {found.dtype}. Make its tensors float32.")
        if not (x == problem.start).all():
            raise InputError(f"{name}.{form} changes x. Leave its argument as it is.")
        if found.isnan().any():
            raise InputError(f"{name}'s {method} is NaN at its start, x = {shown(x[0])}. Start elsewhere.")


def _check_rows(problem: Problem, x: Tensor, keys: Tensor) -> None:
    """Each method that the problem writes for all seeds must give a row what it gives that row alone."""

    def projected(rows: Tensor) -> Tensor:
        problem.project(rows := 100 * rows)
        return rows

    calls: dict[str, Callable[[Tensor, Tensor], Any]] = {
        "value": lambda x, _: problem.value(x),
        "gradient": lambda x, _: problem.gradient(x),
        "sample": lambda _, keys: problem.sample(keys),
        "sampled_value": lambda x, keys: problem.sampled_value(x, problem.sample(keys)),
        "sampled_gradient": lambda x, keys: problem.sampled_gradient(
            x, problem.sample(keys), problem.gradient(x)
        ),
        "project": lambda x, _: projected(x),
    }
    for method, call in calls.items():
        if problem.defines(method):
            together = call(x, keys)
            if getattr(together, "shape", ())[:1] != (len(x),):
                raise _mixes_seeds(problem, method)
            alone = torch.cat([call(*pair) for pair in zip(x.split(1), keys.split(1), strict=True)])
            if _disagreement(together, alone) is not None:
                raise _mixes_seeds(problem, method)


def _check_sample(problem: Problem, x: Tensor, sample: Tensor) -> None:
    """All randomness must come from the sample: one call serves many seeds, which would share any other."""
    name = type(problem).__name__
    is_added = not problem.defines("sampled_f", "sampled_value", "sampled_gradient")
    if is_added and sample.shape[1:] not in ((1,), x.shape[1:]):
        raise InputError(
            f"{name}.sample gives a seed shape {list(sample.shape[1:])}, which is added to a gradient of "
            f"shape [{problem.dim}]. Return that shape, or define sampled_f(x, sample)."
        )

    def results() -> list[Tensor]:
        gradient = problem.gradient(x)
        return [problem.value(x), gradient, problem.sampled_gradient(x, sample, gradient)]

    for first, second in zip(results(), results(), strict=True):
        if _disagreement(first, second, within=REPEATING) is not None:
            raise InputError(f"{name} gives two results at one point. It {ADVICE['random operation']}.")


def _mixes_seeds(problem: Problem, method: str) -> InputError:
    fix = "Reduce over dim=1 only"
    if method in ONE_POINT_FORMS:
        fix += f", or call it {ONE_POINT_FORMS[method]}, which gets one point"
    elif method == "sample":
        fix = "Draw from `keys` alone, with the functions of bench.lab.noise"
    return InputError(
        f"{type(problem).__name__}.{method} gets a row for each seed, and must treat each alone. {fix}."
    )


def _check_forms(problem: Problem, x: Tensor, sample: Tensor) -> None:
    """A method for all seeds, which may be inherited, must not hide another function for one point."""
    for method, form in ONE_POINT_FORMS.items():
        if problem.defines(method) and problem.defines(form):
            given = (x, sample) if method == "sampled_value" else (x,)
            rows, points = getattr(problem, method)(*given), torch.vmap(getattr(problem, form))(*given)
            if (row := _disagreement(rows, points)) is not None:
                raise InputError(
                    f"{type(problem).__name__} has {form} and {method}, which differ at x = {shown(x[row])}. "
                    "Keep one, and subclass Problem itself if the other is inherited."
                )


def _check_gradients(problem: Problem, x: Tensor, sample: Tensor) -> None:
    gradient, pairs = problem.gradient(x), {}
    if problem.defines("grad", "gradient"):
        pairs["gradient"] = gradient, row_gradients(problem.value, x)
    if problem.defines("sampled_gradient"):
        derived = row_gradients(lambda rows: problem.sampled_value(rows, sample), x)
        pairs["sampled gradient"] = problem.sampled_gradient(x, sample, gradient), derived
    for what, (written, derived) in pairs.items():
        if (row := _disagreement(written, derived)) is not None:
            at = int((written[row] - derived[row]).abs().argmax())
            raise InputError(
                f"{type(problem).__name__}'s {what} has {written[row, at]:.4g} as entry {at} at x = "
                f"{shown(x[row])}, where autograd finds {derived[row, at]:.4g}. Correct it, or remove it."
            )


def _check_affine(problem: Problem, x: Tensor, first: Tensor, second: Tensor) -> None:
    gradient = problem.gradient(x)
    a, b, both = (
        problem.sampled_gradient(x, each, gradient) for each in (first, second, (first + second) / 2)
    )
    if _disagreement(both, (a + b) / 2, size=norms(a) + norms(b)) is not None:
        raise InputError(
            f"A minibatch is the mean of its samples, but {type(problem).__name__}'s f(x; ξ) is not affine "
            "in ξ. Use batch_size=1."
        )


def _disagreement(a: Tensor, b: Tensor, size: Tensor | None = None, within: float = AGREEMENT) -> int | None:
    """Returns the row in which the two differ most, if that is by more than rounding."""
    a, b = (each.reshape(len(each), -1).double() for each in (a, b))
    size = norms(b) if size is None else size
    excess = (norms(a - b) - within * (size + size.nanmedian())).nan_to_num(0)
    return int(excess.argmax()) if excess.max() > 0 else None

"""Tells an exception of the optimizer's own code, which is a result, from one that leaves a seed missing."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

import torch
import torch.distributed as dist

from bench.errors import InputError, WorkError
from bench.plugins.tracebacks import explain
from bench.results.folder import RAISED
from optimizers import registry
from optimizers.errors import OptimizerError

# Wrong input, and faults of the machine or of what is installed on it. Another attempt may end otherwise.
NO_RESULT = (
    *(InputError, WorkError, OptimizerError),
    *(MemoryError, torch.OutOfMemoryError, OSError, ImportError, dist.DistError),
)
NO_RESULT_MESSAGES = re.compile(  # for which torch raises a plain RuntimeError
    r"out of memory|not enough memory|can't allocate memory|bad_alloc|ALLOC_FAILED|CUDA error|NCCL|gloo"
)
OVERFLOW = "to type float without overflow"  # at the first step the settings are to blame, and later the run

Functions = Iterable[Callable[..., Any]]


def may_be_a_result(error: BaseException | None) -> bool:
    """Returns False if the input or the machine caused the exception, or one that it was raised from."""
    while error:
        has_known_message = isinstance(error, RuntimeError) and NO_RESULT_MESSAGES.search(str(error))
        if isinstance(error, NO_RESULT) or has_known_message:
            return False
        error = error.__cause__
    return True


def optimizer_failure(error: Exception, step: int, entries: Functions, exits: Functions) -> str | None:
    """Returns the cause to store if the optimizer raised `error`, and otherwise None.

    A call enters the optimizer's code through one of `entries`, and leaves it for the task's through one of
    `exits`, as a closure does. The last of them in the traceback decides.
    """
    is_entry = {_code(each): True for each in entries} | {_code(each): False for each in exits}
    codes = (frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__))
    crossings = [is_entry[code] for code in codes if code in is_entry]
    if crossings and crossings[-1] and may_be_a_result(error) and (step > 1 or OVERFLOW not in str(error)):
        return f"{RAISED} at step {step}: {explain(error)}"
    return None


def rejection(error: Exception) -> str | None:
    """Returns the cause to store if an optimizer's constructor raised `error`, and otherwise None."""
    codes = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    is_ours = isinstance(error, OptimizerError) and not isinstance(error.__cause__, ValueError)
    if is_ours or not codes & {_code(registry.create), _code(registry.batched)}:
        return None
    return f"{RAISED} when it was built: {explain(error)}"


def _code(function: Any) -> CodeType | None:
    """Returns the code that a function, a method, a `partial` or a callable object runs, less decorators."""
    function = inspect.unwrap(getattr(function, "func", function))
    return getattr(function if inspect.isroutine(function) else function.__call__, "__code__", None)

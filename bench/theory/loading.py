"""Loads a user's claim, and turns an exception in the user's file into one line."""

import contextlib
import inspect
from collections.abc import Iterator

from bench.errors import InputError, WorkError
from bench.lab.building import load_fixed
from bench.plugins.tracebacks import explain
from bench.plugins.unread import refuse_unread
from bench.theory.claim import Claim
from bench.theory.setups import Setup
from optimizers.errors import OptimizerError


@contextlib.contextmanager
def in_one_line() -> Iterator[None]:
    """Raises any exception of the block as an `InputError`, with the user's file and line."""
    try:
        yield
    except (InputError, WorkError):
        raise
    except OptimizerError as error:
        raise InputError(str(error)) from None
    except Exception as error:
        raise InputError(explain(error)) from error


def load_claim(source: str) -> Claim:
    """Returns the claim that `file.py:Name` names, be that a class or an instance."""
    with in_one_line():
        found = load_fixed(source)
        if not issubclass(kind := found if inspect.isclass(found) else type(found), Claim):
            raise InputError(f"{source} is not a claim. Subclass bench.theory.Bound.")
        if not isinstance(getattr(found, "setup", None), Setup):
            raise InputError(f"{source} needs setup = Setup(problem, settings, optimizer, hyperparameters).")
        refuse_unread(kind, Claim)
        return found if isinstance(found, Claim) else found()

"""Errors whose message is all that the user needs: one line, with the cause and the fix."""

from collections.abc import Iterable

from optimizers.errors import suggestion


class InputError(ValueError):
    """A wrong setting or file. Commands exit with status 2."""


class WorkError(RuntimeError):
    """The input was right, but the work could not be done. Commands exit with status 1."""


class RunWarning(UserWarning):
    """What the user should hear while a run is still going. The terminal gets it, as well as the log."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    fix = suggestion(name, known)
    return InputError(f"Unknown {kind} '{name}'. {fix[0].upper()}{fix[1:]}{'' if fix.endswith('?') else '.'}")

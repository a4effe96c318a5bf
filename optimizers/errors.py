"""The errors for bad input, and for a library that lacks what we use of it."""

import difflib
import operator
import traceback
from collections.abc import Callable, Iterable
from typing import Any


class OptimizerError(ValueError):
    """Bad input. The message is one line that names the cause and the fix."""


def require_private(library: str, owner: object, name: str) -> Any:
    """Returns a library's private attribute, such as `a.b`, or says that this version lacks it."""
    try:
        return operator.attrgetter(name)(owner)
    except AttributeError:
        raise ImportError(
            f"{library} has no {name}, which adabench uses. Install an older version."
        ) from None


def located(error: BaseException, is_own: Callable[[str], bool]) -> str:
    """Returns an exception in one line, with the last line that it passed in a file that `is_own`."""
    text = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')}".removesuffix(": ")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if is_own(frame.filename):
            return f"{text} ({frame.filename}, line {frame.lineno}: {frame.line})"
    return text


def suggestion(name: str, known: Iterable[str]) -> str:
    """Suggests the nearest of the known names, or all of them if none is near."""
    by_lower_case = {each.lower(): each for each in sorted(known)}
    same_ending = [each for each in by_lower_case if each.rpartition(".")[2] == name.lower()]
    if nearest := same_ending or difflib.get_close_matches(name.lower(), by_lower_case, n=1):
        return f"did you mean '{by_lower_case[nearest[0]]}'?"
    return f"choose from: {', '.join(by_lower_case.values())}" if by_lower_case else "there is none to choose"

"""How slow work on data shows its progress, without knowing of a terminal."""

import contextlib
from collections.abc import Callable, Iterator

OnProgress = Callable[[int, int], None]  # how much is done, and of how much
ProgressBar = Callable[[str, str], contextlib.AbstractContextManager[OnProgress]]  # of a title and a unit


@contextlib.contextmanager
def no_bar(title: str, unit: str) -> Iterator[OnProgress]:
    yield lambda done, total: None

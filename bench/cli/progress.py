"""A progress bar with the time left, on standard error. In a log file it is a line for each tenth."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Protocol

from rich import progress

from bench.cli import console


class Update(Protocol):
    def __call__(self, done: int, total: int, begun: float = 0, /) -> None:
        """Shows that `done` of `total` are done. `begun` is the work done so far on the others."""


@contextlib.contextmanager
def progress_bar(title: str, unit: str) -> Iterator[Update]:
    """Yields a function of the count so far and the total."""
    terminal = console(stderr=True)
    if not terminal.is_terminal:
        yield _lines(title, unit, terminal.print)
        return
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[count]}"),
        unit,
        progress.TimeRemainingColumn(),
        "left",
    )
    with progress.Progress(*columns, console=terminal, transient=True, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=None, count="")

        def update(done: int, total: int, begun: float = 0) -> None:
            if bar.tasks[0].total is None:  # what was done before says nothing of the speed
                bar.reset(task, total=total, completed=done)
            bar.update(task, completed=done + begun, count=f"{done}/{total}")

        yield update


def _lines(title: str, unit: str, write: Callable[[str], None]) -> Update:
    start: tuple[float, float] | None = None
    tenth, shown = 0, None

    def update(done: int, total: int, begun: float = 0) -> None:
        nonlocal start, tenth, shown
        worked = done + begun
        reached = int(10 * worked / max(total, 1))
        if start is None:
            start = worked, time.monotonic()
        elif worked > start[0] and (reached > tenth or shown != done == total):
            left = (total - worked) * (time.monotonic() - start[1]) / (worked - start[0])
            write(f"{title}: {done}/{total} {unit}, {timedelta(seconds=round(left))} left")
            shown = done
        tenth = max(tenth, reached)

    return update

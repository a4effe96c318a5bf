"""One process's attempt at a run, and the summary of a run that could not write its own."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

from bench.config.identity import Run
from bench.config.process_layout import ProcessLayout
from bench.errors import InputError, WorkError
from bench.launch.signals import Stop, Stopped
from bench.processes import import_without_gc
from bench.results import log
from bench.results.folder import DONE, folder_of
from bench.results.lease import BusyError, Lease
from bench.results.manifest import pending
from bench.tracking.logs import Follow

if TYPE_CHECKING:
    from bench.training.session import OnProgress

# How an answer from another process names an error. A subclass comes before its base.
ERROR_KINDS: dict[str, type[Exception]] = {"busy": BusyError, "refused": InputError, "failed": WorkError}


def kind_of(error: InputError | WorkError) -> str:
    return next(name for name, kind in ERROR_KINDS.items() if isinstance(error, kind))


def as_rank(
    run: Run,
    layout: ProcessLayout,
    meeting: str | None,
    stop: Stop,
    on_progress: OnProgress | None,
    follow: Follow,
) -> dict[str, Any]:
    """Imports torch, and takes this process's part in the run."""
    with log.capturing_warnings(folder_of(run).log):
        import_without_gc("torch")
        from bench.launch.rank_process import run_rank

        try:
            return run_rank(run, layout, meeting, stop, on_progress if layout.leads else None, follow)
        except Stopped:
            return not_started(run, stop)


def not_started(run: Run, stop: Stop) -> dict[str, Any]:
    """Returns the summary of a run that a signal stopped before it touched its folder."""
    stopped = {"status": "interrupted", "signal": stop.signal, "cause": "stopped before it started"}
    return (folder_of(run).read_summary() or pending(run.heading())) | stopped


def record_crash(run: Run, cause: str) -> dict[str, Any]:
    """Marks a run whose process could not do so itself, unless it is done or another process has it."""
    summary = folder_of(run).read_summary() or pending(run.heading())
    if summary["status"] in DONE:
        return summary
    summary |= {"status": "crashed", "cause": cause}
    with contextlib.suppress(WorkError), contextlib.ExitStack() as stack:
        stack.callback(Lease(folder_of(run).path).release)
        stored = folder_of(run).read_summary()
        if stored and stored["status"] in DONE:
            return stored
        folder_of(run).write_summary(summary)
        log.append(folder_of(run).log, f"crashed. {cause}")
    return summary

"""One process's attempt at a run, and the summary of a run that could not write its own."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from bench.config.identity import Run
from bench.config.process_layout import ProcessLayout
from bench.errors import WorkError
from bench.launch.failures import Failure
from bench.launch.meeting import Rendezvous
from bench.launch.signals import Stop, Stopped
from bench.processes import import_without_gc
from bench.results import log
from bench.results.folder import DONE, folder_of
from bench.results.lease import Lease
from bench.results.manifest import pending
from bench.tracking.logs import Follow

if TYPE_CHECKING:
    from bench.training.session import OnProgress


def as_rank(
    run: Run,
    layout: ProcessLayout,
    rendezvous: Rendezvous | None,
    stop: Stop,
    on_progress: OnProgress | None,
    follow: Follow,
    on_failure: Callable[[Failure], None] = lambda _: None,
) -> dict[str, Any]:
    """Imports torch, and takes this process's part in the run."""
    with log.capturing_warnings(folder_of(run).log):
        import_without_gc("torch")
        from bench.launch.rank_process import run_rank

        try:
            return run_rank(run, layout, rendezvous, stop, on_progress, follow, on_failure)
        except Stopped:
            return not_started(run, stop)


def not_started(run: Run, stop: Stop) -> dict[str, Any]:
    """Returns the summary of a run that a signal stopped before it touched its folder."""
    stopped = {"status": "interrupted", "signal": stop.signal, "cause": "stopped before it started"}
    return (folder_of(run).read_summary() or pending(run.heading())) | stopped


def record_crash(run: Run, cause: str, status: str = "crashed") -> dict[str, Any]:
    """Marks a run whose process could not do so itself, unless it is done or another process has it."""
    folder = folder_of(run)
    summary = folder.read_summary() or pending(run.heading())
    if summary["status"] in DONE:
        return summary
    summary |= {"status": status, "cause": cause} | ({"checkpoint_step": None} if status in DONE else {})
    with contextlib.suppress(WorkError), contextlib.ExitStack() as stack:
        stack.callback(Lease(folder.path).release)
        stored = folder.read_summary()
        if stored and stored["status"] in DONE:
            return stored
        folder.write_summary(summary)
        if status in DONE and not run.placement.checkpoint.keep:
            folder.checkpoint.unlink(missing_ok=True)
        log.append(folder.log, f"{status}. {cause}")
    return summary

"""Carries out a run, unless its folder says that it is done."""

from __future__ import annotations

import contextlib
import os
from typing import TYPE_CHECKING, Any

from bench.errors import WorkError
from bench.runs import log
from bench.runs.folder import DONE
from bench.runs.identity import Run
from bench.runs.lease import Lease, refuse_if_busy
from bench.runs.manifest import pending
from bench.runs.processes import import_for_good
from bench.runs.signals import Stop, Stopped
from bench.runs.world import World, launched_world, meeting_point

if TYPE_CHECKING:
    from bench.runs.session import OnProgress


def execute(run: Run, stop: Stop | None = None, on_progress: OnProgress | None = None) -> dict[str, Any]:
    """The run's summary, whose status is finished, diverged, interrupted or crashed.

    It goes on from a checkpoint if there is one. Raises `InputError` for what is wrong with the settings or
    the data, and `WorkError` if another process has the run or its folder cannot be made. Given a `stop`,
    the caller listens for signals; otherwise this does, while it runs.
    """
    if stop is None:
        with Stop().listening() as own:
            return execute(run, own, on_progress)
    world = launched_world(run.placement)
    if world and world.size > 1:  # ranks must decide together whether there is work to do
        address, port = meeting_point()
        os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port))
        return as_rank(run, world, "env://", stop, on_progress)
    stored = run.folder.read_summary()
    if stored and stored["status"] in DONE:
        return stored
    refuse_if_busy(run.folder.path)
    if run.placement.devices * run.placement.nodes > 1:
        from bench.runs.spawn import supervise

        return supervise(run, stop, on_progress)
    return as_rank(run, World(), None, stop, on_progress)


def as_rank(
    run: Run, world: World, meeting: str | None, stop: Stop, on_progress: OnProgress | None
) -> dict[str, Any]:
    with log.quietly(run.folder.log):
        import_for_good("torch")
        from bench.runs.rank import work

        try:
            return work(run, world, meeting, stop, on_progress if world.leads else None)
        except Stopped:
            return not_started(run, stop)


def not_started(run: Run, stop: Stop) -> dict[str, Any]:
    """The summary of a run that a signal stopped before it touched its folder."""
    stopped = {"status": "interrupted", "signal": stop.signal, "cause": "stopped before it started"}
    return (run.folder.read_summary() or pending(run.heading())) | stopped


def record_crash(run: Run, cause: str) -> dict[str, Any]:
    """Marks a run whose process could not do so itself, unless it is done or another process has it."""
    summary = run.folder.read_summary() or pending(run.heading())
    if summary["status"] in DONE:
        return summary
    summary |= {"status": "crashed", "cause": cause}
    with contextlib.suppress(WorkError), contextlib.ExitStack() as stack:
        stack.callback(Lease(run.folder.path).release)
        stored = run.folder.read_summary()
        if stored and stored["status"] in DONE:
            return stored
        run.folder.write_summary(summary)
        log.append(run.folder.log, f"crashed. {cause}")
    return summary

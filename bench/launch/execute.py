"""Carries out a run, unless its folder says that it is done."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bench import tracking
from bench.config.identity import Run
from bench.config.process_layout import ProcessLayout, launched_layout
from bench.launch.attempt import as_rank
from bench.launch.signals import Stop
from bench.launch.supervisor import supervise
from bench.results.folder import folder_of, has_ended
from bench.results.inputs import refuse_changed_inputs
from bench.results.lease import refuse_if_busy
from bench.tracking.logs import Follow

if TYPE_CHECKING:
    from bench.training.session import OnProgress


def execute(
    run: Run,
    stop: Stop | None = None,
    on_progress: OnProgress | None = None,
    follow: Follow = tracking.follow,
) -> dict[str, Any]:
    """Makes the run, and returns its summary, whose status is one of `STATUSES`.

    It goes on from a checkpoint if there is one. Raises `InputError` for what is wrong with the settings or
    the data, and `WorkError` if another process has the run or its folder cannot be made. Given a `stop`,
    the caller listens for signals; otherwise this does, while it runs. A run of one rank is made in this very
    process, which must not have run a plug-in before.
    """
    if stop is None:
        with Stop().listening() as own:
            return execute(run, own, on_progress, follow)
    layout = launched_layout(run.placement)
    if layout and layout.size > 1:  # ranks must decide together whether there is work to do
        return supervise(run, layout, stop, on_progress, follow)
    refuse_changed_inputs(run.configuration)
    stored = folder_of(run).read_summary()
    if stored and has_ended(run, stored):
        return stored
    refuse_if_busy(folder_of(run).path)
    if run.placement.devices * run.placement.nodes > 1:
        return supervise(run, None, stop, on_progress, follow)
    return as_rank(run, ProcessLayout(), None, stop, on_progress, follow)

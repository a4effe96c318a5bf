"""The process of one rank among several: how its supervisor starts it, and what it tells that supervisor.

Lightning's own launcher would replay the whole command line in each child, be it a sweep or a user's script.
"""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from multiprocessing.connection import Connection

from bench import tracking
from bench.config.identity import Run
from bench.config.process_layout import ProcessLayout
from bench.config.settings import from_plain, to_plain
from bench.errors import InputError, WorkError
from bench.launch.attempt import as_rank
from bench.launch.failures import Failure
from bench.launch.links import Link
from bench.launch.meeting import Meeting, Rendezvous
from bench.launch.signals import Stop
from bench.processes import exit_with_parent, python_command
from bench.results import log
from bench.results.folder import folder_of
from bench.results.inputs import refuse_changed_inputs
from bench.tracking.logs import Follow

PROGRESS_SECONDS = 0.05
PR_SET_PDEATHSIG = 1


@dataclass
class Child:
    """A rank's process, seen from its supervisor. It sends `progress`, a `failure` and a `summary`."""

    rank: int
    pid: int
    link: Link
    status: Callable[[], int | None]  # None while it runs
    has_answered: bool = False

    def send_signal(self, number: int) -> None:
        if self.status() is None:
            os.kill(self.pid, number)


def start_afresh(run: Run, layout: ProcessLayout, rendezvous: Rendezvous) -> Child:
    """Starts a rank in a new interpreter, which is safe even if this process has touched CUDA."""
    ours, theirs = multiprocessing.Pipe()
    listeners = [rendezvous.listener] if layout.leads and rendezvous.listener else []
    with theirs:
        command = python_command(__name__, str(theirs.fileno()), str(os.getpid()))
        process = subprocess.Popen(command, stdout=2, pass_fds=[theirs.fileno(), *listeners])
    link = Link(ours)
    link.send({"run": to_plain(run), "layout": asdict(layout), "rendezvous": asdict(rendezvous)})
    return Child(layout.rank, process.pid, link, process.poll)


def start_as_fork(run: Run, layout: ProcessLayout, meeting: Meeting, stop: Stop, follow: Follow) -> Child:
    """Starts a rank in a fork, which has the imports and the signal handlers of this process."""
    ours, theirs = multiprocessing.Pipe()
    parent = os.getpid()

    def work(inherited: Sequence[Link]) -> None:
        _end_with_supervisor(parent)
        for link in inherited:  # they must end when the supervisor does
            link.close()
        sys.stdout = sys.stderr = sys.__stderr__  # and not the progress bar's, whose thread is not here
        _take_part(run, layout, meeting.rendezvous, stop, follow, Link(theirs))

    process = multiprocessing.get_context("fork").Process(target=work, args=([*meeting.links, Link(ours)],))
    with theirs:
        process.start()
    assert process.pid
    return Child(layout.rank, process.pid, Link(ours), lambda: process.exitcode)


def _end_with_supervisor(supervisor: int) -> None:
    """Ends this process when its supervisor dies. On Linux the kernel does it, whatever the rank waits in."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    exit_with_parent(supervisor)


def _take_part(
    run: Run, layout: ProcessLayout, rendezvous: Rendezvous, stop: Stop, follow: Follow, supervisor: Link
) -> None:
    has_failed, shown = False, 0.0

    def on_progress(steps: int, total: int) -> None:
        nonlocal shown
        if steps == total or time.monotonic() - shown > PROGRESS_SECONDS:
            shown = time.monotonic()
            supervisor.send({"progress": [steps, total]})

    def on_failure(failure: Failure) -> None:
        nonlocal has_failed
        has_failed = True
        supervisor.send({"failure": asdict(failure)})

    try:
        refuse_changed_inputs(run.configuration)
        shows = on_progress if layout.leads else None
        summary = as_rank(run, layout, rendezvous, stop, shows, follow, on_failure)
    except Exception as error:
        on_failure(Failure.of(error, run, layout.rank))
        if not isinstance(error, InputError | WorkError):
            log.append(folder_of(run).log, f"rank {layout.rank}: {traceback.format_exc()}")
    if has_failed:  # under NCCL, ending the process group would wait for peers that wait for this rank
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(1)
    supervisor.send({"summary": summary})
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()


def _serve(supervisor: Link) -> None:
    with Stop().listening(then_ignore=True) as stop:
        if orders := supervisor.receive(None):
            layout, rendezvous = ProcessLayout(**orders["layout"]), Rendezvous(**orders["rendezvous"])
            _take_part(from_plain(Run, orders["run"]), layout, rendezvous, stop, tracking.follow, supervisor)


if __name__ == "__main__":
    _end_with_supervisor(int(sys.argv[2]))
    _serve(Link(Connection(int(sys.argv[1]))))

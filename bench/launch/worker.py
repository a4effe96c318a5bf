"""A process that makes one run after another, each in a fork of its own: a JSON line in for each, and out.

The worker imports torch and Lightning, and never a plug-in. So every run starts from the same clean process,
and what it leaves in modules, classes or torch's flags ends with it.
"""

import contextlib
import json
import os
import select
import signal
import sys
from typing import Any

from bench.config.identity import Run
from bench.config.process_layout import launched_shape
from bench.config.settings import from_plain
from bench.launch.forks import Forks
from bench.launch.signals import Stop
from bench.launch.supervisor import GRACE_SECONDS
from bench.processes import exit_with_parent

MARK = "adabench-worker "  # a cluster's prolog may write to the same stream
UNDER_SRUN = "under-srun"  # an argument: the workers of all ranks then share their input and output


def serve(is_under_srun: bool) -> None:
    exit_with_parent(os.getppid())
    # The two pipes get descriptors of their own, out of reach of a plug-in's print.
    orders, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    is_silent = is_under_srun and bool(launched_shape()) and os.environ["SLURM_PROCID"] != "0"

    def reply(message: dict[str, Any]) -> None:
        if not is_silent:
            with contextlib.suppress(BrokenPipeError):
                print(MARK + json.dumps(message), file=replies, flush=True)

    with Stop().listening(then_ignore=True) as stop:
        forks = Forks(stop, on_progress=lambda share: reply({"kind": "progress", "share": share}))
        reply({"kind": "ready"})
        for line in orders:
            answer = forks.make(from_plain(Run, json.loads(line)))
            if answer["kind"] == "exit":
                _exit_likewise(answer["status"])
            # srun forwards output in small pieces, and a job reads the summary from the folder.
            reply(answer | {"summary": None} if is_under_srun else answer)
            has_failed = is_silent and answer["kind"] in ("refused", "failed")
            if has_failed and not select.select([orders], [], [], GRACE_SECONDS)[0]:
                # Rank 0 has not answered, so it never met this one. srun ends it once this one fails.
                sys.exit(f"error: {answer['cause']}")


def _exit_likewise(status: int) -> None:
    """Ends as the run's process did, so that the pool, or srun, learns how."""
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to remove
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if __name__ == "__main__":
    serve(UNDER_SRUN in sys.argv[1:])

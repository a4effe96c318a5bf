"""A process that makes one run after another: a JSON line in for each, JSON lines out."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from typing import Any

from bench.config.identity import Run
from bench.config.process_layout import launched_shape
from bench.config.settings import from_plain
from bench.errors import InputError, WorkError
from bench.launch.execute import execute
from bench.launch.signals import Stop
from bench.launch.spawn import GRACE_SECONDS
from bench.processes import exit_with_parent
from bench.results.lease import BusyError

MARK = "adabench-worker "  # a cluster's prolog may write to the same stream
PROGRESS_SECONDS = 0.5


def serve() -> None:
    exit_with_parent(os.getppid())
    # The two pipes get descriptors of their own, out of reach of a plug-in's print.
    orders, replies = os.fdopen(os.dup(0)), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    is_rank = bool(launched_shape())  # one of several tasks of an srun step
    speaks = not is_rank or os.environ["SLURM_PROCID"] == "0"

    def reply(**message: Any) -> None:
        if speaks:
            with contextlib.suppress(BrokenPipeError):
                os.write(replies, f"{MARK}{json.dumps(message)}\n".encode())

    with Stop().listening(then_ignore=True) as stop:
        reply(kind="ready")
        for line in orders:
            answer = _attempt(from_plain(Run, json.loads(line)), stop, reply)
            reply(**answer | {"signal": stop.signal or answer.get("signal", 0)})
            if is_rank and answer["kind"] == "crashed":  # srun then ends the ranks that wait for this one
                time.sleep(GRACE_SECONDS)
                os._exit(1)


def _attempt(run: Run, stop: Stop, reply: Callable[..., None]) -> dict[str, Any]:
    said = 0.0

    def on_progress(steps: int, total: int) -> None:
        nonlocal said
        if time.monotonic() - said > PROGRESS_SECONDS:
            said = time.monotonic()
            reply(kind="progress", share=steps / max(total, 1))

    try:
        summary = execute(run, stop, on_progress)
    except BusyError as error:
        return {"kind": "busy", "cause": str(error)}
    except (InputError, WorkError) as error:
        return {"kind": "refused" if isinstance(error, InputError) else "failed", "cause": str(error)}
    return {"kind": summary["status"], "cause": summary.get("cause"), "signal": summary.get("signal", 0)}


if __name__ == "__main__":
    serve()

"""`devices=4`: starts a process for each rank, passes signals on, and ends them all if one dies.

Lightning's own launcher would replay the whole command line in each child, be it a sweep or a user's script.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.config.identity import Run
from bench.config.process_layout import ProcessLayout, meeting_point
from bench.config.settings import from_plain, to_plain
from bench.errors import InputError, WorkError
from bench.launch.attempt import ERROR_KINDS, as_rank, kind_of, not_started, record_crash
from bench.launch.signals import Stop
from bench.processes import describe_exit, exit_with_parent, python_command
from bench.results.files import write_json
from bench.tracking import follow

if TYPE_CHECKING:
    from bench.training.session import OnProgress

GRACE_SECONDS = 10  # for the other ranks to notice a death by themselves
POLL_SECONDS = 0.05


def supervise(run: Run, stop: Stop, on_progress: OnProgress | None) -> dict[str, Any]:
    """Makes the run in a child process for each of this node's ranks, and returns its summary."""
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        scratch = Path(name)
        first, meeting, variables = _meeting(run, scratch)
        write_json(scratch / "run.json", to_plain(run))
        children = {}
        for rank in range(first, first + run.placement.devices):
            command = python_command(__name__, name, str(rank), meeting, str(os.getpid()))
            children[rank] = subprocess.Popen(command, env=variables | dict(os.environ), stdout=2)
            stack.callback(children[rank].wait)
            stack.callback(children[rank].kill)
        death = _watch(children, stop, scratch, on_progress)
        stack.pop_all().close()
        answer = scratch / f"answer.{first}"
        return _conclude(run, stop, death, json.loads(answer.read_text()) if answer.exists() else None)


def _meeting(run: Run, scratch: Path) -> tuple[int, str, dict[str, str]]:
    """Returns this node's first rank, where the ranks meet, and the variables that they need."""
    if run.placement.nodes == 1:
        loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
        return 0, f"file://{scratch / 'store'}", {"GLOO_SOCKET_IFNAME": loopback}
    if "NODE_RANK" not in os.environ:
        raise InputError(
            f"nodes={run.placement.nodes} needs this command on every node. Start it with torchrun or srun, "
            "or set MASTER_ADDR, MASTER_PORT and NODE_RANK."
        )
    address, port = meeting_point()
    return int(os.environ["NODE_RANK"]) * run.placement.devices, f"tcp://{address}:{port}", {}


def _watch(
    children: dict[int, subprocess.Popen[bytes]], stop: Stop, scratch: Path, on_progress: OnProgress | None
) -> str | None:
    """Waits for the ranks. Returns how the first to die did, if one did."""
    death, deadline, has_passed_on = None, float("inf"), False
    while time.monotonic() < deadline:
        statuses = {rank: child.poll() for rank, child in children.items()}
        dead = {rank: status for rank, status in statuses.items() if status}
        if dead and not death:
            rank = min(dead, key=lambda rank: dead[rank])  # a kill before the errors that it caused
            death, deadline = f"rank {rank} {describe_exit(dead[rank])}", time.monotonic() + GRACE_SECONDS
        if None not in statuses.values():
            break
        if stop.signal and not has_passed_on:
            has_passed_on = True
            for child in children.values():
                child.send_signal(stop.signal)
        with contextlib.suppress(OSError, ValueError):
            steps, total = map(int, (scratch / "progress").read_text().split())
            if on_progress:
                on_progress(steps, total)
        time.sleep(POLL_SECONDS)
    return death


def _conclude(run: Run, stop: Stop, death: str | None, answer: dict[str, Any] | None) -> dict[str, Any]:
    if answer and "error" in answer:
        raise ERROR_KINDS[answer["kind"]](answer["error"])
    if answer and not (death and answer["status"] == "crashed"):
        return answer
    if stop.signal and not answer:  # the signal reached a rank before it could listen
        return not_started(run, stop)
    return record_crash(run, death or "its processes exited with no result and no error message")


def _run_child(scratch: Path, rank: int, meeting: str) -> None:
    run = from_plain(Run, json.loads((scratch / "run.json").read_text()))
    devices = run.placement.devices
    layout = ProcessLayout(rank, devices * run.placement.nodes, rank % devices, devices)

    with (
        Stop().listening(then_ignore=True) as stop,
        (scratch / "progress").open("ab+", buffering=0) as progress,
    ):

        def show(steps: int, total: int) -> None:
            progress.truncate(0)
            progress.write(f"{steps} {total}".encode())

        try:
            answer = as_rank(run, layout, meeting, stop, show, follow)
        except (InputError, WorkError) as error:
            answer = {"error": str(error), "kind": kind_of(error)}
        write_json(scratch / f"answer.{rank}", answer)


if __name__ == "__main__":
    exit_with_parent(int(sys.argv[4]))
    _run_child(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])

"""`bench.run`: a run that a worker makes, so that it and the caller's process leave each other alone."""

import atexit
import contextlib
import os
import queue
import sys
from pathlib import Path
from typing import Any

from bench.config.identity import Run
from bench.config.process_layout import launched_shape
from bench.launch.attempt import not_started, record_crash
from bench.launch.failures import ERROR_KINDS
from bench.launch.pool import POLL_SECONDS, Slot, Worker
from bench.launch.signals import Stop
from bench.processes import describe_exit
from bench.results.folder import DONE, folder_of
from bench.results.inputs import refuse_changed_inputs

_idle: list[tuple[Any, Worker]] = []  # kept for the next call, each with what it inherited from this process
os.register_at_fork(after_in_child=_idle.clear)


def execute_apart(run: Run) -> dict[str, Any]:
    """Does what `execute` does, in a fork of a worker."""
    refuse_changed_inputs(run.configuration)
    stored = folder_of(run).read_summary()
    if stored and stored["status"] in DONE and not launched_shape():
        return stored
    inherited = dict(os.environ), list(sys.path), Path.cwd()
    with Stop().listening() as stop:
        worker = _take_worker(inherited)
        answer = _wait_for_answer(worker, run, stop)
    if answer["kind"] == "exit" or stop.signal or answer["signal"]:
        _close(worker)
    else:
        _idle.append((inherited, worker))
    if answer["kind"] == "exit":
        return (
            not_started(run, stop)
            if stop.signal
            else record_crash(run, f"its process {describe_exit(answer['status'])}")
        )
    if "summary" not in answer:
        raise ERROR_KINDS[answer["kind"]](answer["cause"])
    return answer["summary"]


def _take_worker(inherited: Any) -> Worker:
    with contextlib.suppress(IndexError):
        while True:
            started_with, worker = _idle.pop()
            if started_with == inherited and worker.process.poll() is None:
                return worker
            _close(worker)
    return Worker(Slot(), queue.Queue())


def _wait_for_answer(worker: Worker, run: Run, stop: Stop) -> dict[str, Any]:
    worker.give(run)
    while True:
        if stop.signal:
            worker.dismiss(stop.signal)
        with contextlib.suppress(queue.Empty):
            _, message = worker.inbox.get(timeout=POLL_SECONDS)
            if message["kind"] not in ("ready", "progress"):
                return message


def _close(worker: Worker) -> None:
    worker.dismiss()
    worker.process.wait()


@atexit.register
def _close_idle() -> None:
    while _idle:
        _close(_idle.pop()[1])

"""Keeps workers busy with runs. A worker lives for many runs, and its death crashes only the one it had."""

import contextlib
import json
import os
import queue
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from signal import SIGTERM, valid_signals
from typing import Any

from bench.config.identity import Run
from bench.config.settings import to_plain
from bench.errors import InputError, WorkError
from bench.launch.attempt import record_crash
from bench.launch.signals import Stop
from bench.launch.worker import MARK, UNDER_SRUN
from bench.processes import describe_exit, python_command
from bench.results.folder import DONE

POLL_SECONDS = 0.1
RETRY_SECONDS = 2  # for a run that another process has
LEAVING_SECONDS = 10  # for the worker of a failed run: srun would wait minutes for a node that is cut off

Message = dict[str, Any]


@dataclass(frozen=True)
class Slot:
    """A place for one worker."""

    variables: dict[str, str] = field(default_factory=dict)
    prefix: tuple[str, ...] = ()  # a command that starts it, such as srun
    relay: int | None = None  # the signal that stops it, if not the one that was received
    is_reused: bool = True


class Worker:
    """A `bench.launch.worker` process, seen from its parent. Its messages arrive in `inbox`."""

    def __init__(self, slot: Slot, inbox: "queue.Queue[tuple[Worker, Message]]") -> None:
        self.slot, self.inbox, self.share = slot, inbox, 0.0
        self.run: Run | None = None
        self.is_ready = self.is_dismissed = False
        self.process = subprocess.Popen(
            [*slot.prefix, *python_command("bench.launch.worker", *[UNDER_SRUN] * bool(slot.prefix))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | slot.variables,
            start_new_session=True,  # Ctrl-C must not reach a worker before it listens
        )
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                if message := line.partition(MARK.encode())[2]:
                    self.inbox.put((self, json.loads(message)))
        self.inbox.put((self, {"kind": "exit", "status": self.process.wait()}))

    def give(self, run: Run) -> None:
        assert self.process.stdin
        self.run, self.share = run, 0.0
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.write(f"{json.dumps(to_plain(run))}\n".encode())
            self.process.stdin.flush()

    def dismiss(self, signal: int = 0) -> None:
        """Has it end after its present run, which `signal` cuts short."""
        assert self.process.stdin
        if not self.is_dismissed:
            self.is_dismissed = True
            if signal and self.run:
                self.process.send_signal(self.slot.relay or signal)
            with contextlib.suppress(BrokenPipeError):
                self.process.stdin.close()

    def kill_after(self, seconds: float) -> None:
        """Kills it if it has not ended by then."""
        timer = threading.Timer(seconds, self.process.kill)
        timer.daemon = True
        timer.start()


def dismiss_all(workers: Sequence[Worker], signal: int = 0) -> None:
    """Returns once all have ended."""
    for worker in workers:
        worker.dismiss(signal)
    for worker in workers:
        worker.process.wait()


class Pool:
    def __init__(
        self, runs: Sequence[Run], slots: Sequence[Slot], stop: Stop, idle: list[Worker] | None = None
    ) -> None:
        """Given `idle`, it takes workers from there and leaves them there, so that the next starts none."""
        self._waiting, self._free, self._stop, self._idle = deque(runs), list(slots), stop, idle
        self._later: deque[tuple[float, Run]] = deque()
        self._workers: list[Worker] = []
        self._inbox: queue.Queue[tuple[Worker, Message]] = queue.Queue()
        self._has_waited = self._has_result = False
        self.ended = 0
        self.crashes: dict[str, str] = {}  # causes by run id; a full disk keeps them out of the folder

    def drain(self, on_progress: Callable[[float], None], is_strict: bool) -> None:
        """Returns once no run is left, or once every worker has saved its run after a signal.

        A run that finds its input wrong counts as crashed. If `is_strict`, and no run has a result yet, the
        fault may be every run's, and stops them all.
        """
        try:
            while self._workers or (not self._stop.signal and (self._waiting or self._later)):
                if self._stop.signal:
                    self._halt()
                else:
                    self._dispatch()
                with contextlib.suppress(queue.Empty):
                    self._receive(*self._inbox.get(timeout=POLL_SECONDS), is_strict)
                on_progress(self.ended + sum(worker.share for worker in self._workers if worker.run))
        finally:
            dismiss_all(self._workers, self._stop.signal or SIGTERM)

    def _halt(self) -> None:
        at_work = [worker for worker in self._workers if worker.run and not worker.is_dismissed]
        for worker in self._workers:
            worker.dismiss(self._stop.signal)
        if at_work:
            print(
                "Stopping: each run saves a checkpoint after its current step.", file=sys.stderr, flush=True
            )

    def _dispatch(self) -> None:
        while self._later and self._later[0][0] < time.monotonic():
            self._waiting.append(self._later.popleft()[1])
        for worker in list(self._workers):
            if worker.is_ready and not worker.run and not worker.is_dismissed:
                if self._waiting:
                    worker.give(self._waiting.popleft())
                elif not self._later:
                    self._release(worker)
        starting = sum(not worker.is_ready for worker in self._workers)
        for _ in range(min(len(self._free), len(self._waiting) - starting)):
            self._workers.append(self._hire(self._free.pop(0)))

    def _hire(self, slot: Slot) -> Worker:
        for worker in (idle := self._idle or []):
            if worker.slot == slot and worker.process.poll() is None:
                idle.remove(worker)
                worker.inbox = self._inbox
                return worker
        return Worker(slot, self._inbox)

    def _release(self, worker: Worker) -> None:
        if self._idle is None:
            worker.dismiss()
        else:
            worker.inbox = queue.Queue()  # its exit is no longer this pool's concern
            self._workers.remove(worker)
            self._free.append(worker.slot)
            self._idle.append(worker)

    def _receive(self, worker: Worker, message: Message, is_strict: bool) -> None:
        match message["kind"]:
            case "ready":
                worker.is_ready = True
            case "progress":
                worker.share = message["share"]
            case "exit":
                self._on_worker_exit(worker, message["status"])
            case "refused" if is_strict and not self._has_result:
                raise InputError(message["cause"])
            case _:
                self._on_run_end(worker, message)

    def _on_run_end(self, worker: Worker, message: Message) -> None:
        run, worker.run, kind = worker.run, None, message["kind"]
        assert run
        if message["signal"]:
            self._stop.request(message["signal"])
        self._has_result |= kind in (*DONE, "paused")
        if kind == "busy":
            self._wait_for(run)
        elif kind != "interrupted":
            self.ended += 1
        if kind in ("refused", "failed"):
            record_crash(run, message["cause"])
        if kind in ("refused", "failed", "crashed"):
            self.crashes[run.id] = message["cause"]
        if not worker.slot.is_reused:
            worker.dismiss()
            if run.id in self.crashes:
                worker.kill_after(LEAVING_SECONDS)

    def _wait_for(self, run: Run) -> None:
        if not self._has_waited:
            print(f"Another process is making run {run.id}; waiting for its result.", file=sys.stderr)
        self._has_waited = True
        self._later.append((time.monotonic() + RETRY_SECONDS, run))

    def _on_worker_exit(self, worker: Worker, status: int) -> None:
        worker.dismiss()
        self._workers.remove(worker)
        self._free.append(worker.slot)
        if self._stop.signal:
            return
        if worker.slot.prefix and status - 128 in valid_signals():  # how srun tells of a signal
            status = 128 - status
        if not worker.is_ready:
            raise WorkError(f"A worker {describe_exit(status)} as it started. Run the command again.")
        if worker.run:
            self.ended += 1
            summary = record_crash(worker.run, f"its process {describe_exit(status)}")
            if summary["status"] == "crashed":
                self.crashes[worker.run.id] = summary["cause"]

"""Watches the ranks of a run from outside, and ends them all when one fails.

A rank that waits in a collective can notice nothing. So each has a supervisor, which trains nothing: the
process that torchrun or srun started, or the one that started a node's ranks itself. The supervisors tell
that of rank 0 how their ranks end. It records the outcome, and only then lets them go, since a launcher
kills the rest once one has exited.
"""

from __future__ import annotations

import contextlib
import math
import os
import signal
import time
from dataclasses import asdict
from multiprocessing.connection import wait
from typing import TYPE_CHECKING, Any

from bench.config.identity import Run
from bench.config.process_layout import ProcessLayout
from bench.errors import InputError
from bench.launch.attempt import not_started, record_crash
from bench.launch.failures import ERROR_KINDS, Failure, first_cause
from bench.launch.links import Link, Message
from bench.launch.meeting import meet
from bench.launch.signals import Stop, Stopped
from bench.launch.spawn import Child, start_afresh, start_as_fork
from bench.results.folder import SILENT_DEATH, folder_of
from bench.tracking.logs import Follow

if TYPE_CHECKING:
    from bench.training.session import OnProgress

GRACE_SECONDS = 10  # after a failure, for the other ranks to end by themselves
WINDING_UP_SECONDS = 30  # in its place, if rank 0 is only writing the folder and W&B
POLL_SECONDS = 0.05


def supervise(
    run: Run, launched: ProcessLayout | None, stop: Stop, on_progress: OnProgress | None, follow: Follow
) -> dict[str, Any]:
    """Makes the run in a child for the `launched` rank, or for each of this node's. Returns its summary."""
    layouts = [launched] if launched else _layouts_of_this_node(run)
    with contextlib.ExitStack() as stack:
        try:
            with stop.at_once():
                meeting = meet(layouts[0], len(layouts), stack)
        except Stopped:
            return not_started(run, stop)
        supervisor = Supervisor(run, layouts[0], meeting.links, stop, on_progress)
        stack.callback(supervisor.end_children)
        for layout in layouts:
            supervisor.children.append(
                start_as_fork(run, layout, meeting, stop, follow)
                if launched
                else start_afresh(run, layout, meeting.rendezvous)
            )
        verdict = supervisor.watch()
    if "error" in verdict:
        raise ERROR_KINDS[verdict["kind"]](verdict["error"])
    return verdict["summary"]


def _layouts_of_this_node(run: Run) -> list[ProcessLayout]:
    devices, nodes = run.placement.devices, run.placement.nodes
    node = os.environ.get("NODE_RANK", "") if nodes > 1 else "0"
    if not node.isdecimal() or int(node) >= nodes:
        raise InputError(
            f"nodes={nodes} needs this command on every node. Start it with torchrun or srun, "
            f"or set MASTER_ADDR, MASTER_PORT and a NODE_RANK from 0 to {nodes - 1}."
        )
    return [ProcessLayout(int(node) * devices + own, devices * nodes, own, devices) for own in range(devices)]


class Supervisor:
    def __init__(
        self, run: Run, first: ProcessLayout, links: list[Link], stop: Stop, on_progress: OnProgress | None
    ) -> None:
        self._run, self._leads, self._stop, self._on_progress = run, first.leads, stop, on_progress
        self.children: list[Child] = []  # those that have not ended
        self._links = links
        self._awaited = list(links)  # the supervisors from which more is to come
        self._failures: list[Failure] = []
        self._summary: dict[str, Any] | None = None  # of rank 0, if it ended without a failure
        self._verdict: Message | None = None
        self._ending_since, self._patience = math.inf, GRACE_SECONDS

    def watch(self) -> Message:
        """Returns how the run ended, once no rank is left: its `summary`, or an `error` and its `kind`."""
        has_passed_on = False
        while not self._is_over():
            if self._stop.signal and not has_passed_on:
                has_passed_on = True
                for child in self.children:
                    child.send_signal(self._stop.signal)
            links = [*self._awaited, *(child.link for child in self.children)]
            wait([link.connection for link in links if link.is_open], POLL_SECONDS)
            for child in list(self.children):
                self._hear_child(child)
            for link in list(self._awaited):
                self._hear_supervisor(link)
        self.end_children()
        verdict = self._verdict or self._decide()
        for link in self._links if self._leads else []:
            link.send({"verdict": verdict})
        return verdict

    def end_children(self) -> None:
        """Kills the ranks that are left, and waits for them unless a driver or a disk holds them."""
        deadline = time.monotonic() + GRACE_SECONDS
        for child in self.children:
            child.send_signal(signal.SIGKILL)
        while self.children:
            child = self.children.pop()
            child.link.close()
            while child.status() is None and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)

    def _is_over(self) -> bool:
        if not self._leads:
            return not self._awaited
        is_late = time.monotonic() > self._ending_since + self._patience
        return is_late or not (self.children or self._awaited)

    def _hear_child(self, child: Child) -> None:
        status = child.status()  # first, so that all which it said before it ended is read
        while message := child.link.receive():
            if "progress" in message:
                if self._on_progress:
                    self._on_progress(*message["progress"])
                continue
            child.has_answered = True
            if "failure" in message:
                self._note(Failure(**message["failure"]))
            if child.rank == 0:
                self._summary, self._patience = message.get("summary"), WINDING_UP_SECONDS
                self._ending_since = min(self._ending_since, time.monotonic())
        if status is not None:
            self.children.remove(child)
            child.link.close()
            if not child.has_answered:
                self._note(Failure.of_exit(status, child.rank))
            if not self.children:
                self._tell_leader({"ended": True})

    def _hear_supervisor(self, link: Link) -> None:
        while message := link.receive():
            if "failure" in message:
                self._note(Failure(**message["failure"]))
            else:  # its last message
                self._verdict = message.get("verdict")
                self._awaited.remove(link)
                return
        if not link.is_open:
            self._awaited.remove(link)
            fate = (
                "stopped answering: the node is down or cut off from the network"
                if link.fell_silent
                else "died without a word, as when memory runs out"
            )
            self._note(Failure("crashed", f"{link.peer} {fate}"))

    def _note(self, failure: Failure) -> None:
        self._failures.append(failure)
        self._ending_since = min(self._ending_since, time.monotonic())
        self._tell_leader({"failure": asdict(failure)})

    def _tell_leader(self, message: Message) -> None:
        if not self._leads:
            self._links[0].send(message)

    def _decide(self) -> Message:
        """Returns the verdict, and puts a failure's cause into the summary."""
        if self._summary:
            return {"summary": self._summary}
        run, failure = self._run, first_cause(self._failures)
        if self._stop.signal and failure.rank is None:  # it may have reached a rank before that could listen
            return {"summary": not_started(run, self._stop)}
        stored = folder_of(run).read_summary() or {}
        if failure.kind in ERROR_KINDS:
            if failure.kind != "busy" and stored.get("status") == "crashed":
                record_crash(run, str(failure))
            return {"error": str(failure), "kind": failure.kind}
        if not self._leads and stored.get("status") == "crashed" and stored["cause"] != SILENT_DEATH:
            return {"summary": stored | {"cause": str(failure)}}  # rank 0 may have recorded its own view
        return {"summary": record_crash(run, str(failure), failure.kind)}

"""Makes each run in a fork of this process, which loads libraries and data once and runs nothing itself."""

import contextlib
import functools
import multiprocessing
import os
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from bench import tracking
from bench.config.identity import Run
from bench.config.process_layout import launched_shape
from bench.errors import InputError, WorkError
from bench.launch.execute import execute
from bench.launch.failures import kind_of
from bench.launch.signals import Stop
from bench.processes import exit_with_parent, import_without_gc
from bench.results.folder import folder_of
from bench.results.log import silence_torch
from datamodules.errors import DataError

POLL_SECONDS = 0.05
PROGRESS_SECONDS = 0.5
# Slow imports that only some runs need. Once one has, later forks get them ready-made.
SHARED_IMPORTS = (
    "torch._dynamo",
    "pandas",
    "pyarrow.parquet",
    "scipy.special",
    "treebank",
    "bench.tasks.images",
    "bench.tasks.language",
)

Message = dict[str, Any]


class Forks:
    def __init__(self, stop: Stop, on_progress: Callable[[float], None]) -> None:
        self._stop, self._on_progress = stop, on_progress
        self._preparations: list[Callable[[], object]] = []  # what the last fork had to do for itself
        # A process that has touched CUDA cannot fork. With this, asking for a GPU does not touch it.
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        silence_torch()

    def make(self, run: Run) -> Message:
        """Returns how the run ended. Its `kind` is a status, busy, refused, failed, or exit if it died."""
        if run.placement.devices * run.placement.nodes == 1 or launched_shape():  # else ranks are started
            for module in ("torch", "bench.launch.rank_process", run.configuration.engine):
                import_without_gc(module)
            for prepare in self._preparations:
                with contextlib.suppress(DataError):  # the run says so, if it is its data
                    prepare()
        ours, theirs = multiprocessing.Pipe()
        child = multiprocessing.get_context("fork").Process(target=_attempt, args=(run, self._stop, theirs))
        child.start()
        theirs.close()
        with ours:
            answer = self._attend(run, child, ours)
        child.join()
        if not answer:
            return {"kind": "exit", "status": child.exitcode}
        self._preparations = answer.pop("preparations")
        return answer | {"signal": self._stop.signal or answer["signal"]}

    def _attend(self, run: Run, child: Any, connection: Connection) -> Message | None:
        """Passes a signal on, and logs to W&B for the child: the client is too slow to start for each run."""
        has_passed_on = False
        with contextlib.ExitStack() as logging, contextlib.suppress(EOFError, ConnectionError):
            while child.is_alive() or connection.poll():
                if self._stop.signal and not has_passed_on and child.is_alive():
                    has_passed_on = True
                    os.kill(child.pid, self._stop.signal)
                match connection.recv() if connection.poll(POLL_SECONDS) else {}:
                    case {"progress": share}:
                        self._on_progress(share)
                    case {"logging": True}:
                        logging.enter_context(tracking.follow(folder_of(run), run.placement.wandb))
                        connection.send(None)
                    case {"logging": False}:
                        logging.close()
                        connection.send(None)
                    case {"kind": _} as answer:
                        return answer
        return None


def _attempt(run: Run, stop: Stop, parent: Connection) -> None:
    """Makes the run in the fork, and tells the parent how it goes."""
    from datamodules import cache  # it needs NumPy, which `--help` does without

    exit_with_parent(os.getppid())
    cache.loads.clear()
    reported = 0.0

    def on_progress(steps: int, total: int) -> None:
        nonlocal reported
        if time.monotonic() - reported > PROGRESS_SECONDS:
            reported = time.monotonic()
            parent.send({"progress": steps / max(total, 1)})

    @contextlib.contextmanager
    def logged_by_parent(*_: Any) -> Iterator[None]:
        parent.send({"logging": True})
        parent.recv()
        try:
            yield
        finally:
            parent.send({"logging": False})
            parent.recv()

    answer: Message
    try:
        summary = execute(run, stop, on_progress, logged_by_parent)
        answer = {"kind": summary["status"], "cause": summary.get("cause"), "summary": summary}
    except (InputError, WorkError) as error:
        answer, summary = {"kind": kind_of(error), "cause": str(error)}, {}
    imports = [functools.partial(import_without_gc, name) for name in SHARED_IMPORTS if name in sys.modules]
    answer["preparations"] = [*imports, *cache.loads] if summary else imports
    parent.send(answer | {"signal": stop.signal or summary.get("signal", 0)})

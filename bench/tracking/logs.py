"""Logging as runs and sweeps go. A failure here costs one line on standard error, and never a result."""

import contextlib
import functools
import shlex
import sys
import time
from collections.abc import Callable, Container, Iterator
from pathlib import Path

from bench.config.settings import WandbSettings
from bench.results.folder import RunFolder
from bench.results.scan import Scan, scan
from bench.tracking.client import START_SECONDS, Client, ClientDiedError, borrowed
from bench.tracking.entries import WandbRun, claim_id, quantile_entries, run_entry

PATIENCE_SECONDS = 20  # under the 30 that Slurm leaves by default between SIGTERM and SIGKILL
REST_SECONDS = 600  # offline after a failure, so that a sweep does not wait for the server after every run

Follow = Callable[[RunFolder, WandbSettings], contextlib.AbstractContextManager[None]]  # as `follow` is

_offline_until = 0.0


@contextlib.contextmanager
def follow(folder: RunFolder, settings: WandbSettings) -> Iterator[None]:
    """Logs the run that the block makes in `folder`, however the block ends."""
    if settings.mode == "disabled":
        yield
        return
    log, loan, client = _Log(folder.path.parent.parent, settings), contextlib.ExitStack(), None
    with log.forgiving():
        claim_id(folder)
        client = loan.enter_context(borrowed())
        client.send("follow", folder, log.settings)  # the answer can wait: the child starts as the run trains
    try:
        yield
    finally:
        if client:
            with log.forgiving():
                log.finish(loan, client, folder)


def log_quantiles(groups: Container[str], results: Path, settings: WandbSettings) -> None:
    """One W&B run in each of `groups`, over all the seeds that the folder has of it, as `sync` writes it."""
    if settings.mode != "disabled":
        log = _Log(results, settings)
        with log.forgiving():
            own = [summary for summary in scan(results).summaries if summary["group"] in groups]
            log.write(quantile_entries(results, Scan(own)))


class _Log:
    def __init__(self, results: Path, settings: WandbSettings) -> None:
        is_resting = time.monotonic() < _offline_until
        self.settings = settings.model_copy(update={"mode": "offline"}) if is_resting else settings
        self._sync = f"`adabench sync {shlex.quote(f'results={results}')}`"

    def finish(self, loan: contextlib.ExitStack, client: Client, folder: RunFolder) -> None:
        """Writes the run's last state with the client that followed it, and ends that client's loan."""
        try:
            with loan:
                entries = list(filter(None, [run_entry(folder)]))
                self._write_with(client, entries, client.receive(START_SECONDS))
                client.call("unfollow")
        except ClientDiedError:  # Slurm sends SIGTERM to every process of a job
            self.write(entries)

    def write(self, entries: list[WandbRun]) -> None:
        with borrowed() as client:
            self._write_with(client, entries, client.call("mode", self.settings))

    def _write_with(self, client: Client, entries: list[WandbRun], mode: str) -> None:
        if mode == "disabled":
            return
        if self.settings.mode == "online" and mode != "online":
            _warn_once(f"not logged in to W&B, so logging offline. Run `wandb login`, then {self._sync}.")
        seconds = PATIENCE_SECONDS if mode == "online" else START_SECONDS
        for entry in entries:
            client.call("write", entry, self.settings, mode, seconds=seconds)

    @contextlib.contextmanager
    def forgiving(self) -> Iterator[None]:
        global _offline_until
        try:
            yield
        except Exception as error:
            _offline_until = time.monotonic() + REST_SECONDS
            _warn_once(f"W&B logging failed ({error}). This loses no result: upload later with {self._sync}.")


@functools.cache
def _warn_once(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)

"""The child process that holds the W&B client, seen from its parent.

In a process of its own, the client cannot touch signal handlers, the terminal or a W&B run of the user's,
and can be ended when a server hangs. One child serves all the runs that a process makes in turn.
"""

import atexit
import contextlib
import multiprocessing
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

from bench.processes import describe_exit, python_command

START_SECONDS = 120  # importing from a cluster's shared disk can be this slow

# Those that say who the user is and where the server is. The rest describe a run of the user's own.
USER_VARIABLES = {
    f"WANDB_{name}"
    for name in (
        *("API_KEY", "IDENTITY_TOKEN_FILE", "CREDENTIALS_FILE", "CONFIG_DIR", "DIR", "ENTITY", "MODE"),
        "INIT_TIMEOUT",
        *("BASE_URL", "APP_URL", "INSECURE_DISABLE_SSL", "HTTP_PROXY", "HTTPS_PROXY"),
        *("_EXTRA_HTTP_HEADERS", "X_EXTRA_HTTP_HEADERS", "_PROXIES"),
    )
}


class TrackingError(Exception):
    """W&B could not do what was asked."""


class ClientDiedError(TrackingError):
    pass


class Client:
    """Calls the methods of `bench.tracking.session.WandbSession`. Answers come in the order of the calls."""

    def __init__(self) -> None:
        self.context = _context()
        self._scratch = tempfile.mkdtemp(prefix="adabench-")
        self._connection, theirs = multiprocessing.Pipe()
        scratch = dict.fromkeys(("TMPDIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), self._scratch)
        # Without a name for the container, wandb asks Kubernetes for it.
        private = {"WANDB_ERROR_REPORTING": "false", "WANDB_DOCKER": ""}
        with theirs:
            self._process = subprocess.Popen(
                python_command("bench.tracking.serve", str(theirs.fileno()), self._scratch),
                env=_environment() | scratch | private,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is for the run, whose last state is then logged
            )

    def send(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # `receive` tells of a dead child
            self._connection.send((method, arguments))

    def receive(self, seconds: float) -> Any:
        try:
            if not self._connection.poll(seconds):
                raise TrackingError(f"no answer in {seconds:g} s")
            failure, answer = self._connection.recv()
        except (EOFError, OSError):
            raise ClientDiedError(f"its client {describe_exit(self._process.wait())}") from None
        if failure:
            raise TrackingError(failure)
        return answer

    def call(self, method: str, *arguments: Any, seconds: float = START_SECONDS) -> Any:
        self.send(method, *arguments)
        return self.receive(seconds)

    def close(self) -> None:
        self.send("close")
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._scratch, ignore_errors=True)


_idle: list[Client] = []
os.register_at_fork(after_in_child=_idle.clear)


@contextlib.contextmanager
def borrowed() -> Iterator[Client]:
    """A client for the block. It is kept for the next one, unless an error left it in an unknown state."""
    if _idle and _idle[0].context != _context():
        close_idle()
    client = _idle.pop() if _idle else Client()
    try:
        yield client
    except BaseException:
        client.close()
        raise
    close_idle()
    _idle.append(client)


@atexit.register
def close_idle() -> None:
    while _idle:
        _idle.pop().close()


def _environment() -> dict[str, str]:
    return {key: text for key, text in os.environ.items() if key in USER_VARIABLES or key[:6] != "WANDB_"}


def _context() -> list[str | None]:
    """What wandb reads once, at its start."""
    return [os.environ.get(key) for key in ("HOME", "NETRC", *sorted(USER_VARIABLES))]

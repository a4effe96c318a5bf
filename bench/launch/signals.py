"""A request to stop, which training answers at its next step boundary."""

import contextlib
import signal
import threading
from collections.abc import Iterator

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class Stopped(BaseException):
    """A signal came while there was nothing to save."""


class Stop:
    def __init__(self) -> None:
        self.signal = 0  # the first that arrived
        self._raises = False

    def request(self, number: int, _frame: object = None) -> None:
        self.signal = self.signal or number
        if self._raises:
            self._raises = False
            raise Stopped

    @contextlib.contextmanager
    def listening(self, then_ignore: bool = False) -> Iterator["Stop"]:
        """Has SIGTERM, SIGUSR1 and Ctrl-C only set `signal` during the block, however often they come.

        With `then_ignore`, a process that was signalled cannot be signalled again on its way out.
        """
        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self.request) for number in STOP_SIGNALS if is_main}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_IGN if then_ignore and self.signal else handler)

    @contextlib.contextmanager
    def at_once(self) -> Iterator[None]:
        """Has a signal raise `Stopped` during the block: a download has no step boundary to wait for."""
        self._raises = True
        try:
            if self.signal:
                raise Stopped
            yield
        finally:
            self._raises = False

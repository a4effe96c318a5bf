"""The child's side of `bench.tracking.client`: answers calls, and ends when its parent does."""

import contextlib
import os
import queue
import shutil
import sys
import threading
from multiprocessing.connection import Connection
from pathlib import Path

import psutil


def main(connection: Connection, scratch: Path) -> None:
    calls: queue.Queue[tuple[str, tuple]] = queue.Queue()
    threading.Thread(target=_listen, args=(connection, calls, scratch), daemon=True).start()
    try:
        from bench.tracking.session import WandbSession

        session = WandbSession(scratch)
    except Exception as error:
        connection.send((_in_one_line(error), None))
        raise
    while True:
        try:
            method, arguments = calls.get(timeout=session.seconds_to_next_look())
        except queue.Empty:
            with contextlib.suppress(Exception):  # the last write tries again, and reports
                session.look()
            continue
        try:
            connection.send((None, getattr(session, method)(*arguments)))
        except Exception as error:
            connection.send((_in_one_line(error), None))


def _in_one_line(error: Exception) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def _listen(connection: Connection, calls: queue.Queue, scratch: Path) -> None:
    """Runs beside the calls, which may hang on the network."""
    try:
        while (call := connection.recv())[0] != "close":
            calls.put(call)
    finally:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process().children():  # wandb-core
                child.kill()
                child.wait()
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])), Path(sys.argv[2]))

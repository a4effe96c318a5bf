"""Connections that carry JSON, and that end when the other side's process or host is gone.

The kernel answers for a process, so one that is merely slow, busy or suspended is never taken for gone.
"""

import contextlib
import json
import socket
from multiprocessing.connection import Connection
from typing import Any

LONGEST_MESSAGE = 1 << 28

Message = dict[str, Any]


class Link:
    def __init__(self, connection: Connection, peer: str = "") -> None:
        """`peer` names the other side for the user, as in "rank 2 on node7"."""
        self.connection, self.peer = connection, peer
        self.is_open, self.fell_silent = True, False

    @classmethod
    def over(cls, stream: socket.socket, silence_seconds: int) -> "Link":
        """Takes over a TCP connection. It ends once the other host has answered nothing for that long."""
        pause = max(1, silence_seconds // 6)
        options = {
            "TCP_NODELAY": 1,
            "TCP_KEEPIDLE": pause,
            "TCP_KEEPINTVL": pause,
            "TCP_KEEPCNT": max(1, silence_seconds // pause - 1),
            "TCP_USER_TIMEOUT": 1000 * silence_seconds,
        }
        stream.setblocking(True)
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in options.items():
            if hasattr(socket, name):  # macOS lacks some
                stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return cls(Connection(stream.detach()))

    def send(self, message: Message) -> None:
        with contextlib.suppress(OSError):  # `receive` finds that the link has ended
            self.connection.send_bytes(json.dumps(message).encode())

    def receive(self, seconds: float | None = 0) -> Message | None:
        """Returns the next message, or None if none comes in that time or the link has ended."""
        try:
            if self.is_open and self.connection.poll(seconds):
                return dict(json.loads(self.connection.recv_bytes(LONGEST_MESSAGE)))
        except (EOFError, OSError, ValueError, TypeError) as error:
            self.fell_silent = not isinstance(error, EOFError | ConnectionResetError)
            self.close()
        return None

    def close(self) -> None:
        self.is_open = False
        self.connection.close()

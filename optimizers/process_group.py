"""A process group of one, for an optimizer that calls `torch.distributed` on a single device."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from unittest import mock

import torch.distributed as dist

from optimizers.torch_private import before_default_group


@contextlib.contextmanager
def process_group_on_demand() -> Iterator[None]:
    """Starts a group of this process alone when one is first asked for, and ends it on leaving.

    Code that never calls `torch.distributed`, or first asks whether it is initialized, starts none.
    """
    if not dist.is_available() or dist.is_initialized():
        yield
        return
    with contextlib.ExitStack() as stack:

        def start() -> None:
            if not dist.is_initialized():
                _start_alone()
                stack.callback(lambda: dist.is_initialized() and dist.destroy_process_group())

        with before_default_group(start):
            yield


def _start_alone() -> None:
    """Starts the group with its store in memory, and gloo on the loopback interface."""
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    output, excepthook = os.dup(1), sys.excepthook
    os.dup2(2, 1)  # torch 2.9's gloo announces itself on standard output
    try:
        with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME=loopback):
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    finally:
        os.dup2(output, 1)
        os.close(output)
        sys.excepthook = excepthook

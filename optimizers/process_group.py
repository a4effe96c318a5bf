"""A process group of one, for an optimizer that calls `torch.distributed` on a single device."""

import contextlib
import os
import socket
import sys
from collections.abc import Iterator
from unittest import mock

import torch.distributed as dist

from optimizers.torch_private import before_default_group

_started: list[object] = []  # the default group, if it was started here


@contextlib.contextmanager
def process_group_on_demand() -> Iterator[None]:
    """Starts a group of this process alone when one is first asked for, and ends it on leaving.

    Code that never calls `torch.distributed`, or first asks whether it is initialized, starts none.
    """
    try:
        with before_default_group(_start_alone) if dist.is_available() else contextlib.nullcontext():
            yield
    finally:
        if _started and _started.pop() is dist.group.WORLD:
            dist.destroy_process_group()


def _start_alone() -> None:
    """Starts the group unless there is one, with its store in memory and gloo on the loopback interface."""
    if dist.is_initialized():
        return
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    output, excepthook = os.dup(1), sys.excepthook
    os.dup2(2, 1)  # torch 2.9's gloo announces itself on standard output
    try:
        with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME=loopback):
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        _started[:] = [dist.group.WORLD]
    finally:
        os.dup2(output, 1)
        os.close(output)
        sys.excepthook = excepthook

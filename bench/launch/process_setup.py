"""Sets a process up for a run: its threads, its memory allocator, and its connection to the other ranks."""

import contextlib
import ctypes
import os
import platform
import socket
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from bench.config import hardware
from bench.config.process_layout import ProcessLayout
from bench.config.settings import Placement
from bench.errors import InputError
from bench.launch.meeting import Rendezvous
from bench.training.collectives import Ranks
from bench.wording import plural

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
PATIENCE = timedelta(hours=1)  # for a slow rank. The supervisors notice one that has failed or is cut off


@contextlib.contextmanager
def tuned_process(placement: Placement, layout: ProcessLayout, earlier: dict[str, Any]) -> Iterator[None]:
    """Sets the threads and the allocator. A resumed run takes the `earlier` threads, for equal bits."""
    before = torch.get_num_threads()
    share = max(1, min(before, hardware.cores() // layout.local_size))
    fits = (
        earlier.get("world_size") == layout.size
        and earlier["threads"] * layout.local_size <= hardware.cores()
    )
    torch.set_num_threads(placement.threads or (earlier["threads"] if fits else share))
    try:
        with keeping_freed_memory() if placement.fast else contextlib.nullcontext():
            yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Stops glibc from handing large blocks back, for whose pages each step would then pay again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, 65536)
        libc.mallopt(M_TRIM_THRESHOLD, 2**27)
        libc.malloc_trim(0)


def connect(layout: ProcessLayout, accelerator: str, rendezvous: Rendezvous | None) -> Ranks:
    """Takes this rank's GPU, and joins the others: over gloo for tensors on the CPU, and NCCL on GPUs."""
    if accelerator == "cuda":
        torch.cuda.set_device(own_gpu(layout, torch.cuda.device_count()))
    if rendezvous:
        if rendezvous.interface:  # gloo would take the address of the host's name, and NCCL any interface
            os.environ.setdefault("GLOO_SOCKET_IFNAME", rendezvous.interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={rendezvous.interface}")
        store = dist.TCPStore(
            rendezvous.address,
            rendezvous.port,
            is_master=layout.leads,
            timeout=PATIENCE,
            wait_for_workers=False,
            master_listen_fd=rendezvous.listener if layout.leads else None,
        )
        backend = "cpu:gloo,cuda:nccl" if accelerator == "cuda" else "gloo"
        with _output_to_stderr():
            dist.init_process_group(
                backend, store=store, timeout=PATIENCE, world_size=layout.size, rank=layout.rank
            )
    return Ranks(**vars(layout))


def own_gpu(layout: ProcessLayout, visible: int) -> int:
    """Returns the index of a rank's GPU. NCCL needs one for each rank, and each to see those of its node."""
    if not visible:
        raise InputError(
            f"accelerator=cuda, but torch finds no GPU on {socket.gethostname()}. "
            "Ask for one, and check that torch is built for that node's driver."
        )
    if visible < layout.local_size:
        raise InputError(
            f"{socket.gethostname()} has {layout.local_size} ranks, but rank {layout.rank} sees "
            f"{plural(visible, 'GPU')}. Ask for one for each rank and bind none, as with "
            f"--gpus-per-node={layout.local_size} in place of --gpus-per-task."
        )
    return layout.local_rank


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Keeps torch 2.9's gloo from announcing itself on standard output, where `--json` has its document."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)

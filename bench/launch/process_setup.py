"""Sets a process up for a run: its threads, its memory allocator, and its connection to the other ranks."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from bench.config import hardware
from bench.config.process_layout import ProcessLayout
from bench.config.settings import Placement
from bench.training.collectives import Ranks

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
PATIENCE = timedelta(minutes=10)  # for a rank that is silent; one whose process has ended is noticed at once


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


@contextlib.contextmanager
def connected(layout: ProcessLayout, accelerator: str, meeting: str | None) -> Iterator[Ranks]:
    """Joins the other ranks, over gloo for tensors on the CPU and NCCL for those on GPUs."""
    if accelerator == "cuda":
        torch.cuda.set_device(layout.local_rank % torch.cuda.device_count())
    if layout.size > 1:
        backend = "cpu:gloo,cuda:nccl" if accelerator == "cuda" else "gloo"
        with _output_to_stderr():
            dist.init_process_group(backend, meeting, PATIENCE, world_size=layout.size, rank=layout.rank)
    try:
        yield Ranks(**vars(layout))
    finally:
        if layout.size > 1:
            dist.destroy_process_group()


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

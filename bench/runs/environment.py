"""The process that a run trains in: its threads, its memory allocator, and what it is recorded as."""

import contextlib
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from typing import Any

import torch

from bench.runs import hardware, revision
from bench.runs.settings import Placement
from bench.runs.world import World

PACKAGES = ("adabench", "torch", "torchvision", "lightning", "numpy")
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def describe_environment(placement: Placement, world: World) -> dict[str, Any]:
    on_gpu = placement.accelerator == "cuda"
    return {
        "versions": _versions(),
        "commit": revision.commit(),
        "hardware": _gpu() if on_gpu else hardware.processor(),
        "accelerator": placement.accelerator,
        "threads": torch.get_num_threads(),
        "world_size": world.size,
    }


def _gpu() -> str:
    """Times on a shared GPU are not those on a whole one, so reports must see other hardware."""
    sharers = os.environ.get(hardware.SHARERS)
    return torch.cuda.get_device_name() + (f", shared by {sharers} runs" if sharers else "")


@cache
def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


@contextlib.contextmanager
def prepared(placement: Placement, world: World, earlier: dict[str, Any]) -> Iterator[None]:
    """The number of threads changes a run's bits, so a resumed run takes the `earlier` number."""
    before = torch.get_num_threads()
    share = max(1, min(before, hardware.cores() // world.local_size))
    fits = (
        earlier.get("world_size") == world.size and earlier["threads"] * world.local_size <= hardware.cores()
    )
    torch.set_num_threads(placement.threads or (earlier["threads"] if fits else share))
    if placement.accelerator == "cuda":
        gc.collect()  # an earlier run's tensors, which Lightning's reference cycles hold
        torch.cuda.reset_peak_memory_stats()
    try:
        with _keeping_freed_memory():
            yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def _keeping_freed_memory() -> Iterator[None]:
    """glibc hands large blocks back at once, and each step then pays for their pages again."""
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

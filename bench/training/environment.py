"""What a run's summary records of the process that trained it."""

import contextlib
import os
import platform
from functools import cache
from importlib import metadata
from typing import Any

import torch

from bench import revision
from bench.config import hardware
from bench.config.process_layout import ProcessLayout
from bench.config.settings import Placement

PACKAGES = ("adabench", "torch", "torchvision", "lightning", "numpy")


def describe_environment(placement: Placement, layout: ProcessLayout) -> dict[str, Any]:
    on_gpu = placement.accelerator == "cuda"
    return {
        "versions": _versions(),
        "commit": revision.commit(),
        "hardware": _gpu() if on_gpu else hardware.processor(),
        "accelerator": placement.accelerator,
        "threads": torch.get_num_threads(),
        "world_size": layout.size,
    }


def _gpu() -> str:
    """Names the GPU, and says if it is shared: times on it are then not those on a whole one."""
    sharers = os.environ.get(hardware.SHARERS)
    return torch.cuda.get_device_name() + (f", shared by {sharers} runs" if sharers else "")


@cache
def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found

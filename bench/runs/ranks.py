"""What the ranks of one run say to each other. With one rank, each call is free."""

import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from bench.runs.world import World

Value = TypeVar("Value")
PATIENCE = timedelta(minutes=10)  # for a rank that is silent; one whose process has ended is noticed at once


class Ranks(World):
    def mean(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
            tensor /= self.size
        return tensor

    def largest(self, *numbers: int) -> list[int]:
        """Agrees on flags. They stay on the CPU, so that no GPU has to be waited for."""
        if self.size == 1:
            return list(numbers)
        flags = torch.tensor(numbers)
        dist.all_reduce(flags, dist.ReduceOp.MAX)
        return flags.tolist()

    def gather(self, value: Value) -> list[Value]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def share_from_leader(self, tensors: list[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else []:
            dist.broadcast(tensor, src=0)


@contextlib.contextmanager
def connected(world: World, accelerator: str, meeting: str | None) -> Iterator[Ranks]:
    """gloo for tensors on the CPU, and NCCL for those on GPUs."""
    if accelerator == "cuda":
        torch.cuda.set_device(world.local_rank % torch.cuda.device_count())
    if world.size > 1:
        backend = "cpu:gloo,cuda:nccl" if accelerator == "cuda" else "gloo"
        with _output_to_stderr():
            dist.init_process_group(backend, meeting, PATIENCE, world_size=world.size, rank=world.rank)
    try:
        yield Ranks(**vars(world))
    finally:
        if world.size > 1:
            dist.destroy_process_group()


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """In torch 2.9, gloo announces its connections on standard output, where `--json` has its document."""
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)

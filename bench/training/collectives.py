"""What the ranks of one run say to each other. With one rank, each call is free."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from bench.config.process_layout import ProcessLayout

Value = TypeVar("Value")


class Ranks(ProcessLayout):
    """The collective operations of a process that has joined its peers. All ranks must call them alike."""

    def mean(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            dist.all_reduce(tensor)
            tensor /= self.size
        return tensor

    def largest(self, *numbers: int) -> list[int]:
        """Returns the largest of each number over the ranks. It works on the CPU, and waits for no GPU."""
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
        """Gives the tensors the leader's values, in one message for each dtype."""
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors if self.size > 1):
            alike = [tensor for tensor in tensors if tensor.dtype == dtype]
            flat = torch.cat([tensor.reshape(-1) for tensor in alike])
            dist.broadcast(flat, src=0)
            for tensor, values in zip(alike, flat.split([tensor.numel() for tensor in alike]), strict=True):
                tensor.copy_(values.view(tensor.shape))

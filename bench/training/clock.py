"""Where a run's time goes."""

import contextlib
import time
from collections.abc import Iterator

import torch

PHASES = ("training", "diagnostics", "evaluation", "compilation", "checkpoints")


class Clock:
    """From `start` on, time is training time unless it is claimed for another phase."""

    def __init__(self, accelerator: str) -> None:
        self._wait_for_device = torch.get_device_module(accelerator).synchronize
        self.claimed = dict.fromkeys(PHASES, 0.0)  # and, once it is resumed, the run's earlier times
        self._started: float | None = None

    def start(self) -> None:
        self._started = time.perf_counter()

    def claim(self, phase: str, seconds: float) -> None:
        self.claimed[phase] += seconds
        self.claimed["training"] -= seconds

    @contextlib.contextmanager
    def timed(self, phase: str, wait: bool = True) -> Iterator[None]:
        """Claims the block's time. With `wait`, that covers exactly the work that it queued on a GPU."""
        if wait:
            self._wait_for_device()
        start = time.perf_counter() + self.claimed["training"]  # so that an inner block keeps its claim
        yield
        if wait:
            self._wait_for_device()
        self.claim(phase, time.perf_counter() + self.claimed["training"] - start)

    @property
    def seconds(self) -> dict[str, float]:
        elapsed = 0.0 if self._started is None else time.perf_counter() - self._started
        return self.claimed | {"training": self.claimed["training"] + elapsed}

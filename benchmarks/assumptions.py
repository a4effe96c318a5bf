"""What `measure=[smoothness,sharpness,noise]` costs in time and in memory, as Markdown.

    python -m benchmarks.assumptions [TASK ...] [--set KEY=VALUE ...] [--repeats 3]

Runs with and without them take turns, on one thread, and are timed by the processor's clock. Memory is
counted in a further, shorter pair: the most bytes that torch and NumPy hold at once. The batch is one
example there, so that activations hide no copy of the weights.
"""

import argparse
import tempfile
import time
import tracemalloc
import weakref
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from bench.config.identity import Run
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.launch.execute import execute
from benchmarks.timing import header, row, spread
from optimizers.loading import load_object

MEASURE = "measure=[smoothness,sharpness,noise]"
SHARED = ("optimizer=adamw", "threads=1", "accelerator=cpu", "wandb.mode=disabled")
FOR_MEMORY = ("steps=12", "batch_size=1", "evaluations=1")


class PeakMemory(TorchDispatchMode):
    """Follows the bytes of all living tensors and of Python's own heap, which has NumPy's arrays."""

    def __init__(self) -> None:
        super().__init__()
        self.sizes: dict[int, int] = {}
        self.held = self.peak = 0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            storage = tensor.untyped_storage() if isinstance(tensor, torch.Tensor) else None
            if storage is not None and storage.resizable() and id(storage) not in self.sizes:
                self.sizes[id(storage)] = storage.nbytes()
                self.held += storage.nbytes()
                weakref.finalize(storage, self.release, id(storage))
        if tracemalloc.is_tracing():
            self.peak = max(self.peak, self.held + tracemalloc.get_traced_memory()[0])
        return result

    def release(self, storage: int) -> None:
        self.held -= self.sizes.pop(storage)


def without_evaluation() -> Any:
    return mock.patch("bench.training.step_loop.evaluate", lambda _, split, *__: {f"{split}_loss": 0.0})


def planned(*overrides: str) -> Run:
    return resolve(parse_single({word.partition("=")[0]: word for word in (*SHARED, *overrides)}.values()))


def seconds(*overrides: str) -> float:
    with tempfile.TemporaryDirectory() as results:
        run, start = planned(*overrides, f"results={results}"), time.process_time()
        summary = execute(run)
    assert summary["status"] == "finished", summary.get("cause")
    return time.process_time() - start


def peak_bytes(*overrides: str) -> int:
    """Returns the most that a short run holds once it trains. Evaluation, which could hide copies, is off."""
    with tempfile.TemporaryDirectory() as results, without_evaluation(), PeakMemory() as memory:
        run = planned(*overrides, *FOR_MEMORY, f"results={results}")
        summary = execute(run, on_progress=lambda *_: tracemalloc.start())
    tracemalloc.stop()
    assert summary["status"] == "finished", summary.get("cause")
    return memory.peak


def weight_bytes(*overrides: str) -> int:
    run = planned(*overrides)
    task, _ = load_object(run.configuration.sources["task"]).create(run.config, run.placement.data, 0)
    return sum(x.nbytes for x in task.parameters())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", default=["ptb_small", "gpt_small"])
    parser.add_argument("--set", nargs="*", default=[], metavar="KEY=VALUE")
    parser.add_argument("--repeats", type=int, default=3, help="of the timing; 0 for memory alone")
    options = parser.parse_args()
    header("task", "seconds without", "seconds with", "% more", "more copies of the weights")
    for task in options.tasks:
        shared = [f"task={task}", *options.set]
        with without_evaluation():
            seconds(*shared, MEASURE, *FOR_MEMORY)  # libraries load in a process's first run
        rounds = [(seconds(*shared), seconds(*shared, MEASURE)) for _ in range(options.repeats)]
        columns = zip(*((plain, more, 100 * (more / plain - 1)) for plain, more in rounds), strict=True)
        times = [spread(list(column)) for column in columns] or ["–"] * 3
        copies = (peak_bytes(*shared, MEASURE) - peak_bytes(*shared)) / weight_bytes(*shared)
        row(f"`{task}`", *times, f"{copies:.1f}")


if __name__ == "__main__":
    main()

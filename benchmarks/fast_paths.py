"""What each fast path gains on the work that it is for, as Markdown. One that gains under 20% is to go.

    python -m benchmarks.fast_paths [path ...] [--device cuda] [--repeats 5]

Each row times that work with the path off and on, in turns, each side in a process of its own.
"""

import argparse
import contextlib
import dataclasses
import functools
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from unittest import mock

import torch

import optimizers
from bench.config.catalog import find_task
from bench.config.hardware import processor
from bench.config.resolve import resolve
from bench.kernels.softmax import decoder_loss
from bench.lab.batch import simulate
from bench.lab.engine import experiment_of
from bench.launch.execute import execute
from bench.launch.process_setup import keeping_freed_memory
from bench.tasks import Task
from bench.tasks.images import ResNetClassifier
from bench.tasks.language import LanguageModel
from bench.tasks.next_token import DATA_SETTINGS, NextToken
from benchmarks.timing import header, row, spread
from datamodules.images import ImageBatch
from datamodules.text import TextBatch
from datamodules.windows import WindowBatch

Work = Callable[[], object]


def task_and_batch(name: str, device: str) -> tuple[Task, object]:
    spec = find_task(name)
    settings, rows = dict(spec.settings), spec.recipe["batch_size"]
    if spec.family == "image":
        images, labels = (
            torch.randn(rows, 3, 32, 32, device=device),
            torch.randint(10, (rows,), device=device),
        )
        return ResNetClassifier(10, **settings).to(device), ImageBatch(images, labels)
    if spec.family == "transformer":
        tokens = torch.randint(settings["vocabulary"], (rows, settings["context"]), device=device)
        model = {key: value for key, value in settings.items() if key not in DATA_SETTINGS}
        return NextToken(**model).to(device), WindowBatch(tokens, tokens)
    words = torch.randint(10_000, (rows, settings.pop("length")), device=device)
    return LanguageModel(10_000, **settings).to(device), TextBatch(words, words, fresh=True)


def gradient(name: str, device: str, kernels: bool, instructions: str = "AVX2") -> Work:
    (task, batch), masks = task_and_batch(name, device), torch.Generator(device)
    if kernels:
        with mock.patch(
            "torch.backends.cpu.get_cpu_capability", lambda: instructions
        ):  # whatever this one has
            task.use_kernels(device)

    def work() -> None:
        task.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = task.training_loss(batch, (), masks)
        loss.objective.backward()

    return work


def decoder_gradient(one_pass: bool) -> Work:
    task, batch = task_and_batch("ptb_small", "cpu")
    decoder, targets = task.model.decoder, batch.targets.flatten()
    hidden = torch.randn(len(targets), decoder.in_features, requires_grad=True)
    return lambda: torch.autograd.grad(
        decoder_loss(decoder, hidden, targets, one_pass), [hidden, *decoder.parameters()]
    )


def rule_step(name: str, device: str, width: int = 0, **switches: bool) -> Work:
    task = ResNetClassifier(10, width).to(device) if width else task_and_batch(name, device)[0]
    optimizer = optimizers.create("amsgrad", task, weight_decay=1e-4)
    vars(optimizer).update(switches)
    for x in task.parameters():
        x.grad = torch.randn_like(x)
    return optimizer.step


def seeds(count: int, device: str, **changes: bool) -> Work:
    run = resolve({"task": "quadratic", "optimizer": "amsgrad", "steps": 200, "accelerator": device})
    experiment = dataclasses.replace(experiment_of(run), **changes)
    return lambda: simulate(experiment, range(count))


def whole_run(graphs: bool) -> Work:
    def work() -> None:
        devices = mock.patch("bench.training.plan.GRAPH_DEVICES", ("cuda",) * graphs)
        with tempfile.TemporaryDirectory() as results, devices:
            execute(resolve({"task": "ptb", "steps": 300, "results": results, "wandb.mode": "disabled"}))

    return work


def paths(device: str) -> dict[str, tuple[str, Callable[[bool], Work]]]:
    """Each path's work in words, and a function that sets it up with the path off or on."""
    shared = {
        "flat_buffers": (
            "`amsgrad`'s step on `cifar10` at width 8",
            lambda on: rule_step("cifar10", device, 8, regroups=on),
        ),
        "compiled_rule": ("`amsgrad`'s step on `ptb`", lambda on: rule_step("ptb", device, compiled=on)),
        "stacked_seeds": ("100 seeds of `quadratic`", lambda on: seeds(100, device, stacked=on)),
        "compiled_seeds": ("10,000 seeds of `quadratic`", lambda on: seeds(10_000, device, compiled=on)),
    }
    if device == "cuda":
        return shared | {
            "padded_lstm": ("a gradient of `ptb`", lambda on: gradient("ptb", device, on)),
            "graphs": ("300 steps of `ptb`", whole_run),
        }
    return shared | {
        "pieces": ("`amsgrad`'s step on `ptb`", lambda on: rule_step("ptb", device, regroups=on)),
        "winograd": ("a gradient of `cifar10`", lambda on: gradient("cifar10", device, on)),
        "one_pass_softmax": ("the gradient of `ptb_small`'s decoder", decoder_gradient),
        "dense_layers": ("a gradient of `gpt_small`", lambda on: gradient("gpt_small", device, on, "AVX512")),
        "kept_memory": ("a gradient of `cifar10`", lambda _: gradient("cifar10", device, False)),
    }


@functools.cache
def work_of(name: str, device: str, is_on: bool) -> Work:
    return paths(device)[name][1](is_on)


def milliseconds(name: str, device: str, is_on: bool) -> float:
    """Times calls after a first one, in which kernels are compiled and memory is taken."""
    work, synchronize = work_of(name, device, is_on), torch.get_device_module(device).synchronize
    with keeping_freed_memory() if is_on or name != "kept_memory" else contextlib.nullcontext():
        work()
        synchronize()
        start, calls = time.perf_counter(), 0
        while time.perf_counter() - start < 0.5:
            work()
            synchronize()
            calls += 1
        return 1000 * (time.perf_counter() - start) / calls


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="path")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    known = paths(options.device)
    if unknown := set(options.names) - known.keys():
        parser.error(f"there is no path {unknown.pop()}; choose from {', '.join(known)}")
    print(
        f"{processor()}, {torch.get_num_threads()} threads, {options.device}."
        f" Median (least–most) of {options.repeats}."
    )
    header("fast path", "work", "off, ms", "on, ms", "speed-up")
    for name in options.names or known:
        spawn = multiprocessing.get_context("spawn")
        with spawn.Pool(1) as without, spawn.Pool(1) as with_it:
            sides = {False: without, True: with_it}
            rounds = [
                [pool.apply(milliseconds, (name, options.device, is_on)) for is_on, pool in sides.items()]
                for _ in range(options.repeats)
            ]
        off, on = map(list, zip(*rounds, strict=True))
        row(name, known[name][0], spread(off), spread(on), spread([slow / fast for slow, fast in rounds], 2))


if __name__ == "__main__":
    main()

"""The launcher for this machine: a worker for each core, or for each set of GPUs."""

import contextlib
import math
import os
from dataclasses import replace
from pathlib import Path

import psutil

from bench.config.hardware import SHARERS, cores, this_machine
from bench.config.identity import Run
from bench.config.process_layout import launched_shape
from bench.errors import InputError
from bench.launch.pool import Pool, Slot, Worker, dismiss_all
from bench.launch.signals import Stop
from bench.sweeps.launcher import Launcher, OnProgress
from bench.sweeps.plan import Plan
from bench.sweeps.result import Launch
from bench.sweeps.study import Study

PROCESS_BYTES = 2 * 2**30


class Local(Launcher):
    def __init__(self, workers: int | None) -> None:
        if launched_shape():
            raise InputError("A sweep starts its own processes. Run it without torchrun or srun.")
        self.hardware, self.defaults, self._workers = this_machine(), {}, workers
        self._idle: list[Worker] = []  # between the plans of a study

    def preview(self, plan: Plan, missing: list[Run], study: Study) -> tuple[str, list[str]]:
        return f"They would run on this machine, {len(self.slots(missing))} at a time.", []

    def launch(self, plan: Plan, on_progress: OnProgress, study: Study) -> Launch:
        runs = plan.missing()
        runs = runs if len(runs) == 1 and runs[0].seeds > 1 else [single_threaded(run) for run in runs]
        slots, reused = self.slots(runs) if runs else [], len(plan.runs) - len(runs)

        def show(worked: float) -> None:
            on_progress(reused + pool.ended, len(plan.runs), worked - pool.ended)

        with plan.announced(), Stop().listening(then_ignore=True) as stop:
            pool = Pool(runs, slots, stop, self._idle)
            pool.drain(show, is_strict=True)
        return Launch(pool.crashes, stop.signal)

    def close(self) -> None:
        dismiss_all(self._idle)

    def slots(self, runs: list[Run]) -> list[Slot]:
        if any(run.placement.nodes > 1 for run in runs):
            raise InputError("A sweep on several nodes needs Slurm. Add launcher=slurm, or remove nodes=.")
        devices, placement = max(run.placement.devices for run in runs), runs[0].placement
        on_gpu = placement.accelerator == "cuda"
        room = self.hardware.gpus // devices if on_gpu else cores() // (devices * (placement.threads or 1))
        count = min(len(runs), self._workers or max(1, min(room, _free_memory() // PROCESS_BYTES // devices)))
        if not on_gpu:
            return [Slot()] * count
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(self.hardware.gpus))))
        sets = [",".join(visible.split(",")[index * devices :][:devices]) for index in range(room)]
        shared = {SHARERS: str(math.ceil(count / room))} if count > room else {}
        return [Slot({"CUDA_VISIBLE_DEVICES": sets[index % room]} | shared) for index in range(count)]


def single_threaded(run: Run) -> Run:
    """The number of threads changes a run's bits, so every launcher takes one unless told otherwise."""
    return run if run.placement.threads else replace(run, configuration=run.configuration.placed(threads=1))


def _free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    with contextlib.suppress(OSError, ValueError):  # a container's own limit
        return min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free

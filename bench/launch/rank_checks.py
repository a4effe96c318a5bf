"""One rank's part in `doctor`: it tries what a run would need, and sends a finding on each."""

import contextlib
import json
import os
import platform
import socket
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from bench.config import hardware
from bench.config.identity import Configuration
from bench.config.process_layout import ProcessLayout, launched_layout
from bench.config.settings import from_plain
from bench.launch.findings import Finding
from bench.launch.meeting import meet
from bench.plugins.tracebacks import explain
from bench.processes import import_without_gc
from bench.results.log import silence_torch

ALL_REDUCE_SECONDS = 45
NUMBERS = 1 << 20
NETWORK_FIX = (
    "Name a network that joins the nodes, as in `setup: [export GLOO_SOCKET_IFNAME=ib0 "
    "NCCL_SOCKET_IFNAME=ib0]`. With `export NCCL_DEBUG=INFO` there, the job's log says more."
)


class RankChecks:
    def __init__(self, configuration: Configuration, expects_bf16: bool) -> None:
        self._configuration, self._expects_bf16 = configuration, expects_bf16
        self._layout = launched_layout(configuration.placement) or ProcessLayout()
        self._node = os.environ.get("SLURMD_NODENAME", socket.gethostname())
        self._rank = f"rank {self._layout.rank} on {self._node}"
        self._accelerator = "cpu"  # until its GPU has passed

    def run(self) -> None:
        """Makes the checks. What a node's ranks share is left to the first of them."""
        is_first = self._layout.local_rank == 0
        fix = "Load the environment in `setup`, or give its interpreter as `python`."
        with _reporting("environment", self._node, fix):
            self._environment(is_first)
        if "torch.distributed" not in sys.modules:
            return
        if self._configuration.placement.accelerator == "cuda":
            fix = "Give a `partition` with GPUs, and load a CUDA that fits its driver and torch in `setup`."
            with _reporting("GPU", self._rank, fix):
                self._gpu(fix)
        elif self._layout.leads:
            Finding("GPU", "", "not run", "the cluster file asks for none").send()
        if is_first:
            self._bf16()
        with _reporting("all-reduce", self._rank, NETWORK_FIX):
            self._all_reduce()
        if is_first:
            fix = "Point data= and ADABENCH_CACHE at folders that the login node shares with the nodes."
            with _reporting("data", self._node, fix):
                self._data()

    def _environment(self, is_first: bool) -> None:
        torch, lightning = import_without_gc("torch"), import_without_gc("lightning")
        libraries = f"torch {torch.__version__}, Lightning {lightning.__version__}"
        versions = f"Python {platform.python_version()}, {libraries}"
        if is_first:
            Finding("environment", self._node, "passed", f"{versions}, in {sys.prefix}").send()

    def _gpu(self, fix: str) -> None:
        import torch

        from bench.launch.process_setup import own_gpu

        given = f"CUDA_VISIBLE_DEVICES={os.environ.get('CUDA_VISIBLE_DEVICES', '')}"
        if not torch.cuda.is_available():
            lack = f"torch, built for CUDA {torch.version.cuda}, cannot use the node's GPUs"
            detail = lack if hardware.has_gpu_hardware() else "the node has no GPU and no driver for one"
            return Finding("GPU", self._rank, "FAILED", f"{given}, but {detail}", fix).send()
        index = own_gpu(self._layout, torch.cuda.device_count())
        torch.cuda.set_device(index)
        torch.ones(8, 8, device="cuda").matrix_power(2).sum().item()
        gpu, self._accelerator = torch.cuda.get_device_properties(index), "cuda"
        detail = f"cuda:{index} of {given}: {gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, {gpu.uuid}"
        return Finding("GPU", self._rank, "passed", detail).send()

    def _bf16(self) -> None:
        if self._accelerator != self._configuration.placement.accelerator:
            return
        has_it = hardware.count_gpus()[1] if self._accelerator == "cuda" else hardware.cpu_has_bf16()
        detail = (
            f"the {'GPU' if self._accelerator == 'cuda' else 'CPU'} has {'' if has_it else 'no '}native bf16"
        )
        if self._expects_bf16 and not has_it:
            fix = "Write `bf16: false`, or choose newer nodes with `gpu_type` or `partition`."
            Finding("bf16", self._node, "FAILED", detail, fix).send()
        else:
            advice = ". If all nodes have, `bf16: true` uses it" * (has_it and not self._expects_bf16)
            Finding("bf16", self._node, "passed", detail + advice).send()

    def _all_reduce(self) -> None:
        import torch
        import torch.distributed as dist

        from bench.launch.process_setup import connect

        layout = self._layout
        if layout.size == 1:
            return Finding("all-reduce", "", "not run", "a run has one rank").send()
        with contextlib.ExitStack() as stack:
            timer = threading.Timer(ALL_REDUCE_SECONDS, self._give_up)
            timer.start()
            stack.callback(timer.cancel)
            rendezvous = meet(layout, 1, stack).rendezvous
            ranks = connect(layout, self._accelerator, rendezvous)
            device = "cuda" if set(ranks.gather(self._accelerator)) == {"cuda"} else "cpu"
            numbers = torch.full((NUMBERS,), layout.rank + 1.0, device=device)
            start = time.perf_counter()
            dist.all_reduce(numbers)
            if not numbers.eq(wanted := layout.size * (layout.size + 1) / 2).all():
                raise ArithmeticError(f"the ranks' numbers do not add up to {wanted:.0f}")
            seconds = time.perf_counter() - start
            interfaces = ", ".join(dict.fromkeys(ranks.gather(os.environ.get("GLOO_SOCKET_IFNAME", "?"))))
        if layout.leads:
            how = f"{'NCCL' if device == 'cuda' else 'gloo'} on {interfaces}, meeting at {rendezvous.address}"
            Finding(
                "all-reduce", f"{layout.size} ranks", "passed", f"4 MB in {seconds:.2f} s over {how}"
            ).send()
        return None

    def _give_up(self) -> None:
        detail = f"the other ranks did not answer in {ALL_REDUCE_SECONDS} s"
        Finding("all-reduce", self._rank, "FAILED", detail, NETWORK_FIX).send()
        os._exit(0)  # any other status would end the other ranks before they have reported

    def _data(self) -> None:
        from optimizers.loading import load_object

        configuration = self._configuration
        config = configuration.config
        if configuration.has_known_answers:
            return Finding("data", self._node, "passed", f"{config.task.name} reads none").send()
        _, data = load_object(configuration.sources["task"]).create(config, configuration.placement.data, 0)
        if source := getattr(data, "source", None):
            config.check_data(source)
        detail = (
            f"{configuration.data or config.task.name} loads, with {data.steps_per_epoch:,} steps an epoch"
        )
        return Finding("data", self._node, "passed", detail).send()


@contextlib.contextmanager
def _reporting(check: str, where: str, fix: str) -> Iterator[None]:
    """Sends an exception as the check's failure, so that the other checks still run."""
    try:
        yield
    except Exception as error:
        Finding(check, where, "FAILED", explain(error), fix).send()


if __name__ == "__main__":
    silence_torch()
    orders = json.loads(Path(sys.argv[1]).read_bytes())
    RankChecks(from_plain(Configuration, orders["configuration"]), orders["bf16"]).run()
    os._exit(0)  # a process group that has failed may hang as it is destroyed

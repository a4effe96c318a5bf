"""What this machine can do."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.errors import InputError
from bench.processes import import_without_gc, python_command

SHARERS = "ADABENCH_GPU_SHARERS"  # in a worker whose GPU has several: how many
GPU_DRIVERS = ("/dev/nvidiactl", "/proc/driver/nvidia", "/dev/kfd", "/dev/dxg")  # the last two: AMD, and WSL
# PCI's numbers. A server's console is a display too, so that class counts only from NVIDIA and AMD.
DISPLAY_CLASS, COMPUTING_CLASSES, GPU_VENDORS = "0x03", ("0x0302", "0x0380", "0x12"), ("0x10de", "0x1002")


@dataclass(frozen=True)
class Hardware:
    """The machine that runs are planned for: this one, or the nodes that a cluster file describes."""

    gpus: int  # on each node
    gpu_bf16: bool
    cpu_bf16: bool

    def accelerator(self, wanted: str) -> str:
        """Returns cpu or cuda for the setting `accelerator`, which may be auto."""
        if wanted == "cuda" and not self.gpus:
            raise InputError("accelerator=cuda, but torch finds no GPU. Use accelerator=cpu or a GPU node.")
        return "cuda" if self.gpus and wanted != "cpu" else "cpu"

    def has_bf16(self, accelerator: str) -> bool:
        return self.gpu_bf16 if accelerator == "cuda" else self.cpu_bf16


@cache
def this_machine(planning: bool = True) -> Hardware:
    """Finds this machine's GPUs and bf16. Planning imports no torch, so it asks another process."""
    gpus = gpu_bf16 = 0
    if shutil.which("nvidia-smi") or Path("/dev/nvidiactl").exists():
        if planning:
            asked = subprocess.run(python_command("bench.config.hardware"), capture_output=True, check=True)
            gpus, gpu_bf16 = map(int, asked.stdout.split()[-2:])
        else:
            gpus, gpu_bf16 = count_gpus()
    return Hardware(gpus, bool(gpu_bf16), cpu_has_bf16())


def has_gpu_hardware() -> bool:
    """Whether this machine has a GPU, or a driver for one, even if torch cannot use it."""
    if any(Path(name).exists() for name in GPU_DRIVERS):
        return True
    for device in Path("/sys/bus/pci/devices").glob("*"):
        kind, vendor = ((device / name).read_text().strip() for name in ("class", "vendor"))
        if kind.startswith(COMPUTING_CLASSES) or (kind.startswith(DISPLAY_CLASS) and vendor in GPU_VENDORS):
            return True
    return False


def count_gpus() -> tuple[int, int]:
    """Returns the number of GPUs, and whether they have bf16."""
    torch = import_without_gc("torch")
    count = torch.cuda.device_count() * torch.cuda.is_available()
    return count, int(count and torch.cuda.is_bf16_supported(including_emulation=False))


def cpu_has_bf16() -> bool:
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "ALL").upper()
    allowed = limit in ("ALL", "DEFAULT") or any(part in limit for part in ("BF16", "FP16", "AMX", "AVX10"))
    return allowed and "avx512_bf16" in _cpuinfo().get("flags", "").split()


@cache
def _cpuinfo() -> dict[str, str]:
    path = Path("/proc/cpuinfo")
    first_core = path.read_text().split("\n\n")[0].splitlines() if path.exists() else []
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first_core)}


def processor() -> str:
    return _cpuinfo().get("model name") or os.uname().machine


def cores() -> int:
    """Counts the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


if __name__ == "__main__":
    print(*count_gpus())

"""This process's place among the ranks of one run, as torchrun, srun or our own launcher set it."""

import os
import subprocess
from dataclasses import dataclass

from bench.config.settings import Placement
from bench.errors import InputError


@dataclass(frozen=True)
class ProcessLayout:
    """A process's rank among all of a run's, and among those on its own node."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one rank that writes."""
        return self.rank == 0


def _torchrun_layout() -> ProcessLayout | None:
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    return (
        ProcessLayout(*(int(os.environ[name]) for name in names)) if set(names) <= set(os.environ) else None
    )


def _srun_layout() -> ProcessLayout | None:
    """Reads srun's variables, but only inside a job step: a batch shell is one process."""
    size = int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))
    if size == 1:
        return None
    local_size = size // int(os.environ["SLURM_STEP_NUM_NODES"])
    return ProcessLayout(int(os.environ["SLURM_PROCID"]), size, int(os.environ["SLURM_LOCALID"]), local_size)


def launched_shape() -> dict[str, int]:
    """Returns `devices` and `nodes`, where a launcher has already started the ranks."""
    layout = _torchrun_layout() or _srun_layout()
    return {"devices": layout.local_size, "nodes": layout.size // layout.local_size} if layout else {}


def launched_layout(placement: Placement) -> ProcessLayout | None:
    """Returns this process's rank, if a launcher started it as one."""
    layout = _torchrun_layout() or _srun_layout()
    if layout and layout.size != placement.devices * placement.nodes:
        raise InputError(
            f"The launcher started {layout.size} processes, but devices={placement.devices} and "
            f"nodes={placement.nodes}. Make them agree, or leave both out."
        )
    return layout


def meeting_point() -> tuple[str, int]:
    """Returns where the ranks find each other. Under srun, each job step has a port of its own."""
    address, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    if "SLURM_STEP_NODELIST" in os.environ:
        command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
        address = (
            address or subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[0]
        )
        step = int(os.environ["SLURM_JOB_ID"]) * 101 + int(os.environ["SLURM_STEP_ID"])
        port = port or str(15000 + step % 15000)
    if not address or not port:
        raise InputError("The ranks have nowhere to meet. Set MASTER_ADDR and MASTER_PORT, or use torchrun.")
    return address, int(port)

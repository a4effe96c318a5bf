"""This process's place among the ranks of one run, as torchrun, srun or our own launcher set it."""

import os
from dataclasses import dataclass

import psutil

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
    if size == 1 or _is_in_srun_shell():
        return None
    if "," in (counts := os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        raise InputError(f"srun gave the nodes unequal numbers of tasks ({counts}). Use --ntasks-per-node.")
    local_size = size // int(os.environ["SLURM_STEP_NUM_NODES"])
    return ProcessLayout(int(os.environ["SLURM_PROCID"]), size, int(os.environ["SLURM_LOCALID"]), local_size)


def _is_in_srun_shell() -> bool:
    """Whether this was typed into the shell of `srun --pty`, whose other tasks have ended.

    A step that is started from that shell inherits SLURM_PTY_PORT, but its tasks have no terminal.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    try:
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        return task.pid != os.getpid() and task.terminal() is not None
    except (KeyError, psutil.Error):
        return True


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

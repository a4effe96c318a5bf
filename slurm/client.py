"""Slurm's own commands."""

import os
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bench.errors import InputError, WorkError

DEFAULT_ARRAY_SIZE = 1001
# These would filter what squeue and scancel see, or set options that the launcher leaves out on purpose.
MEDDLING = ("SQUEUE_", "SCANCEL_", "SBATCH_ERROR", "SBATCH_ARRAY_INX", "SBATCH_SIGNAL", "SBATCH_WAIT")
OF_THIS_JOB = ("SLURM_", "SRUN_", "CUDA_VISIBLE_DEVICES")
UNREACHABLE = re.compile("unable to contact|timed out|temporarily|configuration source", re.IGNORECASE)


@dataclass(frozen=True)
class QueueLine:
    """A line of the queue: a job, or one task of an array."""

    job: str
    index: int | None
    name: str
    state: str
    reason: str

    @property
    def id(self) -> str:
        return self.job if self.index is None else f"{self.job}_{self.index}"


def require(program: str) -> None:
    if not shutil.which(program):
        raise InputError(f"Slurm's {program} is not on the PATH. Run this on the cluster's login node.")


def _call(*command: str) -> str:
    hidden = (*MEDDLING, *(OF_THIS_JOB if "SLURM_JOB_ID" in os.environ else ()))
    variables = {
        key: text for key, text in os.environ.items() if key == "SLURM_CONF" or not key.startswith(hidden)
    }
    require(command[0])
    ended = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if ended.returncode:
        lines = [re.sub(r"^\w+: (error: |fatal: )?", "", line) for line in ended.stderr.splitlines()]
        reason = "; ".join(filter(None, lines)).rstrip(".")
        is_input = command[0] == "sbatch" and not UNREACHABLE.search(reason)
        raise (InputError if is_input else WorkError)(f"{command[0]} failed: {reason}.")
    return ended.stdout


def submit(script: Path) -> str:
    """A profile's SBATCH_PARTITION would outrank a directive, so each is given on the command line too."""
    header = script.read_text().partition("\n\n")[0]
    options = [shlex.split(line)[0] for line in re.findall("^#SBATCH (.*)", header, re.MULTILINE)]
    return _call("sbatch", "--parsable", *options, str(script)).split()[-1].partition(";")[0]


def queue() -> list[QueueLine]:
    """This user's jobs that have not ended."""
    tasks = []
    for line in _call(
        "squeue", "--me", "--all", "--array", "--noheader", "--format=%F|%K|%T|%j|%r"
    ).splitlines():
        if line.count("|") >= 4:
            job, index, state, name, reason = line.split("|", 4)
            tasks.append(QueueLine(job, int(index) if index.isdigit() else None, name, state, reason))
    return tasks


def cancel(job: str) -> None:
    _call("scancel", "--quiet", job)


def most_array_tasks() -> int:
    limits = re.findall(r"(?:MaxArraySize\s*= |max_array_tasks=)(\d+)", _call("scontrol", "show", "config"))
    return max(1, min(map(int, limits), default=DEFAULT_ARRAY_SIZE))


def requeue_unless_cancelled(task: str) -> None:
    """`scancel` sends the signal that preemption sends, and requeueing would undo it."""
    facts = _call("scontrol", "show", "job", task)
    if re.search(r"\bJobState=RUNNING|\bPreemptTime=\d", facts):
        _call("scontrol", "requeue", task)

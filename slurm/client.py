"""Slurm's own commands."""

import contextlib
import os
import pwd
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from bench.errors import InputError, WorkError

DEFAULT_ARRAY_SIZE = 1001
CLUSTER_VARIABLES = ("SLURM_CLUSTERS", "SBATCH_CLUSTERS")  # sbatch heeds the first of them that is set
# These would filter what squeue and scancel see, or set options that the launcher leaves out on purpose.
MEDDLING = (
    *("SQUEUE_", "SCANCEL_", "SBATCH_ERROR", "SBATCH_ARRAY_INX", "SBATCH_SIGNAL", "SBATCH_WAIT"),
    *("SBATCH_GPUS", "SBATCH_GPU_BIND", *CLUSTER_VARIABLES),
)
OF_THIS_JOB = ("SLURM_", "SRUN_", "CUDA_VISIBLE_DEVICES")
UNREACHABLE = re.compile("unable to contact|timed out|temporarily|configuration source", re.IGNORECASE)
QUEUE_FIELDS = ("ArrayJobID", "ArrayTaskID", "State", "TimeUsed", "RestartCnt", "Name", "Reason")
DATABASE_SECONDS = 10
UNKNOWN_FORMAT = (LookupError, ValueError, InputError)  # what reading a record of another Slurm may raise

Record = dict[str, str]
Answer = subprocess.CompletedProcess[str]


class RefusedError(InputError):
    """sbatch did not accept a script."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"sbatch failed: {reason}.")
        self.reason = reason


class Verdict(NamedTuple):
    """What Slurm says of a script that it has tested."""

    refusal: str | None = None  # why it could not start now or later
    partition: str | None = None  # in which it would start; a site's submit filter may choose that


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

    @property
    def status(self) -> str:
        return self.state.lower() + ("" if self.reason == "None" else f" ({self.reason})")


def require(program: str) -> None:
    if not shutil.which(program):
        raise InputError(f"Slurm's {program} is not on the PATH. Run this on the cluster's login node.")


def chosen_cluster() -> str | None:
    """Returns the cluster to which the user's environment sends jobs, if it names one."""
    for variable in CLUSTER_VARIABLES:
        if name := os.environ.get(variable):
            if "," in name or name == "all":
                raise InputError(
                    f"{variable}={name} could spread a sweep over clusters, whose jobs cannot wait for each "
                    "other. Name one cluster there, or unset it."
                )
            return name
    return None


class Controller:
    """The controller of the cluster with this `name`, or else of the local one."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def submit(self, script: Path) -> str:
        answer = self._call("sbatch", "--parsable", *_options(script.read_text()), str(script))
        return answer.stdout.split()[-1].partition(";")[0]

    def test(self, script: str) -> Verdict:
        """Has Slurm test a script, and queues nothing."""
        try:
            answer = self._call("sbatch", "--test-only", *_options(script), script=script)
        except RefusedError as error:
            return Verdict(error.reason)
        found = re.search(r" to start at .* in partition (\S+)", answer.stderr)
        return Verdict(partition=found[1] if found else None)

    def queue(self) -> list[QueueLine]:
        """Returns this user's jobs that are running or will run."""
        columns = ",".join(f"{field}:0|" for field in QUEUE_FIELDS)
        answer = self._call("squeue", "--me", "--all", "--array", "--noheader", f"--Format={columns}")
        tasks = []
        for line in answer.stdout.splitlines():
            if line.count("|") >= len(QUEUE_FIELDS):
                job, index, state, used, restarts, name, reason = line[:-1].split("|", len(QUEUE_FIELDS) - 1)
                # COMPLETING hides whether a job has ended or is pending again, with no time used.
                if state != "COMPLETING" or (used == "0:00" and restarts != "0"):
                    tasks.append(QueueLine(job, int(index) if index.isdigit() else None, name, state, reason))
        return tasks

    def cancel(self, job: str) -> None:
        self._call("scancel", "--quiet", job)

    def requeue_unless_cancelled(self, task: str) -> None:
        """Requeues a job. `scancel` sends the signal that preemption sends, and requeueing would undo it."""
        job = self._call("scontrol", "--oneliner", "--all", "show", "job", task).stdout
        if re.search(r"\bJobState=RUNNING|\bPreemptTime=\d", job):
            self._call("scontrol", "requeue", task)

    def show(self, *what: str) -> str:
        """Returns what scontrol shows, which is nothing if it fails or the cluster has `PrivateData`."""
        try:
            return self._call("scontrol", "--oneliner", "--all", "show", *what).stdout
        except (InputError, WorkError):
            return ""

    def records(self, first_key: str, *what: str) -> list[Record]:
        return records_in(self.show(*what), first_key)

    @cached_property
    def settings(self) -> dict[str, str]:
        return dict(re.findall(r"^(\w+) *= (.*)", self.show("config"), re.MULTILINE))

    @property
    def cluster_name(self) -> str:
        return self.settings.get("ClusterName") or self.name or ""

    @property
    def most_array_tasks(self) -> int:
        limits = re.findall(r"max_array_tasks=(\d+)", self.settings.get("SchedulerParameters", ""))
        size = self.settings.get("MaxArraySize", "")
        return max(1, min(map(int, [*limits, size if size.isdigit() else DEFAULT_ARRAY_SIZE])))

    @property
    def is_called_from_a_job(self) -> bool:
        return "SLURM_JOB_ID" in os.environ

    def own_associations(self, *fields: str) -> list[list[str]]:
        """Returns some fields of this user's associations, as `accounts` does."""
        mine = (f"user={user_name()}", f"cluster={self.cluster_name}")
        return accounts(fields, "assoc", *mine)

    def _call(self, program: str, *arguments: str, script: str = "") -> Answer:
        is_local = self.name in (None, os.environ.get("SLURM_CLUSTER_NAME"))  # then no database is needed
        return _call(program, *[f"--clusters={self.name}"] * (not is_local), *arguments, script=script)


def records_in(lines: str, first_key: str) -> list[Record]:
    return [fields_in(line) for line in lines.splitlines() if line.startswith(f"{first_key}=")]


def fields_in(text: str) -> Record:
    """Reads `Key=value` pairs. The value of a QOS's account or user is in braces, and holds more pairs."""
    return dict(re.findall(r"([^\s=]+)=(\{[^}]*\}|\S*)", text))


def user_name() -> str:
    """Returns the name by which Slurm knows this user. After `su`, $USER may be another's."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # a container or a node that does not list the users
        return os.environ.get("USER", "")


def accounts(fields: tuple[str, ...], *what: str) -> list[list[str]]:
    """Returns these fields of some rows of the accounting database, or no rows if it does not answer."""
    with contextlib.suppress(InputError, WorkError, subprocess.TimeoutExpired):
        command = "sacctmgr", "--noheader", "--parsable2", "show", *what, f"format={','.join(fields)}"
        rows = [row.split("|") for row in _call(*command, seconds=DATABASE_SECONDS).stdout.splitlines()]
        return [row for row in rows if len(row) == len(fields)]
    return []


def _call(*command: str, script: str = "", seconds: float | None = None) -> Answer:
    hidden = (*MEDDLING, *(OF_THIS_JOB if "SLURM_JOB_ID" in os.environ else ()))
    variables = {
        key: text for key, text in os.environ.items() if key == "SLURM_CONF" or not key.startswith(hidden)
    }
    require(command[0])
    ended = subprocess.run(
        command,
        env=variables,
        input=script,
        capture_output=True,
        errors="replace",
        check=False,
        timeout=seconds,
    )
    if ended.returncode:
        prefix = r"^(\w+: (error: |fatal: )?|allocation failure: |Try .* --help.*)"
        lines = [re.sub(prefix, "", line).rstrip(".") for line in ended.stderr.splitlines()]
        reason = "; ".join(filter(None, lines))
        if command[0] == "sbatch" and not UNREACHABLE.search(reason):
            raise RefusedError(reason)
        raise WorkError(f"{command[0]} failed: {reason}.")
    return ended


def _options(script: str) -> list[str]:
    """Returns a script's directives as arguments, since a profile's SBATCH_PARTITION outranks a directive."""
    header = script.partition("\n\n")[0]
    return [shlex.split(line)[0] for line in re.findall("^#SBATCH (.*)", header, re.MULTILINE)]

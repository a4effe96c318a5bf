"""What `doctor`'s job does on its first node. Its findings go to its log."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

from bench.config.identity import Configuration
from bench.config.settings import from_plain
from bench.errors import InputError, WorkError
from bench.launch.findings import Finding
from bench.processes import python_command
from slurm.admission import AT_SUBMIT_LIMIT
from slurm.client import Controller
from slurm.job_step import srun
from slurm.submissions import CHECKUP

STEP_SECONDS = 240  # the first import of torch from a shared disk can take minutes
FOLDER_FIX = "Give results= a folder that the login node and all compute nodes can write to."


def examine(folder: Path, orders: dict[str, Any]) -> int:
    _try_sbatch(orders["last_script"])
    if not _nodes_can_start(folder):
        return 1
    placement = from_plain(Configuration, orders["configuration"]).placement
    ranks = python_command("bench.launch.rank_checks", str(folder / f"{CHECKUP}.json"))
    try:
        command = [*srun(placement.nodes * placement.devices), *ranks]
        return subprocess.run(command, stdin=subprocess.DEVNULL, timeout=STEP_SECONDS, check=False).returncode
    except subprocess.TimeoutExpired:
        raise WorkError(f"The ranks did not end in {STEP_SECONDS} s.") from None


def _try_sbatch(script: str) -> None:
    try:
        reason = Controller().test(script).refusal
    except (InputError, WorkError) as error:
        reason = str(error).partition(". ")[0]
    node = os.environ["SLURMD_NODENAME"]
    if reason and not AT_SUBMIT_LIMIT.search(reason):
        fix = "Put sbatch on the PATH in `setup`. If jobs may not submit, run `tune` again after each round."
        Finding("sbatch in a job", node, "warning", reason, fix).send()
    else:
        Finding("sbatch in a job", node, "passed", "`tune` can submit its later rounds").send()


def _nodes_can_start(folder: Path) -> bool:
    """Checks the folder and the interpreter with a shell, since our code cannot start without them."""
    orders, python = shlex.quote(str(folder / f"{CHECKUP}.json")), shlex.quote(sys.executable)
    probe = (
        f'test -r {orders} && touch {shlex.quote(str(folder))}/"$SLURMD_NODENAME.seen"; shared=$?; '
        f'test -x {python}; echo "node $SLURMD_NODENAME $shared $?"'
    )
    nodes = os.environ["SLURM_JOB_NUM_NODES"]
    command = ["srun", f"--ntasks={nodes}", "--ntasks-per-node=1", "--export=ALL", "sh", "-c", probe]
    output = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True, check=False)
    answers = [line.split()[1:] for line in output.stdout.splitlines() if line.startswith("node ")]
    for node, folder_status, python_status in answers:
        if folder_status == "0":
            Finding("shared folder", node, "passed", f"reads and writes {folder.parents[1]}").send()
        else:
            Finding(
                "shared folder", node, "FAILED", f"cannot read and write {folder.parents[1]}", FOLDER_FIX
            ).send()
        if python_status != "0":
            fix = "Give an interpreter that all nodes have as `python`."
            Finding("environment", node, "FAILED", f"{sys.executable} is not there", fix).send()
    return not output.returncode and all(statuses == ["0", "0"] for _, *statuses in answers)

"""Where the ranks of a run look for each other, as their launcher's variables say."""

import os
import re
import subprocess
from dataclasses import dataclass

from bench.config.process_layout import ProcessLayout
from bench.errors import InputError, WorkError

LOOPBACK = "127.0.0.1"
STEP_PORTS = range(15000, 30000)  # below those that the kernel hands out
PORTS_OF_A_STEP = 8


@dataclass(frozen=True)
class MeetingPoint:
    address: str  # of the host of rank 0
    ports: list[int]  # rank 0 takes the first that is free
    name: str  # tells this meeting from another on one of those ports


def meeting_point(layout: ProcessLayout) -> MeetingPoint:
    """Returns where the ranks meet: on loopback if they share a node, else at MASTER_ADDR or its NodeAddr."""
    address = LOOPBACK if layout.size == layout.local_size else os.environ.get("MASTER_ADDR")
    if not address and "SLURM_STEP_NODELIST" in os.environ:
        address = _first_node_address(os.environ["SLURM_STEP_NODELIST"])
    if address and (port := os.environ.get("MASTER_PORT")):
        if not port.isdecimal() or not 0 < int(port) < 1 << 16:
            raise InputError(f"MASTER_PORT={port} is not a port. Set it to a number from 1024 to 65535.")
        return MeetingPoint(address, [int(port)], f"port {port}")
    if address and "SLURM_STEP_ID" in os.environ:
        job, step = int(os.environ["SLURM_JOB_ID"]), int(os.environ["SLURM_STEP_ID"])
        first = (job * 101 + step) * PORTS_OF_A_STEP
        ports = [STEP_PORTS[(first + offset) % len(STEP_PORTS)] for offset in range(PORTS_OF_A_STEP)]
        return MeetingPoint(address, ports, f"step {job}.{step}")
    raise InputError("The ranks have nowhere to meet. Set MASTER_ADDR and MASTER_PORT, or use torchrun.")


def _first_node_address(nodes: str) -> str:
    """Asks Slurm for the address at which it reaches the first node, whose name need not resolve."""
    name = _scontrol("hostnames", nodes).split()[0]
    try:
        found = re.search(r"\bNodeAddr=(\S+)", _scontrol("node", name))
    except WorkError:  # PrivateData=nodes hides the address
        return name
    return found[1] if found else name


def _scontrol(*subject: str) -> str:
    try:
        command = ["scontrol", "--all", "show", *subject]  # a node may be in a hidden partition
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        reason = " ".join((getattr(error, "stderr", None) or str(error)).split()).rstrip(".")
        raise WorkError(
            f"scontrol did not give the first node's address ({reason}). Export it as MASTER_ADDR."
        ) from None

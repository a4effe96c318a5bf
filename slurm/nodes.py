"""Tells a job that no node could run from one whose nodes are out of service. `--test-only` refuses both."""

import re

from slurm.client import UNKNOWN_FORMAT, Controller, Record
from slurm.resources import GpuRequest, Resources

OUT_OF_SERVICE = re.compile("DOWN|DRAIN|FAIL|MAINT|NOT_RESPONDING|REBOOT|RESERVED|UNKNOWN")
CHOICE_OF_NODES = {"constraint", "nodelist", "exclude"}
MEGABYTES = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20}


def waits_for_nodes(controller: Controller, resources: Resources, partitions: list[str]) -> bool:
    """Whether the partitions have enough nodes of a job's size, if those out of service or reserved count."""
    reserved, needed = _reserved(controller), resources.amounts["node"]
    try:
        are_away = [
            bool(OUT_OF_SERVICE.search(node["State"])) or node["NodeName"] in reserved
            for node in controller.records("NodeName", "node")
            if set(partitions) & set(node.get("Partitions", "").split(",")) and _fits(resources, node)
        ]
    except UNKNOWN_FORMAT:
        return False
    if resources.directives.keys() & CHOICE_OF_NODES:  # those that it leaves may be the ones that are away
        return len(are_away) >= needed and any(are_away)
    return are_away.count(False) < needed <= len(are_away)


def _reserved(controller: Controller) -> set[str]:
    """Returns the nodes of all reservations. One that has not begun does not show in a node's state."""
    lists = [each.get("Nodes", "") for each in controller.records("ReservationName", "reservation")]
    return set(controller.show("hostnames", ",".join(lists)).split()) if any(lists) else set()


def _fits(resources: Resources, node: Record) -> bool:
    directives, amounts = resources.directives, resources.amounts
    cpus, gpus = amounts["cpu"] / amounts["node"], amounts["gres/gpu"] / amounts["node"]
    request = GpuRequest.among(directives)
    installed = re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)", node.get("Gres", ""))
    has_gpus = sum(int(count) for model, count in installed if request and request.model in (None, model))
    memory = sum(
        times * int(size[1]) * MEGABYTES[size[2]]
        for name, times in {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}.items()
        if (size := re.match(r"(\d+)([KMGT]?)", directives.get(name, "").upper()))
    )
    return cpus <= int(node["CPUTot"]) and gpus <= has_gpus and memory <= int(node["RealMemory"])

"""Tells a job that no node could run from one whose nodes are out of service. `--test-only` refuses both."""

import re

from slurm.client import Controller, Record
from slurm.resources import GpuRequest, Resources

OUT_OF_SERVICE = re.compile("DOWN|DRAIN|FAIL|MAINT|NOT_RESPONDING|REBOOT|UNKNOWN")
MEGABYTES = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20}


def waits_for_nodes(controller: Controller, resources: Resources, partitions: list[str]) -> bool:
    """Whether the partitions have enough nodes of a job's size, but some of those are down or drained."""
    fitting = [
        node
        for node in controller.records("NodeName", "node")
        if set(partitions) & set(node.get("Partitions", "").split(",")) and _fits(resources, node)
    ]
    return len(fitting) >= resources.amounts["node"] and any(
        OUT_OF_SERVICE.search(node["State"]) for node in fitting
    )


def _fits(resources: Resources, node: Record) -> bool:
    directives, amounts = resources.directives, resources.amounts
    cpus, gpus = amounts["cpu"] / amounts["node"], amounts["gres/gpu"] / amounts["node"]
    request = GpuRequest.among(directives)
    installed = re.findall(r"(?:^|,)gpu:(?:([^:,(]+):)?(\d+)", node["Gres"])
    has_gpus = sum(int(count) for model, count in installed if request and request.model in (None, model))
    memory = sum(
        times * int(size[1]) * MEGABYTES[size[2]]
        for name, times in {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}.items()
        if (size := re.match(r"(\d+)([KMGT]?)", directives.get(name, "").upper()))
    )
    return cpus <= int(node["CPUTot"]) and gpus <= has_gpus and memory <= int(node["RealMemory"])

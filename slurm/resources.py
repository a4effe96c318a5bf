"""What a job asks Slurm for, as directives."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from bench.config.settings import Placement
from bench.errors import InputError
from bench.wording import plural
from slurm.cluster import Cluster, is_about_gpus

MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")  # sbatch takes only one of them
GPU_COUNTS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
# The entry behind each directive that the user does not write out.
ENTRIES = {
    **{name: name for name in ("partition", "account", "qos", "time", "nodes")},
    **{"mem": "memory", "cpus-per-task": "cpus", "gres": "gpus", "ntasks-per-node": "gpus"},
}

Directives = dict[str, str]


class Shape(NamedTuple):
    """What a run needs of the cluster. The runs of an array share it."""

    nodes: int
    devices: int
    threads: int
    on_gpu: bool

    @classmethod
    def of(cls, placement: Placement) -> "Shape":
        return cls(
            placement.nodes, placement.devices, placement.threads or 1, placement.accelerator == "cuda"
        )


class GpuRequest(NamedTuple):
    """A directive that asks for GPUs, taken apart."""

    name: str
    model: str | None
    number: int

    @classmethod
    def among(cls, directives: Directives) -> "GpuRequest | None":
        """Returns the first, with the model that any of them names."""
        found = cls.all_among(directives)
        model = next((each.model for each in found if each.model), None)
        return found[0]._replace(model=model) if found else None

    @classmethod
    def all_among(cls, directives: Directives) -> "list[GpuRequest]":
        found = []
        for name in GPU_COUNTS:
            for item in directives[name].split(",") if name in directives else []:
                if name == "gres" and not _is_gpu(item):
                    continue
                wanted = item.partition(":")[2] if name == "gres" else item
                if not (match := re.fullmatch(r"(?:(?!\d+$)([^:]+):?)?(\d*)", wanted)):
                    raise InputError(f"Cannot read the directive {name}={item}. Write [type:]count.")
                found.append(cls(name, match[1], int(match[2] or 1)))
        if (
            len({each.name for each in found}) < len(found)
            or len({each.model for each in found} - {None}) > 1
        ):
            names = " and ".join(dict.fromkeys(each.name for each in found))
            raise InputError(f"A run takes one type of GPU, but there are several in {names}. Keep one.")
        return found

    def on_a_node(self, nodes: int, tasks: int) -> float:
        """Returns the GPUs that it gives each of so many nodes, with so many tasks on each."""
        return self.number * {"gpus": 1 / nodes, "gpus-per-task": tasks}.get(self.name, 1)


@dataclass(frozen=True)
class Resources:
    """What each task of an array of this `shape` asks for or, with no shape, the last job."""

    cluster: Cluster
    shape: Shape | None
    idle_gpus: int = 0  # on each node, for a job that has no use for them but would be refused without

    @property
    def title(self) -> str:
        return "each task" if self.shape else "the last job"

    @property
    def directives(self) -> Directives:
        cluster, shape = self.cluster, self.shape
        entries = {name: getattr(cluster, ENTRIES[name]) for name in ("partition", "account", "qos", "time")}
        own = _layered(entries | {"mem": cluster.memory})
        gpus = shape.devices if shape and shape.on_gpu else self.idle_gpus
        if not shape:
            modest = _without_gpus(cluster.directives)
            modest = {name: value for name, value in modest.items() if name not in ("gres", "exclusive")}
            return self._with_gpus(_layered(own, modest, cluster.last_job), gpus)
        own |= {
            "nodes": str(shape.nodes),
            "ntasks-per-node": str(shape.devices),
            "cpus-per-task": str(max(cluster.cpus, shape.threads)),
            "signal": f"B:USR1@{cluster.warning_seconds}",
        }
        given = _without_gpus(cluster.directives, GPU_COUNTS if gpus else None)
        return self._with_gpus(_layered(own, given), gpus)

    @property
    def amounts(self) -> dict[str, int]:
        """What it asks for in all, by the names that a QOS has for them."""
        directives = self.directives
        nodes, tasks, cpus = (
            int(count) if (count := directives.get(name, "")).isdigit() else 1
            for name in ("nodes", "ntasks-per-node", "cpus-per-task")
        )
        request = GpuRequest.among(directives)
        gpus = round(request.on_a_node(nodes, tasks) * nodes) if request else 0
        return {"node": nodes, "cpu": nodes * tasks * cpus, "gres/gpu": gpus}

    def entry(self, directive: str) -> str:
        """Names the entry of the cluster file with which the user changes a directive."""
        if not self.shape:
            return f"launcher.last_job.{directive}"
        if directive in self.cluster.directives or directive not in ENTRIES:
            return f"launcher.directives.{directive}"
        return f"launcher.{ENTRIES[directive]}" + " or gpu_type" * bool(
            directive == "gres" and self.cluster.gpu_type
        )

    def _with_gpus(self, directives: Directives, count: int) -> Directives:
        """Adds `count` GPUs on each node, in the user's own spelling where that can say it."""
        if not count:
            return directives
        cluster, shape = self.cluster, self.shape or Shape(1, 1, 1, on_gpu=False)
        request = GpuRequest.among(_layered(cluster.directives)) or GpuRequest("gres", None, count)
        for each in GpuRequest.all_among(_layered(cluster.directives)) if shape.on_gpu else []:
            given = each.on_a_node(shape.nodes, shape.devices)
            if given != count and each.on_a_node(cluster.nodes, cluster.gpus) != cluster.gpus:
                raise InputError(
                    f"The directive {each.name}={cluster.directives[each.name]} gives a node "
                    f"{given:g} GPUs for {plural(count, 'rank')}. "
                    "Make it agree with launcher.gpus, or remove it and give launcher.gpu_type."
                )
        # NCCL must see all GPUs of a node, so ranks are not bound. --gpu-bind=none would not do: Slurm 22.05
        # then leaves CUDA_VISIBLE_DEVICES unset. A total for several nodes could be spread unevenly.
        is_one_task = bool(self.shape) and shape.nodes == shape.devices == count == 1
        can_say_it = {"gpus": shape.nodes == 1, "gpus-per-task": is_one_task}.get(request.name, True)
        name = request.name if can_say_it else "gpus-per-node"
        directives = {key: value for key, value in directives.items() if is_one_task or key != "gpu-bind"}
        value = ":".join(filter(None, [request.model or cluster.gpu_type, str(count)]))
        if name == "gres":
            value = ",".join(filter(None, [f"gpu:{value}", directives.get("gres")]))
        return directives | {name: value}


def _layered(*layers: dict[str, str] | dict[str, str | None]) -> Directives:
    """Merges directives. A later one replaces an earlier one that it rules out, and `null` removes one."""
    merged: Directives = {}
    for layer in layers:
        given = {name: value for name, value in layer.items() if value and _is_set(value)}
        given |= {name: "true" for name, value in layer.items() if value == ""}
        replaced = {*layer, *(MEMORY if given.keys() & MEMORY else ())} - given.keys()
        merged = {name: value for name, value in merged.items() if name not in replaced} | given
    return merged


def _is_set(value: str) -> bool:
    return value.lower() not in ("false", "null")


def _is_gpu(resource: str) -> bool:
    return resource.partition(":")[0] == "gpu"


def _without_gpus(directives: Directives, names: tuple[str, ...] | None = None) -> Directives:
    """Leaves out those of these `names`, or all that are about GPUs. Other generic resources stay."""
    others = ",".join(item for item in directives.get("gres", "").split(",") if not _is_gpu(item))
    kept = {
        name: value
        for name, value in directives.items()
        if not (name in names if names else is_about_gpus(name))
    }
    return kept | ({"gres": others} if others else {})

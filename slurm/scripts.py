"""The sbatch scripts of a submission."""

import os
import re
import shlex
import sys
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from bench.config.settings import Placement
from bench.errors import InputError
from slurm.cluster import Cluster, is_about_gpus
from slurm.submissions import LAST, job_name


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


class Scripts:
    def __init__(self, cluster: Cluster, folder: Path, code: Path) -> None:
        if "\\" in str(folder):
            raise InputError("Slurm cannot write logs to a path with a backslash. Choose another results=.")
        self._cluster, self._folder, self._code = cluster, folder, code

    def array(self, part: str, tasks: int, shape: Shape, after: list[str]) -> str:
        cluster = self._cluster
        directives = self._shared(part, "%A_%a", after) | {
            "array": f"0-{tasks - 1}" + (f"%{cluster.throttle}" if cluster.throttle else ""),
            "nodes": shape.nodes,
            "ntasks-per-node": shape.devices,
            "cpus-per-task": max(cluster.cpus, shape.threads),
            "signal": f"B:USR1@{cluster.warning_seconds}",
        }
        purpose = "Each task makes its runs. Near the time limit, it checkpoints and requeues itself."
        return self._render(purpose, directives | cluster.directives | self._gres(shape), part)

    def _gres(self, shape: Shape) -> dict[str, str]:
        """The run's GPUs, beside the user's other generic resources, unless a directive asks for them."""
        cluster, own = self._cluster, self._cluster.directives
        others = own.get("gres", "")
        if not shape.on_gpu or "gpu" in others or own.keys() & {"gpus", "gpus-per-node", "gpus-per-task"}:
            return {}
        gpus = ":".join(filter(None, ["gpu", cluster.gpu_type, str(shape.devices)]))
        return {"gres": ",".join(filter(None, [gpus, others]))}

    def last(self, after: list[str]) -> str:
        modest = {
            name: value
            for name, value in self._cluster.directives.items()
            if not is_about_gpus(name) and name != "exclusive"
        }
        directives = self._shared(LAST, "last_%j", after) | modest | self._cluster.last_job
        return self._render("Once the runs have ended: their quantiles, and the report.", directives, LAST)

    def _shared(self, part: str, log: str, after: list[str]) -> dict[str, Any]:
        cluster = self._cluster
        return {
            "job-name": job_name(self._folder, part),
            "output": f"{str(self._folder).replace('%', '%%')}/logs/{log}.txt",
            "open-mode": "append",
            "requeue": "true",
            "dependency": f"afterany:{':'.join(after)}" if after else None,
            "partition": cluster.partition,
            "account": cluster.account,
            "qos": cluster.qos,
            "time": cluster.time,
            "mem": cluster.memory,
        }

    def _render(self, purpose: str, directives: dict[str, Any], part: str) -> str:
        lines = [_directive(name, str(value)) for name, value in directives.items() if value is not None]
        python = os.path.expanduser(self._cluster.python or sys.executable)  # noqa: PTH111 (keeps ./)
        command = shlex.join([python, str(self._code), str(self._folder), part])
        return _template().render(
            purpose=purpose, directives=filter(None, lines), setup=self._cluster.setup, command=command
        )


def _directive(name: str, value: str) -> str | None:
    """sbatch has its own quoting: no expansion, but a backslash escapes everywhere."""
    if re.search(r"[\r\n]", value):
        raise InputError(f"The value of Slurm's --{name} has a line break. Write it on one line.")
    if value.lower() in ("false", "null"):
        return None
    if value.lower() in ("true", ""):
        return f"--{name}"
    escaped = re.sub(r'(["\\])', r"\\\1", value)
    return f'--{name}="{escaped}"' if re.search(r"""[\s#"'\\]""", value) else f"--{name}={value}"


@cache
def _template() -> jinja2.Template:
    source = Path(__file__).with_name("job.sbatch").read_text()
    return jinja2.Template(source, trim_blocks=True, keep_trailing_newline=True)

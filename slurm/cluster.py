"""A cluster file: what each job asks Slurm for."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from bench.config.hardware import Hardware
from bench.config.settings import Settings, build
from bench.errors import InputError, unknown
from bench.sweeps import yamlfile

TABLES = ("directives", "last_job")
OWN_ENTRIES = {"time": "time", "nodes": "nodes", "cpus-per-task": "cpus", "signal": "warning"}
OURS = {
    *("array", "job-name", "output", "error", "open-mode", "dependency"),
    *("requeue", "no-requeue", "ntasks", "ntasks-per-node", "wrap", "wait", "clusters"),
    *("ntasks-per-gpu", "gpus-per-socket", "test-only"),
}
TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
LEAST_SECONDS = 120  # Slurm's warning may come a minute early

Lines = Annotated[
    list[str], BeforeValidator(lambda text: text.splitlines() if isinstance(text, str) else text)
]


class Cluster(Settings):
    partition: str | None = None
    account: str | None = None
    qos: str | None = None
    time: str | None = None
    memory: str | None = None
    cpus: int = Field(1, ge=1)
    gpus: int = Field(0, ge=0)
    gpu_type: str | None = None
    bf16: bool = False
    nodes: int = Field(1, ge=1)
    pack: int = Field(1, ge=1)
    throttle: int | None = Field(None, ge=1)
    warning: int | None = Field(None, ge=1, le=65_535)
    python: str | None = None
    setup: Lines = Field([])
    directives: dict[str, str] = Field({})
    last_job: dict[str, str] = Field({})

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.gpus, gpu_bf16=self.bf16, cpu_bf16=self.bf16 and not self.gpus)

    @property
    def seconds(self) -> float:
        return seconds_in(self.time or "UNLIMITED")

    @property
    def warning_seconds(self) -> int:
        return self.warning or int(min(180, self.seconds / 4))

    @property
    def has_time_to_train(self) -> bool:
        return self.seconds >= LEAST_SECONDS and self.seconds - self.warning_seconds > 60


def seconds_in(time: str) -> float:
    """Reads a time limit in any of sbatch's six forms."""
    if time.upper() in ("UNLIMITED", "INFINITE", "0"):
        return float("inf")
    if not (match := TIME.fullmatch(time)):
        raise InputError(f"launcher.time={time}: write minutes, or [days-]hours:minutes:seconds.")
    days, *parts = match.groups()
    units = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
    return int(days or 0) * 86_400 + sum(int(n or 0) * unit for n, unit in zip(parts, units, strict=True))


def read_cluster(name: str, overrides: dict[str, Any]) -> Cluster:
    path = yamlfile.locate("launcher", name)
    entries = yamlfile.read(path)
    for key, value in overrides.items():
        table, dot, directive = key.partition(".")
        if dot and table in TABLES and isinstance(earlier := entries.get(table) or {}, dict):
            entries[table] = earlier | {directive: value}
        else:
            entries[key] = value
    for key in entries.keys() - Cluster.model_fields.keys():
        raise unknown("entry of a cluster file:", key, Cluster.model_fields)
    try:
        cluster = build(Cluster, {key: value for key, value in entries.items() if value not in ("", "null")})
    except InputError as error:
        raise InputError(f"launcher.{error}") from None
    _check(cluster)
    return cluster


def is_about_gpus(directive: str) -> bool:
    return "gpu" in directive or directive == "gres"


def _check(cluster: Cluster) -> None:
    for name in (*cluster.directives, *cluster.last_job):
        if not re.fullmatch(r"[a-z][a-z-]+", name):
            raise InputError(f"Cannot read the directive '{name}'. Use sbatch's long name, without dashes.")
        if name in OURS:
            raise InputError(f"The launcher relies on its own choice of --{name}. Remove that directive.")
    for name, value in cluster.directives.items():
        if name in OWN_ENTRIES:
            raise InputError(f"In place of the directive {name}, give the entry '{OWN_ENTRIES[name]}'.")
        if is_about_gpus(name) and "gpu" in name + value and not cluster.gpus:
            raise InputError(f"The directive {name} asks for GPUs that no run would use. Give 'gpus' too.")
    if not cluster.has_time_to_train:
        raise InputError(
            f"launcher.time={cluster.time} leaves no time to train before the warning to stop. Ask for more."
        )

"""From a name to the spec of a task, optimizer, schedule or measurement."""

import importlib.util
from functools import cache
from typing import Any

from bench.config.builtin_names import CONFIGS, names
from bench.config.identity import digest
from bench.config.specs import OptimizerSpec, Spec, TaskSpec
from bench.errors import InputError, unknown
from bench.plugins.finding import describe_plugin, is_plugin
from optimizers.declarations import read_declaration


def find_task(name: Any) -> TaskSpec:
    return TaskSpec(**declaration("task", str(name)))


def find_optimizer(name: Any) -> OptimizerSpec:
    return OptimizerSpec(**declaration("optimizer", str(name)))


def find_other(kind: str, name: Any) -> Spec:
    return Spec(**declaration(kind, str(name)))


def declaration(kind: str, name: str) -> dict[str, Any]:
    """Returns the fields of a spec."""
    if name in names(kind):
        return _read_builtin(kind, name)
    if kind == "schedule" or not is_plugin(kind, name):
        raise unknown(kind, name, names(kind) or ["file.py:Name"])
    fields = describe_plugin(kind, name)
    return fields | {"version": digest(sorted(fields["files"].values()))}


@cache
def _read_builtin(kind: str, name: str) -> dict[str, Any]:
    from omegaconf import OmegaConf

    fields: Any = OmegaConf.to_container(OmegaConf.load(CONFIGS / kind / f"{name}.yaml"))
    fields |= {"kind": kind, "name": name, "source": fields.pop("class", name)}
    return fields | read_declaration(name) if kind == "optimizer" else fields


def check_installed(optimizer: OptimizerSpec) -> None:
    if (package := optimizer.requires) and not importlib.util.find_spec(package):
        raise InputError(
            f"{optimizer.name} needs a package that is not installed. Run `pip install {package}`."
        )

"""From a name to the spec of a task, optimizer, schedule or measurement."""

import itertools
from functools import cache
from importlib import metadata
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
        fields = _read_builtin(kind, name)
        packages = installed_version(fields["requires"]) if "requires" in fields else {}
        return (
            fields | {"packages": packages, "version": digest([fields["version"], packages])}
            if packages
            else fields
        )
    if kind == "schedule" or not is_plugin(kind, name):
        error = unknown(kind, name, names(kind))
        raise InputError(f"{error} One of your own is file.py:Name.") if kind == "measure" else error
    fields = dict(describe_plugin(kind, name))
    version = digest([fields.pop("code"), fields["packages"]])
    return fields | {"version": version}


@cache
def _read_builtin(kind: str, name: str) -> dict[str, Any]:
    fields = {"kind": kind, "name": name} | _read_yaml(kind, name)
    fields["source"] = fields.pop("class", name)
    if kind != "optimizer":
        return fields
    defaults = {scope: _read_yaml("defaults", scope).get(name, {}) for scope in names("defaults")}
    return fields | read_declaration(name) | {"defaults": defaults}


@cache
def _read_yaml(folder: str, name: str) -> Any:
    from omegaconf import OmegaConf

    return OmegaConf.to_container(OmegaConf.load(CONFIGS / folder / f"{name}.yaml"))


def check_installed(optimizer: OptimizerSpec) -> None:
    if (package := optimizer.requires) and not optimizer.packages:
        raise InputError(
            f"{optimizer.name} needs a package that is not installed. Run `pip install {package}`."
        )


@cache
def installed_version(package: str) -> dict[str, str]:
    """Returns the package with its version, or nothing if it is not installed."""
    found = next(iter(metadata.distributions(name=package)), None)
    return {package: found.version} if found else {}


def check_no_namesakes(specs: list[Spec]) -> None:
    """Refuses two plug-ins of one run with modules of one name, if one of them imports its own too late."""
    for spec, other in itertools.permutations(specs, 2):
        for name in spec.late_modules:
            if other.modules.get(name, spec.modules[name]) != spec.modules[name]:
                raise InputError(
                    f"{spec.name} and {other.name} each have a module '{name}', and {spec.name} imports "
                    "its own inside a function, where it could get the other's. Import it at the top."
                )

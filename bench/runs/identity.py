"""A run's identity: a hash of all that can change its result, and of nothing else."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bench.runs.folder import RunFolder
from bench.runs.settings import Placement


def digest(value: Any) -> str:
    """A hash by value: 1 and 1.0 agree, and the order of keys does not matter."""
    return hashlib.sha256(json.dumps(_by_value(value), sort_keys=True).encode()).hexdigest()[:16]


def _by_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _by_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_by_value(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass(frozen=True)
class Configuration:
    """Everything about a run but its seed. The runs of one configuration are a group."""

    config: dict[str, Any]  # the resolved settings, which are hashed
    placement: Placement
    family: str  # text, image, synthetic or custom
    objective: str  # the metric that tuning and reports choose on
    data: str | None  # the data's name, for tables
    command: list[str]  # the overrides that make it
    sources: dict[str, str]  # what to load for "task" and "optimizer"
    files: dict[str, str]  # the plug-ins' source files and their hashes

    @cached_property
    def group(self) -> str:
        # A plug-in is known by its source, not by what its file is called.
        named = {
            kind: self.config[kind] | {"name": self.config[kind]["name"].rpartition(":")[2]}
            for kind in ("task", "optimizer")
        }
        return digest(self.config | named)

    def to_json(self) -> dict[str, Any]:
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return fields | {"placement": self.placement.model_dump(mode="json")}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Configuration":
        return replace(cls(**fields), placement=Placement.model_validate(fields["placement"]))

    def placed(self, **changes: Any) -> "Configuration":
        return replace(self, placement=self.placement.model_copy(update=changes))


@dataclass(frozen=True)
class Run:
    """One seed of a configuration or, on a problem with known answers, `seeds` seeds from `seed` on."""

    configuration: Configuration
    seed: int
    seeds: int = 1

    @cached_property
    def id(self) -> str:
        return digest([self.configuration.group, self.seed, self.seeds])

    @property
    def config(self) -> dict[str, Any]:
        return self.configuration.config

    @property
    def placement(self) -> Placement:
        return self.configuration.placement

    @property
    def folder(self) -> RunFolder:
        return RunFolder.of(self.placement.results, self.id)

    def heading(self) -> dict[str, Any]:
        """The keys of its summary that are known before it starts."""
        return {
            "id": self.id,
            "group": self.configuration.group,
            "task": self.config["task"]["name"],
            "optimizer": self.config["optimizer"]["name"],
            "seed": self.seed,
            "seeds": self.seeds,
            "data": self.configuration.data,
            "objective": self.configuration.objective,
            "command": self.configuration.command,
            "config": self.config | {"seed": self.seed},
        }

    def to_json(self) -> dict[str, Any]:
        return {"configuration": self.configuration.to_json(), "seed": self.seed, "seeds": self.seeds}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Run":
        return cls(Configuration.from_json(fields["configuration"]), fields["seed"], fields["seeds"])

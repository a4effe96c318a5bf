"""A run's identity: a hash of all that can change its result, and of nothing else."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from bench.config.run_config import RunConfig
from bench.config.settings import Measuring, Placement


def digest(value: Any) -> str:
    """Returns a hash by value: 1 and 1.0 agree, and the order of keys does not matter."""
    return hashlib.sha256(json.dumps(_by_value(value), sort_keys=True).encode()).hexdigest()[:16]


def _by_value(value: Any) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, dict):
        return {key: _by_value(item) for key, item in value.items()}
    return [_by_value(item) for item in value] if isinstance(value, (list, tuple)) else value


def bare_name(name: str) -> str:
    """Returns `Mine` for `my.py:Mine`: a plug-in is known by its source, not by what its file is called."""
    return name.rpartition(":")[2]


def _hash_of(config: dict[str, Any]) -> str:
    named = {kind: config[kind] | {"name": bare_name(config[kind]["name"])} for kind in ("task", "optimizer")}
    return digest(config | named)


def training_hash(config: dict[str, Any]) -> str:
    """Hashes what trains in a stored config. With one seed, runs that share it reach the same weights."""
    if config.get("iterate") == "min_grad":  # the probes choose the weights that are scored
        ignored, versions = Measuring.model_fields.keys() - {"probes"}, config["versions"]
        config = config | {"probes": {key: config["probes"][key] for key in ("strata", "draws")}}
    else:
        ignored, versions = {*Measuring.model_fields}, config["versions"] | {"measures": None}
    kept = {key: value for key, value in config.items() if key not in {*ignored, "seed"}}
    return _hash_of(kept | {"versions": versions})


@dataclass(frozen=True)
class Configuration:
    """Everything about a run but its seed. The runs of one configuration are a group."""

    config: RunConfig  # the part that is hashed
    placement: Placement
    has_known_answers: bool
    objective: str  # the metric that tuning and reports choose on
    data: str | None  # the data's name, for tables
    command: list[str]  # the overrides that make it
    sources: dict[str, str]  # what to load for "task", "optimizer" and each of `config.measure`
    files: dict[str, str]  # the plug-ins' source files, with their hashes
    pickled: str | None = None  # an optimizer that the caller registered, for other processes
    needs_graph: bool = False  # whether the optimizer differentiates the gradient again
    weight_decay: dict[str, Any] = field(default_factory=dict)  # the optimizer's: its `value` and its `kind`
    pause_at: int | None = None  # the number of evaluations after which its runs save and stop

    @cached_property
    def group(self) -> str:
        return _hash_of(self.config.stored())

    @cached_property
    def heading(self) -> dict[str, Any]:
        """The keys that the summaries of its runs share."""
        config = self.config.stored()
        return {
            "group": self.group,
            "training": training_hash(config),
            "task": self.config.task.name,
            "optimizer": self.config.optimizer.name,
            "data": self.data,
            "objective": self.objective,
            "command": self.command,
            "weight_decay": self.weight_decay,
            "config": config,
        }

    @property
    def engine(self) -> str:
        """The module that trains its runs."""
        return "bench.lab.engine" if self.has_known_answers else "bench.training.engine"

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
    def config(self) -> RunConfig:
        return self.configuration.config

    @property
    def placement(self) -> Placement:
        return self.configuration.placement

    def heading(self) -> dict[str, Any]:
        """Returns the keys of its summary that are known before it starts."""
        return with_seeds(self.configuration.heading, self.id, self.seed, self.seeds)


def with_seeds(heading: dict[str, Any], run_id: str, seed: int, seeds: int) -> dict[str, Any]:
    """Returns a group's heading as that of one of its runs."""
    own = {"id": run_id, "seed": seed, "seeds": seeds}
    return own | heading | own | {"config": heading["config"] | {"seed": seed}}

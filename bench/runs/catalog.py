"""The built-in tasks, optimizers and schedules, as their YAML files declare them."""

import math
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from bench.errors import InputError, unknown
from bench.runs.overrides import spell

CONFIGS = Path(__file__).parents[2] / "configs"
FLOAT32_MAX = 3.4028234663852886e38


@dataclass(frozen=True)
class Entry:
    """A task, optimizer or schedule. `facts` is its YAML file, or what a plug-in says of itself."""

    kind: str
    name: str
    facts: dict[str, Any]
    source: str  # what to load: a registered name, `module:Name` or `/folder/file.py:Name`
    files: dict[str, str] = field(default_factory=dict)  # a plug-in's source files and their hashes

    def section(self, section: str, task: "Entry") -> dict[str, Any]:
        """`settings` or `search`, with what the task's family and then the task change."""
        merged = dict(self.facts.get(section) or {})
        if section == "settings" and self.kind == "optimizer" and "weight_decay" in merged and not self.files:
            merged["weight_decay"] = float(task.facts.get("weight_decay", 0))
        for scope in (task.facts["family"], task.name):
            merged |= self.facts.get("tasks", {}).get(scope, {}).get(section, {})
        return merged

    def settle(self, defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
        """`defaults` overridden by `given`, each value of the right type and within its limits."""
        required = self.facts.get("required", [])
        for key in given.keys() - defaults.keys() - set(required):
            if not defaults and not required:
                raise InputError(f"The {self.kind} {self.name} has no settings. Remove {self.kind}.{key}.")
            known = [f"{self.kind}.{name}" for name in (*defaults, *required)]
            raise unknown(f"setting of {self.name}:", f"{self.kind}.{key}", known)
        for key in set(required) - given.keys():
            raise InputError(f"{self.name} has no default for '{key}'. Give {self.kind}.{key}=….")
        return {
            key: self._checked(key, value, self.facts.get("settings", {}).get(key))
            for key, value in (defaults | given).items()
        }

    def _checked(self, key: str, value: Any, example: Any) -> Any:
        limit = self.facts.get("limits", {}).get(key)
        try:
            typed = _typed(value, example, strict=not self.files)
            _check_limit(typed, limit)
        except ValueError as error:
            raise InputError(f"{spell(f'{self.kind}.{key}', value)}: the value should be {error}.") from None
        return typed


def _typed(value: Any, example: Any, strict: bool) -> Any:
    """`value` in the type of `example`. A plug-in's default of 1 or None may stand for any number."""
    if isinstance(example, list):
        if not isinstance(value, list):
            raise ValueError("a list, as in [0.5,0.75]")
        return [_typed(item, example[0] if example else None, strict) for item in value]
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number and not math.isfinite(value) and value != example:
        raise ValueError("finite")
    if example is None or (value is None and not strict):
        return value
    if isinstance(example, bool | str):
        if type(value) is not type(example):
            raise ValueError("true or false" if isinstance(example, bool) else "a word")
        return value
    if not is_number:
        raise ValueError("a number")
    if isinstance(example, int) and value == int(value):
        return int(value)
    if isinstance(example, int) and strict:
        raise ValueError("a whole number")
    return float(value)


def _check_limit(value: Any, limit: str | list[Any] | None) -> None:
    """A limit is a list of choices, or an interval such as "[0, 1)"."""
    if isinstance(limit, list):
        if value not in limit:
            raise ValueError(f"one of {', '.join(map(str, limit))}")
    elif limit and value is not None:
        low, high = map(float, limit[1:-1].split(","))
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, int | float):
                raise ValueError("a number")
            on_open_end = (item == low and limit[0] == "(") or (item == high and limit[-1] == ")")
            if on_open_end or not low <= item <= high:
                raise ValueError(f"in {limit}")
            if FLOAT32_MAX < abs(item) < math.inf:
                raise ValueError(f"at most {FLOAT32_MAX:.2g} in size, the most that float32 holds")


@cache
def names(kind: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / kind).glob("*.yaml"))


@cache
def builtin(kind: str, name: str) -> Entry:
    from omegaconf import OmegaConf

    if name not in names(kind):
        raise unknown(kind, name, names(kind))
    facts: Any = OmegaConf.to_container(OmegaConf.load(CONFIGS / kind / f"{name}.yaml"))
    return Entry(kind, name, facts, source=facts.get("class", name))

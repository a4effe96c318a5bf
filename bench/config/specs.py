"""What a task, optimizer, schedule or measurement declares, be it in a YAML file or as a plug-in."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

from bench.config.overrides import spell
from bench.config.run_config import Choice
from bench.errors import InputError, unknown
from datamodules.sources import Dataset
from optimizers.validation import Limit, checked_value


@dataclass(frozen=True, kw_only=True)
class Spec:
    kind: str
    name: str
    source: str  # what to load: a registered name, `module:Name` or `/folder/file.py:Name`
    summary: str | None = None
    version: int | str = 1
    settings: dict[str, Any] = field(default_factory=dict)  # with their defaults
    required: list[str] = field(default_factory=list)  # the settings that have no default
    optional: list[str] = field(default_factory=list)  # those that enter the id only when they are changed
    limits: dict[str, Limit] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # a plug-in's source files, with their hashes
    packages: dict[str, str] = field(default_factory=dict)  # those that it imports, with their versions
    modules: dict[str, str] = field(default_factory=dict)  # the user's top-level modules that it imports
    late_modules: list[str] = field(default_factory=list)  # those of them that it imports as it runs

    def choose(self, given: dict[str, Any], defaults: dict[str, Any] | None = None) -> Choice:
        """Returns it with the settings `given`, each checked, on top of `defaults` or else its own."""
        known = {*self.settings, *self.required}
        for key in given.keys() - known:
            if not known:
                raise InputError(f"The {self.kind} {self.name} has no settings. Remove {self.kind}.{key}.")
            names = [f"{self.kind}.{name}" for name in known]
            raise unknown(f"setting of {self.name}:", f"{self.kind}.{key}", names)
        for key in set(self.required) - given.keys():
            raise InputError(f"{self.name} has no default for '{key}'. Give {self.kind}.{key}=….")
        values = (defaults or self.settings) | {key: self.checked(key, value) for key, value in given.items()}
        return Choice(
            self.name, values, tuple(key for key in self.optional if values[key] == self.settings[key])
        )

    def checked(self, key: str, value: Any) -> Any:
        """Returns a setting's value in the type of its default, if it is within its limit."""
        try:
            items = value if isinstance(value, list) else [value]
            if any(isinstance(item, float) and not math.isfinite(item) for item in items):
                raise ValueError("finite")  # JSON cannot store it
            return checked_value(value, self.settings.get(key), self.limits.get(key))
        except ValueError as error:
            raise InputError(f"{spell(f'{self.kind}.{key}', value)}: the value should be {error}.") from None


@dataclass(frozen=True, kw_only=True)
class TaskSpec(Spec):
    family: str  # text, image, synthetic or custom: what optimizers choose their defaults by
    recipe: dict[str, Any]  # its defaults for a run's settings
    dataset: Dataset | None = None
    objective: str = "val_loss"  # the metric that tuning and reports choose on
    batch_norm: bool = False
    bf16_is_faster_on: list[str] = field(default_factory=list)
    weight_decay: float = 0.0

    @property
    def has_known_answers(self) -> bool:
        """Whether it is a `Problem`, whose seeds run as one batch."""
        return self.family == "synthetic"


@dataclass(frozen=True, kw_only=True)
class OptimizerSpec(Spec):
    citation: str | None = None
    requires: str | None = None  # a package that is not always installed
    search: dict[str, Any] = field(default_factory=dict)
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)  # `settings` and `search`, by task
    pickled: str | None = None  # if the caller registered it
    takes_task_decay: bool = True  # whether its weight decay defaults to the task's
    warnings: list[str] = field(default_factory=list)  # the quick checks that a plug-in fails
    fixed: list[str] = field(default_factory=list)  # the settings whose value its constructor decides
    needs_graph: bool = False  # whether its step differentiates the gradient again
    refusal: str | None = None  # why no run can step it

    def choose(self, given: dict[str, Any], defaults: dict[str, Any] | None = None) -> Choice:
        """Returns it as `Spec.choose` does, with a note of the settings that stay at its own defaults."""
        if self.refusal:
            raise InputError(self.refusal)
        choice = super().choose(given, defaults)
        unchanged = tuple(key for key, default in self.settings.items() if choice.settings[key] == default)
        for key in set(self.fixed) - set(unchanged):
            raise InputError(
                f"{self.name} sets {key} itself. Remove optimizer.{key}, or edit its constructor."
            )
        return replace(choice, unchanged=unchanged)

    def settings_on(self, task: TaskSpec) -> dict[str, Any]:
        decay = {"weight_decay": task.weight_decay} if self.takes_task_decay else {}
        return self.settings | decay | self._changes("settings", task)

    def search_on(self, task: TaskSpec) -> dict[str, Any]:
        return self.search | self._changes("search", task)

    def _changes(self, section: str, task: TaskSpec) -> dict[str, Any]:
        of_family, of_task = (
            self.tasks.get(scope, {}).get(section, {}) for scope in (task.family, task.name)
        )
        return of_family | of_task

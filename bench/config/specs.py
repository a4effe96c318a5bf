"""What a task, optimizer, schedule or measurement declares, be it in a YAML file or as a plug-in."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bench.config.overrides import flatten, spell
from bench.config.run_config import Choice
from bench.errors import InputError, unknown
from datamodules.sources import Dataset
from optimizers.roles import items_of, role_named
from optimizers.validation import Limit, checked_value

DEFAULT_SCHEDULE = "constant"


@dataclass(frozen=True, kw_only=True)
class Spec:
    kind: str
    name: str
    source: str  # what to load: a registered name, `module:Name` or `/folder/file.py:Name`
    summary: str | None = None
    version: int | str = 1
    needs_probes: bool = False  # of a measurement on a neural task
    settings: dict[str, Any] = field(default_factory=dict)  # with their defaults
    required: list[str] = field(default_factory=list)  # the settings that have no default
    optional: list[str] = field(default_factory=list)  # those that enter the id only when they are changed
    limits: dict[str, Limit] = field(default_factory=dict)
    whole: list[str] = field(default_factory=list)  # the settings that are annotated as whole numbers
    steps_or_fraction: list[str] = field(
        default_factory=list
    )  # from 1 up whole steps, else a share of the run
    files: dict[str, str] = field(default_factory=dict)  # a plug-in's source files, with their hashes
    packages: dict[str, str] = field(default_factory=dict)  # those that it imports, with their versions
    modules: dict[str, str] = field(default_factory=dict)  # the user's top-level modules that it imports
    late_modules: list[str] = field(default_factory=list)  # those of them that it imports as it runs

    def choose(self, given: dict[str, Any], defaults: dict[str, Any] | None = None) -> Choice:
        """Returns it with the settings `given`, each checked, on top of `defaults` or else its own.

        A key such as `betas.0` sets one item of a list.
        """
        values = dict(defaults or self.settings)
        for key in sorted(given, key=lambda key: "." in key):  # a whole list comes before its items
            name, _, index = key.partition(".")
            if index or name not in (*self.settings, *self.required):
                self._check_is_known(key, values)
            value = given[key]
            if index:
                value = [value if at == int(index) else item for at, item in enumerate(values[name])]
            values[name] = self.checked(name, value)
        for key in set(self.required) - values.keys():
            raise InputError(f"{self.name} has no default for '{key}'. Give {self.kind}.{key}=….")
        return Choice(
            self.name, values, tuple(key for key in self.optional if values[key] == self.settings[key])
        )

    def _check_is_known(self, key: str, values: dict[str, Any]) -> None:
        known = {*self.required, *dict(items_of(values))}
        if not known:
            raise InputError(f"The {self.kind} {self.name} has no settings. Remove {self.kind}.{key}.")
        if key not in known:
            names = [f"{self.kind}.{name}" for name in known]
            raise unknown(f"setting of {self.name}:", f"{self.kind}.{key}", names)

    def checked(self, key: str, value: Any) -> Any:
        """Returns a setting's value in the type of its default, if it is within its limit."""
        try:
            items = value if isinstance(value, list) else [value]
            if any(isinstance(item, float) and not math.isfinite(item) for item in items):
                raise ValueError("finite")  # JSON cannot store it
            if key in self.steps_or_fraction:
                return _steps_or_fraction(value, self.limits.get(key))
            return checked_value(value, self.settings.get(key), self.limits.get(key))
        except ValueError as error:
            raise InputError(f"{spell(f'{self.kind}.{key}', value)}: the value should be {error}.") from None


def _steps_or_fraction(value: Any, limit: Limit | None) -> float:
    """Returns a number of steps as an `int`, and a fraction of the run as it is."""
    expected = "a whole number of steps, or a fraction of the run in [0, 1)"
    try:
        number = checked_value(value, 0.0, limit)
    except ValueError:
        raise ValueError(expected) from None
    if number > 1 and number % 1:
        raise ValueError(expected)
    return number if number % 1 else int(number)


@dataclass(frozen=True, kw_only=True)
class TaskSpec(Spec):
    family: str  # such as text or image: it shares optimizers' defaults, in `configs/defaults/`
    recipe: dict[str, Any]  # its defaults for a run's settings
    dataset: Dataset | None = None
    objective: str = "val_loss"  # the metric that tuning and reports choose on
    batch_norm: bool = False
    bf16_is_faster_on: list[str] = field(default_factory=list)
    weight_decay: float = 0.0  # for optimizers that add it to the gradient
    decoupled_weight_decay: float | None = None  # for those that shrink the weights; by default the same

    def schedule_with(self, overrides: dict[str, Any]) -> str:
        """Returns the name of the schedule of a run with these overrides."""
        return (flatten(self.recipe) | overrides).get("schedule", DEFAULT_SCHEDULE)

    @property
    def has_known_answers(self) -> bool:
        """Whether it is a `Problem`, whose seeds run as one batch."""
        return self.family == "synthetic"


@dataclass(frozen=True, kw_only=True)
class OptimizerSpec(Spec):
    citation: str | None = None
    requires: str | None = None  # a package that is not always installed
    search: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, dict[str, Any]] = field(default_factory=dict)  # and `search`, by family or by task
    pickled: str | None = None  # if the caller registered it
    roles: dict[str, str] = field(default_factory=dict)  # the setting that has each role, such as momentum
    decay_switches: list[str] = field(default_factory=list)  # the settings that its decay's kind depends on
    decay: Sequence[str | None] = ("coupled",)  # that kind, for each way to change them: see `describe_decay`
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

    def settings_on(self, task: TaskSpec, given: dict[str, Any] | None = None) -> dict[str, Any]:
        """Returns its defaults on a task. What is `given` can change the kind of its weight decay."""
        of_family, of_task = self._defaults_on(task)
        changes = {key: value for key, value in (of_family | of_task).items() if key != "search"}
        settings = self.settings | changes
        name = self.roles.get("weight_decay")
        if name and name not in self.fixed:
            is_decoupled = self.decay_kind(settings | (given or {})) == "decoupled"
            has_own = is_decoupled and task.decoupled_weight_decay is not None
            settings[name] = task.decoupled_weight_decay if has_own else task.weight_decay
        return settings

    def decay_kind(self, settings: dict[str, Any]) -> str | None:
        """Returns "coupled", "decoupled" or "mixed", or None if no weight decay of its has been seen."""
        way = 0
        for name in self.decay_switches:
            way = 2 * way + (settings[name] != self.settings[name])
        return self.decay[way] if "weight_decay" in self.roles else None

    def weight_decay(self, settings: dict[str, Any]) -> dict[str, Any]:
        """Returns the `value` and the `kind` of the decay that it applies at these settings."""
        value = dict(items_of(settings)).get(self.roles.get("weight_decay", ""))
        return {"value": value or 0.0, "kind": self.decay_kind(settings)}

    def own_name(self, name: str) -> str:
        """Returns its own spelling of a hyperparameter: `betas.0` for `beta1`, if that is its momentum."""
        is_own = name.partition(".")[0] in (*self.settings, *self.required)
        return name if is_own else self.roles.get(role_named(name) or "", name)

    def search_on(self, task: TaskSpec) -> dict[str, Any]:
        of_family, of_task = self._defaults_on(task)
        return self.search | of_family.get("search", {}) | of_task.get("search", {})

    def _defaults_on(self, task: TaskSpec) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.defaults.get(task.family, {}), self.defaults.get(task.name, {})

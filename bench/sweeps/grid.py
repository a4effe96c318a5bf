"""A request's axes as the overrides of each configuration, counted before they are expanded."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from bench.config.builtin_names import names
from bench.config.catalog import find_optimizer, find_other, find_task
from bench.config.overrides import Axis, values
from bench.config.resolve import DEFAULTS, forget
from bench.config.settings import ROLE_SCALES, SCALE_KINDS, SEARCHABLE, Placement, Recipe, build, dotted_keys
from bench.config.specs import OptimizerSpec, Spec, TaskSpec
from bench.errors import InputError, unknown
from bench.sweeps.experiment import Listed
from bench.sweeps.options import MOST_RUNS, MOST_SEEDS
from bench.sweeps.request import is_covered, setting_of, short_name, short_names


@dataclass(frozen=True)
class Block:
    """The part of a grid that has one task and one optimizer."""

    task: TaskSpec
    optimizer: OptimizerSpec
    settings: dict[str, Any]
    ranges: dict[str, Any]  # for `tune`, as {"optimizer.lr": {"log": [1e-4, 1]}}

    @property
    def size(self) -> int:
        return math.prod(len(values(value)) for value in self.settings.values())

    def points(self) -> Iterator[dict[str, Any]]:
        for point in itertools.product(*map(values, self.settings.values())):
            yield dict(zip(self.settings, point, strict=True))


def blocks(settings: dict[str, Any]) -> list[Block]:
    forget()
    tasks, optimizers = (dict.fromkeys(values(settings.get(kind, DEFAULTS[kind]))) for kind in DEFAULTS)
    return [_block(settings, task, optimizer) for task in tasks for optimizer in optimizers]


def chosen_seeds(settings: dict[str, Any]) -> list[int]:
    """Returns the seeds that `seed=` names, if any."""
    return sorted({build(Recipe, {"seed": seed}).seed for seed in values(settings.get("seed", Axis()))})


def check_size(grid: list[Block], seeds: int, trials: int = 1) -> None:
    sizes = [(block.size * trials, block.task.has_known_answers) for block in grid]
    runs = sum(size * (1 if is_batched else seeds) for size, is_batched in sizes)
    all_seeds = sum(size for size, _ in sizes) * seeds
    for count, most, what in ((runs, MOST_RUNS, "runs"), (all_seeds, MOST_SEEDS, "seeds in all")):
        if count > most:
            raise InputError(f"This makes {count:,} {what}, and the limit is {most:,}. Split it into parts.")


def _block(given: dict[str, Any], task: str, optimizer: str) -> Block:
    task_spec, optimizer_spec = find_task(task), find_optimizer(optimizer)
    name, swept = short_name(optimizer), short_names(given)
    shared = {key: value for key, value in given.items() if key.partition(".")[0] not in swept}
    own = {
        rest if rest.startswith("search.") or _is_scale(rest) else f"optimizer.{rest}": value
        for key, value in given.items()
        if (rest := key.removeprefix(f"{name}.")) != key
    }
    own_settings, own_ranges = _settings_and_ranges(own, optimizer_spec, name)
    settings, ranges = (  # what is said of this optimizer alone outranks what is said of all
        {key: value for key, value in part.items() if not is_covered(key, own_settings | own_ranges)}
        for part in _settings_and_ranges(shared, optimizer_spec, name)
    )
    if len(swept) > 1:
        _refuse_lacking(settings, ranges, optimizer_spec, name)
    settings = {"task": task, "optimizer": optimizer} | {
        key: list(value) if _is_one_list(key, value, [task_spec, optimizer_spec]) else value
        for key, value in (settings | own_settings).items()
        if key not in ("task", "optimizer", "seed")
    }
    _refuse_idle_axes(settings, task_spec)
    return Block(task_spec, optimizer_spec, settings, ranges | own_ranges)


def _settings_and_ranges(
    given: dict[str, Any], optimizer: OptimizerSpec, name: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the values and the ranges, each by its setting's full name in this optimizer's spelling."""
    settings: dict[str, Any] = {}
    ranges: dict[str, Any] = {}
    for key, value in given.items():
        if key.startswith("search."):
            setting = setting_of(key)
            is_recipe = setting.partition(".")[0] in (*dotted_keys(Recipe), "schedule", "task")
            if _is_scale(setting) or (is_recipe and setting not in optimizer.settings):
                full = _searchable(setting)
            else:
                full = f"optimizer.{optimizer.own_name(setting)}"
            if full in ranges:
                raise InputError(f"{name}'s {setting} has two ranges. Keep one.")
            ranges[full] = {key.rpartition(".")[2]: value}
        elif (setting := key.removeprefix("optimizer.")) != key:
            if (full := f"optimizer.{optimizer.own_name(setting)}") in settings:
                raise InputError(f"{name}'s {optimizer.own_name(setting)} has two values. Keep one.")
            settings[full] = value
        else:
            settings[key] = value
    return settings, ranges


def _is_scale(setting: str) -> bool:
    """Whether it is meant as a role's scale. An optimizer may have a setting `lr_scale` of its own."""
    kind, _, role = setting.partition(".")
    return kind in SCALE_KINDS and role.isalpha()


def _searchable(setting: str) -> str:
    if _is_scale(setting) and setting not in ROLE_SCALES:
        raise unknown("setting to search:", setting, ROLE_SCALES)
    if setting not in SEARCHABLE and not setting.startswith("schedule."):
        raise InputError(
            f"{setting} cannot be searched, since its trials would not share one task and budget. "
            f"Write {setting}=a,b for a search at each value."
        )
    return setting


def _refuse_lacking(
    settings: dict[str, Any], ranges: dict[str, Any], optimizer: OptimizerSpec, name: str
) -> None:
    """Refuses a hyperparameter that is given for all optimizers, if this one lacks it."""
    known = {*optimizer.settings, *optimizer.required}
    for key in (*settings, *ranges):
        head, _, rest = key.partition(".")
        if head == "optimizer" and rest and rest.partition(".")[0] not in known:
            typed = f"search.{rest}.{next(iter(ranges[key]))}" if key in ranges else rest
            raise InputError(
                f"{name} has no '{rest}'; it has {', '.join(sorted(known))}. "
                f"To set it for another optimizer alone, write <its name>.{typed}=…."
            )


def _is_one_list(key: str, value: Any, specs: list[Spec]) -> bool:
    if not isinstance(value, Listed) or isinstance(value[0], list):
        return False
    kind, _, name = key.partition(".")
    owners = [*specs, *(find_other("schedule", schedule) for schedule in names("schedule"))]
    return any(owner.kind == kind and isinstance(owner.settings.get(name), list) for owner in owners)


def _refuse_idle_axes(settings: dict[str, Any], task: TaskSpec) -> None:
    telling = {"data", "devices", "nodes"} if task.batch_norm else {"data"}
    for key in dotted_keys(Placement).keys() - telling:
        if isinstance(settings.get(key), Axis) and len(settings[key]) > 1:
            raise InputError(f"'{key}' is not part of a run's id, so its values would be one run. Give one.")

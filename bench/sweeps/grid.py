"""A request's axes as the overrides of each configuration, counted before they are expanded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bench.config.builtin_names import names
from bench.config.catalog import find_optimizer, find_other, find_task
from bench.config.overrides import Axis, values
from bench.config.resolve import DEFAULTS, forget
from bench.config.settings import Placement, Recipe, build, dotted_keys
from bench.config.specs import OptimizerSpec, Spec, TaskSpec
from bench.errors import InputError
from bench.sweeps.experiment import Listed
from bench.sweeps.options import MOST_RUNS, MOST_SEEDS
from bench.sweeps.request import hyperparameter, short_name, short_names


@dataclass(frozen=True)
class Block:
    """The part of a grid that has one task and one optimizer."""

    task: TaskSpec
    optimizer: OptimizerSpec
    settings: dict[str, Any]
    ranges: dict[str, Any]  # search.<name>, for `tune`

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


def chosen_seeds(settings: dict[str, Any], count: int) -> Sequence[int]:
    if "seed" not in settings:
        return range(count)
    return sorted({build(Recipe, {"seed": seed}).seed for seed in values(settings["seed"])})


def check_size(grid: list[Block], seeds: int, trials: int = 1) -> None:
    sizes = [(block.size * trials, block.task.has_known_answers) for block in grid]
    runs = sum(size * (1 if is_batched else seeds) for size, is_batched in sizes)
    all_seeds = sum(size for size, _ in sizes) * seeds
    for count, most, what in ((runs, MOST_RUNS, "runs"), (all_seeds, MOST_SEEDS, "seeds in all")):
        if count > most:
            raise InputError(f"This makes {count:,} {what}, and the limit is {most:,}. Split it into parts.")


def _block(given: dict[str, Any], task: str, optimizer: str) -> Block:
    task_spec, optimizer_spec = find_task(task), find_optimizer(optimizer)
    settings: dict[str, Any] = {"task": task, "optimizer": optimizer}
    ranges: dict[str, Any] = {}
    for key, value in _for_optimizer(given, optimizer_spec, short_name(optimizer)):
        head, _, rest = key.partition(".")
        if head == "search":
            name, _, form = rest.partition(".")
            if name in ranges:
                raise InputError(f"{short_name(optimizer)}'s {name} has two ranges. Keep one.")
            ranges[name] = {form: value}
        elif key not in ("task", "optimizer", "seed"):
            settings[key] = list(value) if _is_one_list(key, value, [task_spec, optimizer_spec]) else value
    _refuse_idle_axes(settings, task_spec)
    return Block(task_spec, optimizer_spec, settings, ranges)


def _for_optimizer(given: dict[str, Any], optimizer: OptimizerSpec, name: str) -> Iterator[tuple[str, Any]]:
    """The settings of all optimizers, then this one's own."""
    swept = short_names(given)
    own = {hyperparameter(key.partition(".")[2]) for key in given if key.startswith(f"{name}.")}
    known = {*optimizer.settings, *optimizer.required}
    for key, value in given.items():
        head, _, rest = key.partition(".")
        if head in ("optimizer", "search") and rest and len(swept) > 1 and rest.split(".")[0] not in known:
            raise InputError(
                f"{name} has no '{rest.split('.')[0]}'; it has {', '.join(sorted(known))}. "
                f"To set it for another optimizer alone, write <its name>.{key.removeprefix('optimizer.')}=…."
            )
        is_replaced = head in ("optimizer", "search") and rest.split(".")[0] in own
        if head not in swept and not is_replaced:
            yield key, value
    for key, value in given.items():
        head, _, rest = key.partition(".")
        if head == name:
            yield rest if rest.startswith("search.") else f"optimizer.{rest}", value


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

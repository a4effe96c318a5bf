"""A request's axes as the overrides of each configuration, counted before they are expanded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bench.errors import InputError
from bench.runs.catalog import Entry, builtin, names
from bench.runs.overrides import Axis, values
from bench.runs.resolve import DEFAULTS, find, forget
from bench.runs.settings import Placement, Recipe, build, describe
from bench.sweeps.experiment import Listed
from bench.sweeps.options import MOST_RUNS, MOST_SEEDS
from bench.sweeps.request import hyperparameter, short_name, short_names


@dataclass(frozen=True)
class Block:
    """The part of a grid that has one task and one optimizer."""

    task: Entry
    optimizer: Entry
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
    sizes = [(block.size * trials, block.task.facts["family"] == "synthetic") for block in grid]
    runs = sum(size * (1 if is_batched else seeds) for size, is_batched in sizes)
    all_seeds = sum(size for size, _ in sizes) * seeds
    for count, most, what in ((runs, MOST_RUNS, "runs"), (all_seeds, MOST_SEEDS, "seeds in all")):
        if count > most:
            raise InputError(f"This makes {count:,} {what}, and the limit is {most:,}. Split it into parts.")


def _block(given: dict[str, Any], task: str, optimizer: str) -> Block:
    entries = {"task": find("task", task), "optimizer": find("optimizer", optimizer)}
    settings: dict[str, Any] = {"task": task, "optimizer": optimizer}
    ranges: dict[str, Any] = {}
    for key, value in _for_optimizer(given, entries["optimizer"], short_name(optimizer)):
        head, _, rest = key.partition(".")
        if head == "search":
            name, _, form = rest.partition(".")
            if name in ranges:
                raise InputError(f"{short_name(optimizer)}'s {name} has two ranges. Keep one.")
            ranges[name] = {form: value}
        elif key not in ("task", "optimizer", "seed"):
            settings[key] = list(value) if _is_one_list(key, value, entries) else value
    _refuse_idle_axes(settings, entries["task"])
    return Block(entries["task"], entries["optimizer"], settings, ranges)


def _for_optimizer(given: dict[str, Any], optimizer: Entry, name: str) -> Iterator[tuple[str, Any]]:
    """The settings of all optimizers, then this one's own."""
    swept = short_names(given)
    own = {hyperparameter(key.partition(".")[2]) for key in given if key.startswith(f"{name}.")}
    known = {*optimizer.facts.get("settings", {}), *optimizer.facts.get("required", [])}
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


def _is_one_list(key: str, value: Any, entries: dict[str, Entry]) -> bool:
    if not isinstance(value, Listed) or isinstance(value[0], list):
        return False
    kind, _, name = key.partition(".")
    schedules = [builtin("schedule", schedule) for schedule in names("schedule") if kind == "schedule"]
    owners = [entries[kind]] if kind in entries else schedules
    return any(isinstance(owner.facts.get("settings", {}).get(name), list) for owner in owners)


def _refuse_idle_axes(settings: dict[str, Any], task: Entry) -> None:
    telling = {"data", "devices", "nodes"} if task.facts.get("batch_norm") else {"data"}
    for key in describe(Placement).keys() - telling:
        if isinstance(settings.get(key), Axis) and len(settings[key]) > 1:
            raise InputError(f"'{key}' is not part of a run's id, so its values would be one run. Give one.")

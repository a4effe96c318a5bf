"""Shows the tasks, optimizers and schedules with their settings.

Examples:
  adabench list
  adabench list task=cifar10                  the optimizers' defaults on that task
  adabench list task=ptb optimizer=amsgrad    one optimizer, with its citation and search space
"""

from collections.abc import Iterable
from typing import Any

from pydantic import Field
from rich.console import Group
from rich.table import Table

from bench.cli import Result
from bench.config.builtin_names import names
from bench.config.catalog import find_optimizer, find_other, find_task
from bench.config.overrides import flatten, parse_single, spell
from bench.config.resolve import DEFAULTS
from bench.config.settings import Settings, build
from bench.config.specs import OptimizerSpec, Spec, TaskSpec
from bench.plugins.finding import installed
from bench.sweeps.grid import Block
from bench.sweeps.space import search_space, short_key


class Options(Settings):
    task: str | None = Field(
        default=None, description="show this task alone, and the optimizers' defaults on it"
    )
    optimizer: str | None = Field(default=None, description="show this optimizer alone")


def main(arguments: list[str]) -> Result:
    options = build(Options, parse_single(arguments))
    task = find_task(options.task or DEFAULTS["task"])
    shows_all = not (options.task or options.optimizer)
    shown: dict[str, Iterable[Spec]] = {
        "tasks": map(find_task, names("task")) if shows_all else [task],
        "optimizers": map(find_optimizer, [options.optimizer] if options.optimizer else names("optimizer")),
        "schedules": [find_other("schedule", name) for name in names("schedule") if shows_all],
    }
    document = {title: {spec.name: _facts(spec, task) for spec in specs} for title, specs in shown.items()}
    if not options.optimizer:
        document["optimizers"] |= {name: {"summary": "from an installed package"} for name in installed()}
    titles = {
        "tasks": "task=",
        "optimizers": f"optimizer= (defaults on {task.name})",
        "schedules": "schedule=",
    }
    tables = [
        _table(titles[kind], found, bool(options.optimizer)) for kind, found in document.items() if found
    ]
    example = (
        "Example: adabench task=ptb_small optimizer=amsgrad optimizer.lr=0.003 schedule=cosine steps=500"
    )
    return Result(document, Group(*(part for table in tables for part in (table, "")), example))


def _facts(spec: Spec, task: TaskSpec) -> dict[str, Any]:
    facts = {key: value for key in ("summary", "citation", "requires") if (value := getattr(spec, key, None))}
    settings = spec.settings_on(task) if isinstance(spec, OptimizerSpec) else spec.settings
    recipe = flatten(spec.recipe) if isinstance(spec, TaskSpec) else {}
    facts["settings"] = recipe | {f"{spec.kind}.{key}": value for key, value in settings.items()}
    return facts | (_tuning_facts(spec, task) if isinstance(spec, OptimizerSpec) else {})


def _tuning_facts(optimizer: OptimizerSpec, task: TaskSpec) -> dict[str, Any]:
    """Returns what `tune` would search, with the settings' roles and the kind of weight decay."""
    facts = {"roles": optimizer.roles, "weight_decay": optimizer.decay_kind(optimizer.settings_on(task))}
    space = search_space(Block(task, optimizer, {}, {}), find_other("schedule", task.schedule_with({})))
    ranges = {key: {span.form: span.values} for key, span in space.ranges.items()}
    return facts | {"search": {short_key(key): span for key, span in ranges.items()}}


def _table(title: str, entries: dict[str, dict[str, Any]], in_full: bool) -> Table:
    table = Table(title, "", box=None, pad_edge=False)
    table.columns[0].max_width = 22
    for name, facts in entries.items():
        lines = [facts.get("summary"), " ".join(spell(*item) for item in facts.get("settings", {}).items())]
        if in_full:
            lines.append(facts.get("citation"))
            lines += [f"{role.replace('_', ' ')}: {key}" for role, key in facts.get("roles", {}).items()]
            lines.append(facts.get("weight_decay") and f"its weight decay is {facts['weight_decay']}")
            lines += [
                f"tune searches {key}: {scale} {bounds}"
                for key, space in facts.get("search", {}).items()
                for scale, bounds in space.items()
            ]
        table.add_row(name, "\n".join(filter(None, lines)))
    return table

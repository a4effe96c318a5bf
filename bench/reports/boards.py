"""Leaderboards: which runs may share a table, and which of them make one row."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bench.config.identity import bare_name, digest
from bench.config.overrides import spell
from bench.errors import unknown
from bench.metrics import USUAL_SCORES, Metric, Metrics, score_name
from bench.reports.differences import brief, differing, recipe_differences, search_differences
from bench.reports.groups import Group, partition
from bench.reports.options import Options
from bench.reports.ranking import rank
from bench.reports.rows import Row
from bench.results.table import UNRECORDED

IN_THE_TITLE = ("batch_size", "independent_batches", "precision", "budget")
# With the task's own settings, these must agree for two runs to share a table.
SHARED = (*IN_THE_TITLE, "objective", "fingerprint", "device_batch", "versions.task")


@dataclass
class Board:
    task: str
    title: str
    slug: str  # for file names and anchors
    objective: Metric  # chooses settings
    score: Metric  # the task's test score
    metric: Metric  # ranks rows
    delta: float
    rows: list[Row]
    declared: Metrics  # by the runs in it

    def metric_named(self, name: str) -> Metric:
        return metric_named(self.declared, name)

    @property
    def ranked_by(self) -> str:
        return f"{quantile_name(self.delta)} {self.metric.label}"

    @cached_property
    def hardware(self) -> list[str]:
        return sorted({kind for row in self.rows for kind in row.seeds.hardware})

    @property
    def is_sequential(self) -> bool:
        """Whether its rows are compared by the anytime-valid test."""
        return any(row.verdict.is_sequential for row in self.rows if row.verdict)

    @cached_property
    def plans(self) -> list[str]:
        return sorted({plan for row in self.rows for plan in row.seeds.plans})

    @property
    def has_one_path(self) -> bool:
        """Whether all rows are known to have taken the same fast paths."""
        timed = sum(bool(row.seeds.plans) for row in self.rows)
        return len(self.plans) <= 1 and (UNRECORDED not in self.plans or timed <= 1)

    @property
    def has_one_clock(self) -> bool:
        """Whether the rows' times may be ranked together."""
        return len(self.hardware) <= 1 and self.has_one_path

    def recipe(self, row: Row) -> str:
        """Returns the recipe's differences that the row's label does not say already."""
        return brief({key: value for key, value in row.recipe.items() if f" {key}=" not in row.label})

    def has(self, row: Row, metric: Metric) -> bool:
        """Whether the row has values. A score that no seed has is infinite; a measurement was turned off."""
        if not row.seeds.done:
            return False
        is_score = metric in (self.score, self.objective)
        return (
            is_score
            or row.seeds.measured(metric.name)
            or (not row.seeds.finished and self.measured(metric.name))
        )

    def measured(self, name: str) -> bool:
        return any(row.seeds.measured(name) for row in self.rows)


def quantile_name(delta: float) -> str:
    return "median" if delta == 0.5 else f"{100 * (1 - delta):g}% quantile of"


def build_boards(
    configurations: list[Group], options: Options, labels: dict[str, str] | None = None
) -> list[Board]:
    """Returns ranked tables, the largest first. `labels` may name the row of each group."""
    _check_names(configurations, options)
    wanted = [found for found in configurations if options.task in (None, found.settings["task"])]
    labels = labels or _labels(wanted, options.by)
    tables = [
        table
        for table in partition(wanted, lambda found: table_key(found.settings)).values()
        if any(found.is_candidate for found in table)
    ]
    boards = []
    for siblings in partition(tables, lambda table: bare_name(table[0].settings["task"])).values():
        telling = differing([_conditions(table[0].settings) for table in siblings])
        boards += [_board(table, labels, telling, options) for table in siblings]
    slugs = Counter(board.slug for board in boards)
    for board in boards:
        if slugs[board.slug] > 1:
            board.slug += f"-{table_key(board.rows[0].settings)[:8]}"
    return sorted(
        boards, key=lambda board: (-len(board.rows), -sum(len(row.seeds) for row in board.rows), board.title)
    )


def _declared(groups: list[Group]) -> Metrics:
    distinct = {id(found.declared): found.declared for found in groups}
    return USUAL_SCORES | {name: metric for own in distinct.values() for name, metric in own.items()}


def metric_named(declared: Metrics, name: str) -> Metric:
    """Returns the metric as it was declared, or a plain one if no run has started that declares it."""
    return declared.get(name) or Metric(name, name)


def _check_names(configurations: list[Group], options: Options) -> None:
    if not configurations:
        return
    tasks = {found.settings["task"] for found in configurations}
    strangers = {name for name in options.targets if bare_name(name) not in map(bare_name, tasks)}
    for task in {options.task or ""} - {""} - tasks | strangers:
        raise unknown("task in these results:", task, tasks)
    for key in options.by:
        if not any(key in found.settings for found in configurations):
            raise unknown("setting", key, {key for found in configurations for key in found.settings})
    declared = _declared(configurations)
    measured = declared.keys() & configurations[0].all_seeds.columns.keys() or declared.keys()
    if options.metric and options.metric not in measured:
        raise unknown("metric in these results:", options.metric, measured)


def _board(table: list[Group], labels: dict[str, str], telling: list[str], options: Options) -> Board:
    settings, declared = table[0].settings, _declared(table)
    objective = metric_named(declared, settings["objective"])
    if objective.name == "val_loss" and any(found.all_seeds.measured("val_perplexity") for found in table):
        objective = declared["val_perplexity"]  # the same order, in the unit that readers know
    rows = [
        Row(label, objective, tried)
        for label, tried in sorted(partition(table, lambda found: labels[found.group]).items())
        if any(found.is_candidate for found in tried)
    ]
    measured = {name for name in declared if any(row.seeds.measured(name) for row in rows)}
    score = _score(objective, measured, declared)
    metric = declared[options.metric] if options.metric in measured else score
    if metric != score:
        rows = [replace(row, ranked_on=metric) if row.seeds.measured(metric.name) else row for row in rows]
    slug = re.sub(r"[^a-z0-9_]+", "-", bare_name(settings["task"]).lower())[:60].strip("-") or "task"
    title = _title(settings, telling)
    board = Board(settings["task"], title, slug, objective, score, metric, options.delta, rows, declared)
    ranked = rank([row for row in rows if board.has(row, metric)], metric, options.delta)
    board.rows = ranked + [row for row in rows if row.rank is None]
    recipes = recipe_differences([row.settings for row in board.rows])
    searches = search_differences([row.tuning for row in board.rows])
    for row, recipe, search in zip(board.rows, recipes, searches, strict=True):
        row.recipe, row.search = recipe, search
    return board


def _score(objective: Metric, measured: set[str], declared: Metrics) -> Metric:
    """The test score, or the objective itself on a task that has no test data."""
    if not objective.name.startswith("val_") or (measured and not any("test_" in name for name in measured)):
        return objective
    return metric_named(declared, score_name(measured, objective.name))


def table_key(settings: dict[str, Any]) -> str:
    """Returns a hash that the configurations of one table share."""
    return digest(_conditions(settings))


def _conditions(settings: dict[str, Any]) -> dict[str, Any]:
    shared = {key: value for key, value in settings.items() if key in SHARED or key.startswith("task.")}
    return shared | {"task": bare_name(settings["task"])}


def _title(settings: dict[str, Any], telling: list[str]) -> str:
    """Names what tells the table from its siblings, and the model's settings that were not left alone."""
    given = {str(word).partition("=")[0] for word in settings["command"]}
    details = {
        key: str(value)[:8] if key in ("fingerprint", "versions.task") else value
        for key, value in _conditions(settings).items()
        if (key in telling and key not in IN_THE_TITLE) or (key.startswith("task.") and key in given)
    }
    task, data = settings["task"], settings["data"]
    precision = {"32": "fp32"}.get(settings.get("precision", ""), settings.get("precision"))
    drawn = "independent batches" if settings.get("independent_batches") else None
    parts = [settings["budget"], f"batch {settings.get('batch_size')}", drawn, precision, brief(details)]
    return f"{task}{f' on {data}' if data not in (None, task) else ''}: {', '.join(filter(None, parts))}"


def _labels(configurations: list[Group], by: list[str]) -> dict[str, str]:
    """Each group's row. Where one name has several sources, each is marked with its version."""

    def source(found: Group) -> tuple[str, str]:
        return bare_name(found.settings["optimizer"]), str(found.settings.get("versions.optimizer"))

    sources = partition(configurations, source)
    names = {key: min(found.settings["optimizer"] for found in same) for key, same in sources.items()}
    uses = Counter(names.values())
    labels = {}
    for key, same in sources.items():
        name = names[key] if uses[names[key]] == 1 else f"{names[key]} @{key[1][:8]}"
        for found in same:
            split = {
                key.removeprefix("optimizer."): found.settings[key] for key in by if key in found.settings
            }
            labels[found.group] = " ".join([name, *(spell(*item) for item in split.items())])
    return labels

"""A sweep's outcome as a few lines of text."""

import math
import textwrap
from collections import Counter, defaultdict
from typing import Any

from bench.config.identity import Configuration
from bench.metrics import Metric, Metrics, score_name
from bench.results.folder import RAISED, RunFolder
from bench.sweeps.result import SweepResult
from bench.wording import plural

MOST_WITH_TAILS = 8  # configurations; beyond that, medians only
MOST_CONFIGURATIONS = 40
MOST_CRASHES = 5
WIDTH = 80

Row = dict[str, Any]


def labels(configurations: dict[str, Configuration]) -> dict[str, str]:
    """Each group's optimizer, and those of its given settings that not all groups share."""
    uses = Counter(word for found in configurations.values() for word in found.command)
    named = {}
    for group, found in configurations.items():
        varying = [word for word in found.command if uses[word] < len(configurations)]
        shown = {"data": f"data={found.data}", "optimizer": "", "task": ""}
        words = [shown.get(word.partition("=")[0], word.removeprefix("optimizer.")) for word in varying]
        named[group] = " ".join(filter(None, [found.config.optimizer.name, *words]))
    return named


def scoreboard(outcome: SweepResult) -> str:
    parts = (
        []
        if outcome.launch.jobs
        else [*_tables(outcome), _describe_exceptions(outcome), describe_crashes(outcome)]
    )
    return "\n\n".join(filter(None, [*parts, standing(outcome)]))


def standing(outcome: SweepResult) -> str:
    """Why the runs are not all done, if they are still to come."""
    return "Stopped. The same command goes on from here." if outcome.launch.signal else outcome.launch.note


def _tables(outcome: SweepResult) -> list[str]:
    rows: dict[str, list[Row]] = defaultdict(list)
    for row in outcome.quantiles:
        rows[row["group"]].append(row)
    configurations, by_task = outcome.plan.configurations, defaultdict(list)
    declared: dict[str, Metrics] = defaultdict(dict)
    objectives = {found.config.task.name: found.objective for found in configurations.values()}
    has_tails, names = len(configurations) <= MOST_WITH_TAILS, labels(configurations)
    groups = list(configurations)[:MOST_CONFIGURATIONS]
    recipes, searches = _differences(outcome, {group: names[group] for group in groups})
    for group in groups:
        heading = f"{names[group]}{recipes.get(group, '')}: {_tally(rows[group], outcome.planned[group])}"
        shown = [row for row in rows[group] if has_tails or row["delta"] == 0.5]
        task = configurations[group].config.task.name
        by_task[task].append((heading, shown))
        declared[task] |= outcome.metrics_of(group) if rows[group] else {}
    notes = ["Each cell is the quantile over seeds, in the bad direction, and its 95% confidence bound."]
    if not has_tails:
        count = min(len(configurations), MOST_CONFIGURATIONS)
        notes.append(f"These are the medians of {count} of {len(configurations)}; --json has all quantiles.")
    tables = [_table(task, blocks, declared[task], objectives[task]) for task, blocks in by_task.items()]
    paragraphs = [textwrap.fill(text, WIDTH) for text in (" ".join(notes), *searches)]
    return [*tables, *paragraphs] if outcome.quantiles else tables


def _differences(outcome: SweepResult, names: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Returns what each group's name does not say of its recipe, and notes on how the searches differ."""
    if not outcome.quantiles:
        return {}, []
    from bench.reports.differences import brief, recipe_differences, search_differences, search_note
    from bench.reports.groups import groups_of, partition

    shown = (found for found in groups_of(outcome.plan.results, outcome.results, []) if found.group in names)
    recipes, notes = {}, []
    for of_task in partition(shown, lambda found: found.settings["task"]).values():
        for found, recipe in zip(of_task, recipe_differences([own.settings for own in of_task]), strict=True):
            said = {word.partition("=")[0] for word in names[found.group].split()}
            unsaid = brief({key: value for key, value in recipe.items() if key not in said})
            recipes[found.group] = f" ({unsaid})" if unsaid else ""
        searches = search_differences([found.tuning for found in of_task])
        short = [found.settings["optimizer"] for found in of_task]
        full = [names[found.group] for found in of_task]
        notes.append(search_note(short if len(set(short)) == len(short) else full, searches))
    return recipes, notes


def _tally(rows: list[Row], planned: int) -> str:
    ended, diverged = (rows[0]["seeds"], rows[0]["diverged"]) if rows else (0, 0)
    parts = [plural(ended, "seed")]
    parts += [f"{diverged:,} of {ended:,} diverged"] * bool(diverged)
    return ", ".join(parts + [f"{planned - ended:,} missing"] * (ended < planned))


def _table(task: str, blocks: list[tuple[str, list[Row]]], declared: Metrics, objective: str) -> str:
    measured = {row["metric"] for _, rows in blocks for row in rows}
    headline = {name for name in measured if declared[name].headline} | {
        score_name(measured, objective)
    } & measured
    metrics = [metric for name, metric in declared.items() if name in (headline or measured)]
    grids = [_grid(rows, metrics) for _, rows in blocks]
    header = ["", *(metric.label for metric in metrics)]
    lines = [header[:-1], *(line for grid in grids for line in grid)]
    widths = [max(len(line[i]) for line in lines if i < len(line)) for i in range(max(map(len, lines)))]

    def aligned(cells: list[str]) -> str:
        return "  " + "   ".join(map(str.ljust, cells, widths)).rstrip()

    text = [task, *[aligned(header)] * bool(metrics)]
    for (heading, rows), grid in zip(blocks, grids, strict=True):
        text += [textwrap.fill(heading, WIDTH, subsequent_indent="    "), *map(aligned, grid)]
        if rows and (error := rows[0]["tighter_probe_error"]):
            text.append(
                f"  Probe noise is {rows[0]['probe_noise_share']:.0%} of the gradient norm's variance."
            )
            text.append(f"  To tighten its bounds, measure again with probes.error={error:g}.")
    return "\n".join(text)


def _grid(rows: list[Row], metrics: list[Metric]) -> list[list[str]]:
    cells = {(row["delta"], row["metric"]): row for row in rows}
    return [
        [
            "median" if delta == 0.5 else f"{1 - delta:.0%}",
            *(_cell(metric, cells.get((delta, metric.name))) for metric in metrics),
            f"needs {plural(more, 'more seed')}" if more else "",
        ]
        for delta, more in {row["delta"]: row["more_seeds_needed"] for row in rows}.items()
    ]


def _cell(metric: Metric, row: Row | None) -> str:
    if row is None:
        return metric.show(None)
    value = row["median" if row["delta"] == 0.5 else "value"]
    if math.isinf(value):
        return "diverged"
    if row["at_most"] is not None:
        return metric.show_below(row["at_most"] if row["bound"] is None else row["bound"])
    if row["bound"] is None:
        return metric.show(value)
    bound = metric.show(row["bound"]) if math.isfinite(row["bound"]) else f"{'−' * (metric.sign < 0)}∞"
    return f"{metric.show(value)} {'≤' if metric.larger_is_worse else '≥'} {bound}"


def _describe_exceptions(outcome: SweepResult) -> str:
    """Returns a line for each configuration whose optimizer raised, with the first cause."""
    if not outcome.quantiles:
        return ""
    seeds, names = outcome.table, labels(outcome.plan.configurations)
    diverged = seeds[seeds["status"] == "diverged"]
    raised = diverged[diverged["cause"].astype(str).str.startswith(RAISED, na=False)]
    return "\n".join(
        f"{names[group]} counts as diverged on {plural(len(own), 'seed')}. "
        f"On seed {own['seed'].iloc[0]}, {own['cause'].iloc[0]}"
        for group, own in list(raised.groupby("group", sort=False))[:MOST_CRASHES]
    )


def describe_crashes(outcome: SweepResult) -> str:
    crashed = [summary for summary in outcome.summaries if summary["status"] == "crashed"]
    names, lines = labels(outcome.plan.configurations), []
    for summary in crashed[:MOST_CRASHES]:
        log = RunFolder.of(outcome.plan.results, summary["id"]).log
        lines += [
            f"{names[summary['group']]}, seed {summary['seed']} crashed: {summary['cause']}",
            f"  {log}",
        ]
    if len(crashed) > MOST_CRASHES:
        lines.append(f"{len(crashed) - MOST_CRASHES} more crashed; `adabench status` lists them.")
    lines += [f"{path} is damaged. Delete it, and run the command again." for path in outcome.damaged]
    return "\n".join(lines)

"""Runs as a table: a row a seed of a configuration."""

import contextlib
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bench.config.identity import training_hash
from bench.config.overrides import flatten
from bench.metrics import Metrics
from bench.results.estimates import estimator_of
from bench.results.folder import DONE, TRIAL_SEEDS, CorruptError, RunFolder
from bench.results.scan import Scan, damaged, scan

COSTS = ("gradient_evaluations", "peak_memory", "optimizer_memory")  # that a summary may lack
TEXTS = ("id", "group", "status", "cause", "warning", "accelerator", "hardware", "plan")
OF_A_SEED = (*TEXTS, "seed", "steps", "batch_seeds", "estimator", *COSTS)
OF_A_GROUP = ("group", "training", "task", "optimizer", "data", "objective", "command")
HEADING = (*OF_A_GROUP, "id", "seed", "seeds", "config")
UNRECORDED = "unrecorded"  # the plan of a run of format 1
UNREADABLE = (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError)  # and so `CorruptError`
NUMBERS = (float, int, type(None))


@dataclass
class Results:
    """Runs as they are read: each configuration and seed once, by its result if it has one."""

    seeds: pd.DataFrame  # the columns `OF_A_SEED`, times and metrics
    groups: dict[str, dict[str, Any]]  # each configuration's settings, by their dotted names
    declared: dict[str, Metrics]  # the metrics of each configuration that has a result
    corrupt: list[Path]

    def table(self) -> pd.DataFrame:
        """Returns the seeds with their configurations' settings beside them."""
        settings = pd.DataFrame(list(self.groups.values()), columns=None if self.groups else OF_A_GROUP)
        table = self.seeds.merge(settings.drop(columns="command"), on="group", suffixes=("", ".setting"))
        table["trial"] = table["seed"].isin(TRIAL_SEEDS)
        first = ["id", "group", "status", "task", "optimizer", "seed"]
        table = table[first + [name for name in table if name not in first]]
        return table.sort_values(["task", "optimizer", "group", "seed"], ignore_index=True).infer_objects()


def read_table(results: Path) -> pd.DataFrame:
    """Returns a folder's table. Damaged runs count as pending, with a warning, and are in its `attrs`."""
    found = read_results(results)
    table = found.table()
    table.attrs["corrupt"] = [str(path) for path in found.corrupt]
    if found.corrupt:
        warnings.warn(f"Left out {len(found.corrupt)} damaged runs, first {found.corrupt[0]}", stacklevel=3)
    return table


def read_results(results: Path) -> Results:
    return collect(results, scan(results))


def collect(results: Path, scanned: Scan) -> Results:
    """Turns summaries into rows, and adds those that prove damaged to `scanned.corrupt`."""
    found = Results(pd.DataFrame(), {}, {}, scanned.corrupt)
    rows, batches = [], []

    def add(summary: dict[str, Any]) -> None:
        folder, group = RunFolder.of(results, summary["id"]), summary["group"]
        settings = found.groups.get(group) or settings_of(summary)
        if decay := summary.get("weight_decay"):  # older runs of the group lack it
            settings |= {"weight_decay.value": float(decay["value"] or 0), "weight_decay.kind": decay["kind"]}
        if group not in found.declared and summary["status"] in DONE:
            found.declared[group] = folder.read_declared()
        if summary["seeds"] == 1:
            rows.append(_row(summary) | numbers(summary["metrics"]))
        else:
            batches.append(_batch_rows(folder, summary))
        found.groups[group] = settings

    for summary in scanned.summaries:
        try:
            add(summary)
        except UNREADABLE:
            found.corrupt.append(RunFolder.of(results, summary["id"]).path)
            with contextlib.suppress(*UNREADABLE):
                add(damaged({key: summary[key] for key in HEADING if key in summary}))
    singles = [pd.DataFrame(rows, columns=None if rows else OF_A_SEED)] if rows or not batches else []
    seeds = pd.concat([*singles, *batches], ignore_index=True)
    done_first = seeds.sort_values("status", key=lambda status: ~status.isin(DONE), kind="stable")
    found.seeds = done_first.drop_duplicates(["group", "seed"]).sort_values(
        ["group", "seed"], ignore_index=True
    )
    return found


def settings_of(summary: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings of a run's configuration, by their dotted names."""
    settings = flatten(summary["config"])
    steps, epochs = settings.pop("steps"), settings["epochs"]
    settings.pop("seed", None)
    settings["budget"] = budget(steps, epochs)
    heading = summary | {"training": summary.get("training") or training_hash(summary["config"])}  # format 1
    return settings | {key: heading[key] for key in OF_A_GROUP}


def budget(steps: int | None, epochs: int | None) -> str:
    return f"{steps} steps" if steps else f"{epochs} epochs"


def _row(summary: dict[str, Any]) -> dict[str, Any]:
    row = {key: summary[key] for key in ("id", "group", "status", "seed", "steps")}
    environment = summary.get("environment", {})
    row |= {"cause": summary.get("cause"), "batch_seeds": summary["seeds"], "plan": _plan(summary)}
    row |= {"accelerator": environment.get("accelerator"), "hardware": _hardware(environment)}
    row["warning"] = " ".join(summary.get("warnings", [])) or None
    row |= numbers({"estimator": estimator_of(summary)})
    timing = {f"timing.{key}": value / summary["seeds"] for key, value in summary["timing"].items()}
    return row | timing | numbers({key: summary.get(key) for key in COSTS})


def _plan(summary: dict[str, Any]) -> str | None:
    """Returns the fast paths that a run took, in words."""
    if summary["status"] == "pending":
        return None
    if summary.get("format") == 1:
        return UNRECORDED
    plan = summary.get("plan", {})
    taken = [
        *(name for name, value in plan.items() if value is True and name != "double_backward"),
        *plan.get("kernels", ()),
        *(f"{part} graph" for part in plan.get("graphs", ())),
    ]
    return ", ".join(taken) or "plain"


def _hardware(environment: dict[str, Any]) -> str | None:
    """Returns what must agree for two times to be comparable."""
    if "hardware" not in environment:
        return None
    counts = [f"{key} {environment[key]}" for key in ("world_size", "threads") if key in environment]
    return ", ".join([str(environment["hardware"]), *counts]).replace("world_size", "devices")


def numbers(values: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(value, NUMBERS) for value in values.values()):
        raise TypeError("a metric is not a number")
    return values


def _batch_rows(folder: RunFolder, summary: dict[str, Any]) -> pd.DataFrame:
    seeds = planned = pd.DataFrame({"seed": range(summary["seed"], summary["seed"] + summary["seeds"])})
    if summary["status"] == "finished":
        seeds = folder.read_seeds()
        if not (seeds["seed"].equals(planned["seed"]) and seeds["status"].isin(DONE).all()):
            raise CorruptError
    shared = pd.DataFrame([{key: value for key, value in _row(summary).items() if key not in seeds}])
    return shared.merge(seeds, how="cross")

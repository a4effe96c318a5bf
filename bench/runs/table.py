"""Runs as a table: a row a seed of a configuration."""

import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from bench.runs.folder import DONE, TRIAL_SEEDS, CorruptError, RunFolder
from bench.runs.overrides import flatten
from bench.runs.scan import scan

OF_A_SEED = ("id", "group", "status", "seed", "steps", "batch_seeds", "hardware", "peak_memory")
OF_A_GROUP = ("group", "task", "optimizer", "data", "objective", "command")
NUMBERS = (float, int, type(None))

Groups = dict[str, dict[str, Any]]  # each configuration's settings, by their dotted names


def read_table(results: Path) -> pd.DataFrame:
    """`bench.load`. Damaged runs are left out, with a warning, and listed in `attrs["corrupt"]`."""
    seeds, groups, corrupt = read_results(results)
    table = join(seeds, groups)
    table.attrs["corrupt"] = [str(path) for path in corrupt]
    if corrupt:
        warnings.warn(f"Left out {len(corrupt)} damaged runs, first {corrupt[0]}", stacklevel=3)
    return table


def read_results(results: Path) -> tuple[pd.DataFrame, Groups, list[Path]]:
    """A folder's seeds, the settings that they share, and what in it is damaged."""
    found = scan(results)
    return *_split(results, found.summaries, found.corrupt), found.corrupt


def to_table(results: Path, summaries: Iterable[dict[str, Any]], corrupt: list[Path]) -> pd.DataFrame:
    """Each configuration and seed once, by its result if it has one. Adds what is damaged to `corrupt`."""
    return join(*_split(results, summaries, corrupt))


def join(seeds: pd.DataFrame, groups: Groups) -> pd.DataFrame:
    settings = pd.DataFrame(list(groups.values()), columns=None if groups else OF_A_GROUP)
    table = seeds.merge(settings.drop(columns="command"), on="group", suffixes=("", ".setting"))
    table["trial"] = table["seed"].isin(TRIAL_SEEDS)
    first = ["id", "group", "status", "task", "optimizer", "seed"]
    table = table[first + [name for name in table if name not in first]]
    return table.sort_values(["task", "optimizer", "group", "seed"], ignore_index=True).infer_objects()


def _split(
    results: Path, summaries: Iterable[dict[str, Any]], corrupt: list[Path]
) -> tuple[pd.DataFrame, Groups]:
    rows, batches = [], []
    groups: Groups = {}
    for summary in summaries:
        folder = RunFolder.of(results, summary["id"])
        try:
            _check(summary)
            settings = groups.get(summary["group"]) or _settings(summary)
            if summary["seeds"] == 1:
                rows.append(_row(summary) | numbers(summary["metrics"]))
            else:
                batches.append(_batch_rows(folder, summary))
            groups[summary["group"]] = settings
        except (CorruptError, KeyError, TypeError, AttributeError, ZeroDivisionError):
            corrupt.append(folder.path)
    singles = [pd.DataFrame(rows, columns=None if rows else OF_A_SEED)] if rows or not batches else []
    seeds = pd.concat([*singles, *batches], ignore_index=True)
    done_first = seeds.sort_values("status", key=lambda status: ~status.isin(DONE), kind="stable")
    unique = done_first.drop_duplicates(["group", "seed"])
    return unique.sort_values(["group", "seed"], ignore_index=True), groups


def _check(summary: dict[str, Any]) -> None:
    is_whole = isinstance(summary["objective"], str) and isinstance(summary["command"], list)
    if not is_whole or not {"steps", "epochs"} <= summary["config"].keys():
        raise CorruptError


def _settings(summary: dict[str, Any]) -> dict[str, Any]:
    settings = flatten(summary["config"])
    steps, epochs = settings.pop("steps"), settings["epochs"]
    settings.pop("seed", None)
    settings["budget"] = budget(steps, epochs)
    return settings | {key: summary[key] for key in OF_A_GROUP}


def budget(steps: int | None, epochs: int | None) -> str:
    return f"{steps} steps" if steps else f"{epochs} epochs"


def _row(summary: dict[str, Any]) -> dict[str, Any]:
    row = {key: summary[key] for key in ("id", "group", "status", "seed", "steps")}
    row["batch_seeds"] = summary["seeds"]
    row["hardware"] = _hardware(summary.get("environment", {}))
    timing = {f"timing.{key}": value / summary["seeds"] for key, value in summary["timing"].items()}
    return row | timing | numbers({"peak_memory": summary.get("peak_memory")})


def _hardware(environment: dict[str, Any]) -> str | None:
    """What must agree for two times to be comparable."""
    if "hardware" not in environment:
        return None
    counts = [f"{key} {environment[key]}" for key in ("world_size", "threads") if key in environment]
    return ", ".join([str(environment["hardware"]), *counts]).replace("world_size", "devices")


def numbers(values: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(value, NUMBERS) for value in values.values()):
        raise TypeError("a metric is not a number")
    return values


def _batch_rows(folder: RunFolder, summary: dict[str, Any]) -> pd.DataFrame:
    if summary["status"] in DONE:
        seeds = folder.read_seeds()
    else:
        seeds = pd.DataFrame({"seed": range(summary["seed"], summary["seed"] + summary["seeds"])})
    shared = pd.DataFrame([{key: value for key, value in _row(summary).items() if key not in seeds}])
    return shared.merge(seeds, how="cross")

"""What W&B gets. Nothing leaves the machine that is not put into a `WandbRun` here."""

import hashlib
import math
import re
import secrets
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.config.identity import digest
from bench.metrics import Metrics
from bench.results.files import replacing
from bench.results.folder import DONE, CorruptError, RunFolder
from bench.results.scan import Scan

REPORT_FILES = ("leaderboard.csv", "quantiles.csv", "figures/*.png")


@dataclass(frozen=True)
class WandbRun:
    """One W&B run."""

    id: str
    name: str
    job_type: str
    home: Path  # where its offline file goes
    group: str | None = None
    config: dict[str, Any] = field(default_factory=dict)
    rows: list[dict[str, Any]] = field(default_factory=list)
    summary: dict[str, Any] = field(default_factory=dict)
    media: dict[str, Path] = field(default_factory=dict)
    complete: bool = True

    @property
    def digest(self) -> str:
        return digest([self.id, self.summary, len(self.rows)])


def claim_id(folder: RunFolder) -> None:
    """Gives a run that has no history yet a W&B id of its own.

    The run's id would not do: a run that is deleted and made again, perhaps on other hardware, must not
    continue the curves of the first.
    """
    if not _id_file(folder).exists() and not folder.read_history():
        with replacing(_id_file(folder)) as file:
            file.write(secrets.token_hex(4).encode())


def run_entry(folder: RunFolder) -> WandbRun | None:
    summary = folder.read_summary()
    if summary is None:
        return None
    rows = _rows(folder)
    first, count = summary["seed"], summary["seeds"]
    seeds = f"seed {first}" if count == 1 else f"seeds {first}-{first + count - 1}"
    salt = _id_file(folder).read_bytes().decode("ascii", "ignore") if _id_file(folder).exists() else ""
    return WandbRun(
        id="-".join([summary["id"], *re.findall("[0-9a-f]{8}", salt)[:1]]),
        name=f"{_title(summary)} {seeds}",
        job_type="train",
        home=folder.path / "wandb",
        group=_group(summary),
        config=_without_paths(summary["config"] | {key: summary.get(key) for key in ("id", "seeds", "data")}),
        rows=rows,
        summary=_run_summary(summary, rows, folder.read_declared()),
        complete=summary["status"] in DONE,
    )


def quantile_entries(results: Path, found: Scan) -> list[WandbRun]:
    """An entry for each group, over all of its seeds but a search's, which would flatter the winner."""
    from bench.results.quantiles import quantile_rows
    from bench.results.table import collect

    stored = collect(results, found)
    table = stored.table()
    entries: dict[str, WandbRun] = {}
    for row in quantile_rows(table[~table["trial"]], stored.declared):
        if row["group"] not in entries:
            entries[row["group"]] = WandbRun(
                id=f"{row['group']}-quantiles",
                name=f"{_title(row)} quantiles",
                job_type="quantiles",
                home=results / "wandb",
                group=_group(row),
                config=_without_paths({kind: {"name": row[kind]} for kind in ("task", "optimizer")}),
                summary={key: row[key] for key in ("seeds", "diverged", "missing", "confidence")},
            )
        key = f"{row['metric']}/q{100 * (1 - row['delta']):g}"
        # W&B sorts by any number that it is given, so it gets none that is mostly noise.
        shown = (
            {key: row["value"]} if row["at_most"] is None else {key: None, f"{key}_at_most": row["at_most"]}
        )
        entries[row["group"]].summary.update(
            shown | {f"{key}_bound": row["bound"], f"{key}_more_seeds": row["more_seeds_needed"]}
        )
    return list(entries.values())


def report_entry(results: Path) -> WandbRun | None:
    report = results / "report"
    paths = [path for pattern in REPORT_FILES for path in sorted(report.glob(pattern))]
    # A link in a colleague's folder could point at any file of this machine.
    inside = [path for path in paths if path.resolve().is_relative_to(results.resolve())]
    media = {path.relative_to(report).with_suffix("").as_posix(): path for path in inside}
    if not media:
        return None
    content = digest({key: hashlib.sha256(path.read_bytes()).hexdigest() for key, path in media.items()})
    return WandbRun(f"{content}-report", f"report {content[:6]}", "report", results / "wandb", media=media)


def _id_file(folder: RunFolder) -> Path:
    return folder.path / "wandb" / "id"


def _rows(folder: RunFolder) -> list[dict[str, Any]]:
    rows = folder.read_history()
    if not all(isinstance(row, dict) and isinstance(row.get("step"), int) for row in rows):
        raise CorruptError(f"The history in {folder.path} has a row without a step.")
    return [{key: math.nan if value is None else value for key, value in row.items()} for row in rows]


def _run_summary(summary: dict[str, Any], rows: list[dict[str, Any]], declared: Metrics) -> dict[str, Any]:
    # W&B would show a curve's last point as the score of a run that diverged or was stopped.
    unscored = dict.fromkeys(key for row in rows for key in row if key in declared)
    timing = {f"timing/{key}": seconds for key, seconds in summary["timing"].items()}
    facts = {key: summary.get(key) for key in ("status", "steps", "peak_memory")}
    facts |= {"estimator": summary["estimator"]} if "estimator" in summary else {}
    return unscored | summary["metrics"] | timing | facts


def _title(heading: dict[str, Any]) -> str:
    return " ".join(_without_paths([heading["task"], heading["optimizer"]]))


def _group(heading: dict[str, Any]) -> str:
    # W&B allows 128 characters. A plug-in's group does not depend on the name of its file.
    names = (heading[kind].rpartition(":")[2][:48] for kind in ("task", "optimizer"))
    return "-".join([*_without_paths(list(names)), heading["group"]])


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item) for item in value]
    return Path(value).name if isinstance(value, str) and "/" in value else value

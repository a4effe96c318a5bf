"""Holds theorems, the two papers' or your own, against thousands of seeds or against stored runs.

Each claim's conditions are checked first. Its outcome is holds, violated, inconclusive or not_applicable.
A violated claim is a result, so the exit status is 0. All the claims together take a few minutes.
Figures and all comparisons go to <results>/verify/.

With runs=, the bounds get the constants that a folder's neural runs measured, and nothing is written.

Examples:
  adabench verify
  adabench verify claims=zhou_4.3,li_example_1
  adabench verify claims=li seeds=1000 --json
  adabench verify claims=theorem.py:MyBound
  adabench verify runs=results
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field
from rich.console import Group
from rich.table import Table

from bench.cli import Result, console
from bench.cli.verify_runs import shown_estimate, view
from bench.config.overrides import Axis, parse
from bench.config.settings import Folder, FolderOptions, build
from bench.errors import InputError

if TYPE_CHECKING:
    from bench.theory.findings import Finding


class Options(FolderOptions):
    claims: list[str] = Field(
        [], description="names, their beginnings such as li, or file.py:Name; by default all"
    )
    seeds: int = Field(10_000, ge=12, le=1_000_000, description="of each claim; δ = 0.001 needs 3,688")
    runs: Folder | None = Field(
        None, description="a results folder, whose neural runs the bounds are held against"
    )


def main(arguments: list[str]) -> Result:
    options = _options(arguments)
    if options.runs:
        return _on_stored_runs(options.runs, options.claims)
    from bench.theory.claims import CLAIMS, select
    from bench.theory.verification import verify

    claims, folder = select(options.claims or CLAIMS), options.results / "verify"
    table = Table(
        "claim",
        "outcome",
        "measured [95% interval]",
        "bound",
        "slack",
        "of what, and why",
        box=None,
        pad_edge=False,
    )
    documents = []
    for finding, document in verify(claims, options.seeds, folder):
        documents.append(document)
        console(stderr=True).print(f"{len(documents)}/{len(claims)} {document['name']}: {finding.outcome}")
        table.add_row(document["name"], finding.outcome, *_cells(finding))
    return Result({"claims": documents}, Group(table, "", f"Figures and all comparisons are in {folder}"))


def _on_stored_runs(folder: Path, wanted: list[str]) -> Result:
    from bench.theory.bound import Bound
    from bench.theory.claims import CLAIMS, select
    from bench.theory.stored_runs import examine

    bounds = [name for name, claim in CLAIMS.items() if isinstance(claim, Bound)]
    examined, notes = examine(folder, select(wanted or bounds))
    return Result({"runs": [each.to_json() for each in examined], "notes": notes}, view(examined, notes))


def _options(arguments: list[str]) -> Options:
    overrides = parse(arguments)
    if {"runs", "seeds"} <= overrides.keys():
        raise InputError("runs= takes the seeds that the folder has. Remove seeds=.")
    if overrides.get("claims") == []:
        raise InputError("claims= names no claim. Give one, or leave the setting out.")
    if "runs" in overrides and not (Path(overrides["runs"]).expanduser() / "runs").is_dir():
        raise InputError(f"runs={overrides['runs']} holds no runs. Name a results folder, which has a runs/.")
    for key, value in overrides.items():
        if isinstance(value, Axis):
            raise InputError(f"'{key}' has several values. Give one.")
    return build(Options, overrides)


def _cells(finding: Finding) -> list[str]:
    if not (shown := finding.shown):
        return ["", "", "", finding.reason]
    return [
        shown_estimate(shown.measured),
        f"{shown.bound:.4g}",
        f"{shown.slack:.3g}",
        f"{shown.what}\n{finding.reason}",
    ]

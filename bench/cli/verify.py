"""Holds the two papers' theorems against thousands of seeds: one row and one figure a claim.

Each claim's conditions are checked first. Its outcome is holds, violated, inconclusive or not_applicable.
A violated claim is a result, so the exit status is 0. All the claims together take a few minutes.
Figures and all comparisons go to <results>/verify/.

Examples:
  adabench verify
  adabench verify claims=zhou_4.3,li_example_1
  adabench verify claims=li seeds=1000 --json
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from pydantic import Field
from rich.console import Group
from rich.table import Table

from bench.cli import Result, console
from bench.config.overrides import Axis, parse
from bench.config.settings import FolderOptions, build
from bench.errors import InputError

if TYPE_CHECKING:
    from bench.theory.findings import Finding


class Options(FolderOptions):
    claims: list[str] = Field(
        [], description="names, or their beginnings such as zhou_5 or li; by default all"
    )
    seeds: int = Field(10_000, ge=12, le=1_000_000, description="of each claim; δ = 0.001 needs 3,688")


def main(arguments: list[str]) -> Result:
    options = _options(arguments)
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


def _options(arguments: list[str]) -> Options:
    overrides = parse(arguments)
    if "claims" in overrides:
        given = overrides["claims"]
        overrides["claims"] = [str(name) for name in (given if isinstance(given, Axis | list) else [given])]
    for key, value in overrides.items():
        if isinstance(value, Axis):
            raise InputError(f"'{key}' has several values. Give one.")
    return build(Options, overrides)


def _cells(finding: Finding) -> list[str]:
    if not (shown := finding.shown):
        return ["", "", "", finding.reason]
    value, low, high = shown.measured
    measured = f"{value:.4g}" + ("" if low == high else f" [{low:.4g}, {high:.4g}]")
    return [measured, f"{shown.bound:.4g}", f"{shown.slack:.3g}", f"{shown.what}\n{finding.reason}"]

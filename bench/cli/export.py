"""Writes runs.csv, a row a seed with its settings and metrics, and histories.csv, a row a step of a run.

Examples:
  adabench export
  adabench export format=parquet output=tables
"""

from typing import Literal

from pydantic import Field

from bench.cli import Result
from bench.config.overrides import parse_single
from bench.config.settings import Folder, FolderOptions, build
from bench.wording import left_out


class Options(FolderOptions):
    format: Literal["csv", "parquet"] = Field("csv", description="csv or parquet")
    output: Folder | None = Field(None, description="the folder to write in; by default <results>/export")


def main(arguments: list[str]) -> Result:
    options = build(Options, parse_single(arguments))
    from bench.reports.export import export

    document = export(options.results, options.output or options.results / "export", options.format)
    lines = [f"Wrote {' and '.join(document['files'])}."]
    if corrupt := document["corrupt"]:
        lines.append(left_out(corrupt))
    return Result(document, "\n".join(lines))

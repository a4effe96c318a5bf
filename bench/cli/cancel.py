"""Cancels a sweep's Slurm jobs, and no others. The sweep's own command submits what is left again.

Examples:
  adabench cancel
  adabench cancel results=/scratch/me/results sweep=3f9c2a
"""

from pydantic import Field

from bench.cli import Result
from bench.config.overrides import parse_single
from bench.config.settings import FolderOptions, build
from slurm.submissions import cancel_sweep


class Options(FolderOptions):
    sweep: str | None = Field(None, description="where several are queued: the start of one's id, or all")


def main(arguments: list[str]) -> Result:
    options = build(Options, parse_single(arguments))
    jobs = cancel_sweep(options.results, options.sweep)
    view = f"Cancelled jobs {', '.join(jobs)}." if jobs else f"No job of {options.results} is queued."
    return Result({"cancelled": jobs}, view)

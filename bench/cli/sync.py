"""Uploads a results folder to W&B: runs, quantiles and the report. Repeating it adds no duplicates.

Examples:
  adabench sync
  adabench sync results=/scratch/me/results wandb.project=thesis wandb.entity=my-lab
"""

from pydantic import Field

from bench.cli import Result
from bench.config.overrides import parse_single
from bench.config.settings import FolderOptions, WandbSettings, build
from bench.tracking import sync


class Options(FolderOptions):
    wandb: WandbSettings = Field(default_factory=WandbSettings)


def main(arguments: list[str]) -> Result:
    options = build(Options, parse_single(arguments))
    done = sync(options.results, options.wandb)
    lines = [
        f"Runs uploaded to the W&B project {done['project']}: {done['uploaded']}, "
        f"and {done['unchanged']} already there."
    ]
    if done["quantiles"]:
        lines.append(f"Groups whose quantiles were updated: {done['quantiles']}.")
    if done["report"]:
        lines.append("The report was uploaded.")
    if done["running"]:
        lines.append(f"Left out as still running: {done['running']}. Sync again when they end.")
    if done["corrupt"]:
        lines.append(f"Left out as damaged: {len(done['corrupt'])}, first {done['corrupt'][0]}")
    return Result(done, "\n".join(lines), status=1 if done["corrupt"] else 0)

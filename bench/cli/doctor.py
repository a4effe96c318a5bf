"""Submits one tiny Slurm job, and reports whether runs would work there. Each failure says what to change.

The job has a run's nodes and GPUs. It checks the environment, the results folder, the task's data, each
rank's GPU, bf16 and an all-reduce. Paste the output into a bug report.

Examples:
  adabench doctor launcher=slurm_gpu launcher.partition=gpu
  adabench doctor launcher=cluster.yaml task=cifar10 results=/scratch/me/results
"""

import platform
import sys
from dataclasses import asdict
from importlib import metadata

from pydantic import Field

from bench import revision
from bench.cli import Result
from bench.cli.progress import progress_bar
from bench.config.overrides import parse_single
from bench.config.settings import Folder, FolderOptions, build
from bench.errors import InputError
from bench.launch.data import cached_sources, prepare_data
from bench.launch.findings import Finding
from slurm import client
from slurm.checkup import check_up
from slurm.cluster import read_cluster
from slurm.launcher import Slurm


class Options(FolderOptions):
    launcher: str | None = Field(None, description="a cluster file, whose entries are launcher.<name>")
    task: str | None = Field(None, description="the task whose data the nodes must load")
    data: Folder | None = Field(None, description="your own folder of text or images")


def main(arguments: list[str]) -> Result:
    given = parse_single(arguments)
    entries = {key.partition(".")[2]: given.pop(key) for key in list(given) if key.startswith("launcher.")}
    options = build(Options, given)
    if options.launcher in (None, "local"):
        raise InputError("Name the cluster file to check, as in `doctor launcher=slurm_gpu`.")
    cluster = read_cluster(options.launcher, entries)
    launcher, settings = Slurm(cluster), {key: value for key, value in given.items() if key != "launcher"}
    # Nothing is trained, so the task's batch need not divide among the ranks.
    configuration = launcher.configure(settings | {"devices": 1, "nodes": 1}).placed(**launcher.defaults)
    client.require("sbatch")
    prepare_data(cached_sources([configuration]), progress_bar)
    checkup = check_up(cluster, configuration, lambda sentence: print(sentence, file=sys.stderr))

    failed = sum(each.result == "FAILED" for each in checkup.findings)
    versions = f"adabench {_version()}, Python {platform.python_version()}, {checkup.slurm}"
    lines = [
        versions,
        "A run's job: " + " ".join(f"--{name}={value}" for name, value in checkup.directives.items()),
        "",
        *_rows(checkup.findings),
        "",
        f"Failed checks: {failed}." if failed else "No check has failed.",
        *([f"The job's log is {checkup.log}"] if checkup.log else []),
    ]
    document = {
        "versions": versions,
        "directives": checkup.directives,
        "checks": [asdict(each) for each in checkup.findings],
        "log": checkup.log and str(checkup.log),
    }
    return Result(document, "\n".join(lines), int(bool(failed)))


def _version() -> str:
    try:
        number = metadata.version("adabench")
    except metadata.PackageNotFoundError:
        number = "from a clone"
    return number + (f" ({commit[:12]})" if (commit := revision.commit()) else "")


def _rows(findings: list[Finding]) -> list[str]:
    """Returns plain lines, which survive pasting. A fix follows the last of the findings that share it."""
    width, rows = max(len(each.where) for each in findings), []
    for each, following in zip(findings, [*findings[1:], None], strict=True):
        rows.append(f"{each.result:<7}  {each.check:<15}  {each.where:<{width}}  {each.detail}")
        if each.fix and not (following and following.fix == each.fix):
            rows.append(f"{'':<7}  {each.fix}")
    return rows

"""The settings that belong to a sweep as a whole, and not to its runs."""

from pydantic import Field

from bench.config.settings import Settings
from bench.results.folder import TRIAL_SEEDS

MOST_RUNS = 200_000
MOST_SEEDS = 10_000_000  # over all configurations; problems with known answers run many as one batch


class SweepOptions(Settings):
    seeds: int = Field(5, ge=1, le=MOST_SEEDS, description="seeds of each configuration: 0 to n−1 (5)")
    experiment: str | None = Field(None, description="a YAML file of settings, or a built-in one's name")
    launcher: str = Field(
        "local", description="local, slurm or a cluster file, whose entries are launcher.<name>"
    )
    workers: int | None = Field(
        None, ge=1, le=4096, description="runs at once on this machine; by default one a core or GPU"
    )
    dry_run: bool = Field(False, description="show what would run, and the job scripts; start nothing")


class TuneOptions(SweepOptions):
    seeds: int = Field(5, ge=1, le=MOST_SEEDS, description="fresh seeds that score each winner (5)")
    trials: int = Field(20, ge=1, le=10_000, description="settings tried for each optimizer (20)")
    trial_seeds: int = Field(
        1, ge=1, le=len(TRIAL_SEEDS), description="seeds of a trial, whose median counts (1)"
    )

"""The settings that belong to a sweep as a whole, and not to its runs."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from bench.config.settings import Settings
from bench.results.folder import TRIAL_SEEDS

REPEATS = 2  # further seeds of a search's best trials, since one lucky seed can hide that a trial is unstable
MOST_RUNS = 200_000
MOST_SEEDS = 10_000_000  # over all configurations; problems with known answers run many as one batch

Seeds = Annotated[  # None stands for auto
    Annotated[int, Field(ge=1, le=MOST_SEEDS)] | None,
    BeforeValidator(
        lambda value: None if str(value).lower() == "auto" else str(value) if value is None else value
    ),
]


class SweepOptions(Settings):
    seeds: Seeds = Field(5, description="seeds of each configuration, 0 to n−1, or auto (5)")
    max_seeds: int = Field(29, ge=1, le=MOST_SEEDS, description="the most that seeds=auto gives a row (29)")
    experiment: str | None = Field(None, description="a YAML file of settings, or a built-in one's name")
    launcher: str = Field(
        "local", description="local, slurm or a cluster file, whose entries are launcher.<name>"
    )
    workers: int | None = Field(
        None, ge=1, le=4096, description="runs at once on this machine; by default one a core or GPU"
    )
    dry_run: bool = Field(False, description="show what would run, and the job scripts; start nothing")

    @property
    def adds_seeds(self) -> bool:
        return self.seeds is None

    @property
    def most_seeds(self) -> int:
        return self.seeds or self.max_seeds


class TuneOptions(SweepOptions):
    seeds: Seeds = Field(5, description="fresh seeds that score each winner, or auto (5)")
    trials: int = Field(20, ge=1, le=10_000, description="settings tried for each optimizer (20)")
    method: Literal["full", "halving"] = Field(
        "full", description="full, or halving to stop weak trials early (full)"
    )
    trial_seeds: int = Field(
        1, ge=1, le=len(TRIAL_SEEDS) - REPEATS, description="seeds of a trial, whose median counts (1)"
    )

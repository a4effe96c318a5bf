"""Where a plan stands: its runs' summaries, and the quantiles over exactly its seeds."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.metrics import USUAL_SCORES, Metrics
from bench.results.files import write_json
from bench.results.folder import DONE, FORMAT
from bench.results.scan import Scan
from bench.sweeps.plan import Plan

if TYPE_CHECKING:
    import pandas as pd

    from bench.results.table import Results


@dataclass
class Launch:
    """What came of launching a plan."""

    crashes: dict[str, str] = field(default_factory=dict)  # causes by run id
    signal: int = 0
    jobs: list[str] = field(default_factory=list)  # the queued jobs that will go on with it
    note: str = ""


@dataclass
class SweepResult:
    plan: Plan
    launch: Launch

    @cached_property
    def summaries(self) -> list[dict[str, Any]]:
        crashed = {run: {"status": "crashed", "cause": cause} for run, cause in self.launch.crashes.items()}
        return [summary | crashed.get(summary["id"], {}) for summary in self.plan.summaries()]

    @cached_property
    def results(self) -> Results:
        from bench.results.table import collect

        return collect(self.plan.results, Scan(self.summaries))

    @property
    def damaged(self) -> list[Path]:
        """The folders of runs that are done and cannot be read. Their seeds are missing."""
        return self.results.corrupt if any(summary["status"] in DONE for summary in self.summaries) else []

    @cached_property
    def table(self) -> pd.DataFrame:
        table = self.results.table()
        return table[table["seed"].isin(self.plan.seeds)]

    @cached_property
    def planned(self) -> Counter[str]:
        """The number of seeds that each group has in the plan. With `seeds=auto`, they differ."""
        counts: Counter[str] = Counter()
        for run in self.plan.runs:
            first, stop = (bisect_left(self.plan.seeds, seed) for seed in (run.seed, run.seed + run.seeds))
            counts[run.configuration.group] += stop - first
        return Counter({group: min(count, len(self.plan.seeds)) for group, count in counts.items()})

    def metrics_of(self, group: str) -> Metrics:
        return USUAL_SCORES | self.results.declared.get(group, {})

    @cached_property
    def quantiles(self) -> list[dict[str, Any]]:
        if all(summary["status"] == "pending" for summary in self.summaries):
            return []
        from bench.results.quantiles import quantile_rows

        return quantile_rows(self.table, self.results.declared)

    @property
    def status(self) -> int:
        """The command's exit status."""
        if self.launch.signal:
            return 128 + self.launch.signal
        return int(bool(self.launch.crashes or (not self.launch.jobs and self.damaged)))

    def publish(self) -> None:
        """Saves the quantiles and updates its groups' on W&B, unless the runs are still to come."""
        if self.launch.signal or self.launch.jobs or not self.quantiles:
            return
        from bench.tracking import log_quantiles

        path = self.plan.results / "quantiles" / f"{self.plan.id}.json"
        write_json(path, {"format": FORMAT, "quantiles": self.quantiles})
        log_quantiles(self.plan.configurations, self.plan.results, self.plan.placement.wandb)

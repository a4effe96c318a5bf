"""Where a plan stands: its runs' summaries, and the quantiles over exactly its seeds."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.runs.files import write_json
from bench.runs.folder import FORMAT, CorruptError
from bench.sweeps.launcher import Launch
from bench.sweeps.plan import Plan

if TYPE_CHECKING:
    import pandas as pd


@dataclass
class Outcome:
    plan: Plan
    launch: Launch

    @cached_property
    def summaries(self) -> list[dict[str, Any]]:
        crashed = {run: {"status": "crashed", "cause": cause} for run, cause in self.launch.crashes.items()}
        return [summary | crashed.get(summary["id"], {}) for summary in self.plan.summaries()]

    @cached_property
    def table(self) -> pd.DataFrame:
        from bench.runs.table import to_table

        corrupt: list[Path] = []
        table = to_table(self.plan.results, self.summaries, corrupt)
        if corrupt:
            raise CorruptError(f"{corrupt[0]} is damaged. Delete it, and run the command again.")
        return table[table["seed"].isin(self.plan.seeds)]

    @cached_property
    def quantiles(self) -> list[dict[str, Any]]:
        if all(summary["status"] == "pending" for summary in self.summaries):
            return []
        from bench.runs.quantiles import quantile_rows

        return quantile_rows(self.table)

    @property
    def status(self) -> int:
        """The command's exit status."""
        return 128 + self.launch.signal if self.launch.signal else int(bool(self.launch.crashes))

    def publish(self) -> None:
        """Saves the quantiles and updates its groups' on W&B, unless the runs are still to come."""
        if self.launch.signal or self.launch.jobs or not self.quantiles:
            return
        from bench.tracking import log_quantiles

        path = self.plan.results / "quantiles" / f"{self.plan.id}.json"
        write_json(path, {"format": FORMAT, "quantiles": self.quantiles})
        log_quantiles(self.plan.configurations, self.plan.results, self.plan.placement.wandb)

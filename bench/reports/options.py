"""What a report can be asked for."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from bench.config.identity import bare_name
from bench.config.settings import FolderOptions

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class Options(FolderOptions):
    task: str | None = Field(None, description="report on this task alone")
    metric: str | None = Field(None, description="the metric to rank by; by default the task's test score")
    delta: float = Field(
        0.5, ge=1e-6, le=0.5, description="rank by the (1 − delta)-quantile: 0.5 is the median, 0.1 a tail"
    )
    by: Names = Field([], description="settings whose values get a row each, as in by=optimizer.delayed")
    figures: int = Field(4, ge=0, description="how many tables get figures, the largest first")
    targets: dict[str, float] = Field(
        {}, description="validation targets for the time to target, as in targets={ptb_small:300}"
    )

    def target_of(self, task: str) -> float | None:
        """Returns a task's target. As in the tables, a plug-in is the same wherever its file lies."""
        alike = (target for name, target in self.targets.items() if bare_name(name) == bare_name(task))
        return self.targets.get(task, next(alike, None))

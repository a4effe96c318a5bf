"""What a sweep asks of the place where it runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from bench.config.hardware import Hardware
from bench.config.identity import Configuration, Run
from bench.config.resolve import resolve
from bench.sweeps.plan import Plan
from bench.sweeps.result import Launch
from bench.sweeps.study import Study
from datamodules.progress import ProgressBar

OnProgress = Callable[
    [int, int, float], None
]  # runs done, runs planned, and the work done on others, in runs


class Launcher(ABC):
    hardware: Hardware
    defaults: dict[str, Any]  # settings that follow from the place

    def configure(self, overrides: dict[str, Any]) -> Configuration:
        return resolve(self.defaults | overrides, self.hardware, planning=True).configuration

    @abstractmethod
    def preview(self, plan: Plan, missing: list[Run], study: Study) -> tuple[str, list[str]]:
        """Returns what `launch` would do with a plan's `missing` runs, in a sentence, and its job scripts."""

    def prepare(self, plan: Plan, study: Study, bar: ProgressBar) -> None:  # noqa: B027
        """Does on the user's machine, before `launch`, what the study's runs should not spend time on."""

    @abstractmethod
    def launch(self, plan: Plan, on_progress: OnProgress, study: Study) -> Launch:
        """Makes or queues the runs that are not done. Queued runs take their `study` on by themselves."""

    def close(self) -> None:  # noqa: B027
        """Ends the processes that it has kept for a further plan."""

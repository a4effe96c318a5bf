"""Prints each warning of a command's runs once, and the roles of their weights, as soon as it is known."""

from collections.abc import Callable, Sequence
from typing import Any

from bench.cli import console
from bench.config.identity import Run
from bench.results.folder import folder_of, warnings_of
from bench.wording import roles_in_brief


class Warner:
    def __init__(self) -> None:
        self._said: set[str] = set()
        self._tasks: set[str] = set()  # those whose faults were said early

    def early(self, runs: Sequence[Run], on_progress: Callable[..., None]) -> Callable[..., None]:
        """Returns `on_progress`, extended to print what each task's first run found before it trained."""
        awaited = {run.config.task.name: run for run in reversed(runs)}

        def extended(*progress: Any) -> None:
            for task in awaited.keys() - self._tasks:
                if summary := folder_of(awaited[task]).read_summary():
                    del awaited[task]
                    self._tasks |= {task} if summary.get("warnings") else set()
                    self._say_roles(summary)
                    self._say(summary.get("warnings", []))
            on_progress(*progress)

        return extended

    def finish(self, runs: Sequence[Run], summaries: Sequence[dict[str, Any]]) -> None:
        for summary in summaries:
            self._say_roles(summary)
        unsaid = [each | {"warnings": []} if each["task"] in self._tasks else each for each in summaries]
        self._say(warnings_of(runs, unsaid))

    def _say_roles(self, summary: dict[str, Any]) -> None:
        if (roles := summary.get("weight_roles")) and (line := roles_in_brief(roles)) not in self._said:
            self._said.add(line)
            console(stderr=True).print(line, soft_wrap=True)

    def _say(self, warnings: list[str]) -> None:
        for warning in (each for each in warnings if each not in self._said):
            self._said.add(warning)
            console(stderr=True).print(f"warning: {warning}", soft_wrap=True)

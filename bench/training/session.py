"""One process's turn at a run: what an engine reports to, and what keeps the run's folder up to date.

An engine is a module whose `prepare(run, ranks)` loads the data, checks what only torch can check, and
returns a `PreparedRun`. Every rank calls the session alike; only the leader writes.
"""

import contextlib
import math
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import psutil
import torch

from bench.config.identity import Run
from bench.metrics import ESTIMATOR, Metrics
from bench.results import log
from bench.results.files import replacing, strict
from bench.results.folder import DONE, FORMAT, folder_of
from bench.results.lease import Lease
from bench.training import checkpoint
from bench.training.clock import Clock
from bench.training.collectives import Ranks
from bench.training.environment import describe_environment
from bench.training.plan import StepPlan

PUBLISH_SECONDS = 10
RAISED_NOTE = "raised.txt"  # tells the other ranks that the optimizer raised on one of them

OnProgress = Callable[[int, int], None]  # steps taken, and to take


@dataclass
class Outcome:
    """How a run stands, or how it ended."""

    status: str
    metrics: dict[str, float] = field(default_factory=dict)
    details: dict[str, Any] = field(default_factory=dict)  # further keys of the summary, such as `cause`


@dataclass(frozen=True)
class PreparedRun:
    train: Callable[["Session"], Outcome]
    plan: StepPlan
    declared: Metrics  # all that the run may report
    warnings: list[str] = field(default_factory=list)  # on faults of the task that show before training
    weight_roles: dict[str, list[str]] = field(default_factory=dict)  # the weights' names, if roles are used


class Session:
    def __init__(
        self,
        run: Run,
        prepared: PreparedRun,
        ranks: Ranks,
        lease: Lease | None,
        received_signal: Callable[[], int],
        on_progress: OnProgress | None,
    ) -> None:
        """Only the leader has a `lease`. `received_signal` returns the signal to this process, or 0."""
        self.run, self.prepared, self.ranks, self._lease = run, prepared, ranks, lease
        self._received_signal, self._on_progress = received_signal, on_progress
        self.folder, self.clock = folder_of(run), Clock(run.placement.accelerator)
        self._environment = describe_environment(run.placement, ranks) if lease else {}
        self.signal = 0  # the one that all ranks know of
        self.has_raised = False  # if so, the other ranks may still be waiting for this one
        self.steps = 0
        self.planned_steps: int | None = None
        self.checkpoint_step: int | None = None
        self.history: list[dict[str, Any]] = []
        self.training_seconds_at: list[tuple[int, float]] = []
        self.gradient_evaluations_at: list[tuple[int, float]] = []  # the count at each evaluation
        self._peak_memory, self._memory_before = 0, _own_memory()
        self._published = self._saved = time.monotonic()
        if lease:
            (self.folder.path / RAISED_NOTE).unlink(missing_ok=True)

    def advance(self, steps: int, planned_steps: int) -> None:
        """Moves the progress bar and, now and then, the folder."""
        is_first, self.steps, self.planned_steps = self.planned_steps is None, steps, planned_steps
        if self._on_progress:
            self._on_progress(steps, planned_steps)
        if is_first or time.monotonic() - self._published > PUBLISH_SECONDS:
            self.publish(Outcome("running"))

    def should_save(self) -> bool:
        """Whether a checkpoint is due, by time or by a signal to any rank. It sets `signal` on all ranks."""
        is_due = time.monotonic() - self._saved >= self.run.placement.checkpoint.seconds
        self.signal, is_agreed = self.ranks.largest(self._received_signal(), is_due)
        return bool(self.signal or is_agreed)

    def should_pause(self, evaluations: int) -> bool:
        """Whether a run with this many evaluations behind it is as far as a search wants it for now."""
        pause_at = self.run.configuration.pause_at
        return pause_at is not None and evaluations >= pause_at

    def save(self, state: dict[str, Any]) -> None:
        """Writes a checkpoint of the engine's `state`, with the history and the times."""
        if self._lease:
            self._lease.check()
            own: dict[str, Any] = {"history": self.history, "training_seconds_at": self.training_seconds_at}
            own["gradient_evaluations_at"] = self.gradient_evaluations_at
            own_figures = {"timing": self.clock.seconds, "peak_memory": self.peak_memory, "steps": self.steps}
            with self.clock.timed("checkpoints"):
                checkpoint.save(self.folder, {"session": own | own_figures, **state})
            self.checkpoint_step, self._published = self.steps, -math.inf  # the next step publishes it
        self._saved = time.monotonic()

    def resume(self) -> dict[str, Any] | None:
        """Returns what `save` was last given, if anything. History and times go on from there."""
        state = checkpoint.load(self.folder)
        if len(set(self.ranks.gather(state and state["session"]["steps"]))) > 1:
            raise OSError(f"The ranks see different checkpoints in {self.folder.path}. Use a shared disk.")
        if state:
            own = state["session"]
            self.checkpoint_step = own["steps"]
            self.history, self.training_seconds_at = own["history"], own["training_seconds_at"]
            self.gradient_evaluations_at = own["gradient_evaluations_at"]
            self.clock.claimed, self._peak_memory, self.steps = (
                own["timing"],
                own["peak_memory"],
                own["steps"],
            )
        return state

    def share_failure(self, cause: str | None, error: Exception) -> str | None:
        """Logs the optimizer's failure, if `cause` is one, and returns that of any rank.

        A rank that fails alone leaves the others in a collective operation, which raises once it is gone.
        They find its cause in the folder.
        """
        note, self.has_raised = self.folder.path / RAISED_NOTE, True
        if cause:
            log.append(self.folder.log, "".join(traceback.format_exception(error)))
            if self.ranks.size > 1:
                with replacing(note) as file:
                    file.write(cause.encode())
            return cause
        with contextlib.suppress(OSError):
            return note.read_text(encoding="utf-8")
        return None

    @property
    def peak_memory(self) -> int:
        """The most bytes on the GPU or, on a CPU, the most that training has added to the process."""
        on_gpu = self.run.placement.accelerator == "cuda"
        now = torch.cuda.max_memory_allocated() if on_gpu else _own_memory() - self._memory_before
        self._peak_memory = max(self._peak_memory, now)
        return self._peak_memory

    def summary(self, outcome: Outcome) -> dict[str, Any]:
        counts = self.gradient_evaluations_at
        summary = {
            "format": FORMAT,
            **self.run.heading(),
            "status": outcome.status,
            "steps": self.steps,
            "planned_steps": self.planned_steps,
            "checkpoint_step": None if outcome.status in DONE else self.checkpoint_step,
            "estimator": ESTIMATOR,
            "plan": asdict(self.prepared.plan),
            "metrics": outcome.metrics,
            "timing": self.clock.seconds,
            "training_seconds_at": self.training_seconds_at,
            "gradient_evaluations": counts[-1][1] if counts and outcome.status == "finished" else None,
            "gradient_evaluations_at": self.gradient_evaluations_at,
            "peak_memory": self.peak_memory,
            "environment": self._environment,
        }
        if self.prepared.weight_roles:
            summary["weight_roles"] = self.prepared.weight_roles
        warnings = self.prepared.warnings + outcome.details.get("warnings", [])
        return strict(summary | outcome.details | ({"warnings": warnings} if warnings else {}))

    def publish(self, outcome: Outcome) -> dict[str, Any]:
        """Writes the history and then the summary, so that once it says `finished`, all else is in place."""
        summary, folder = self.summary(outcome), self.folder
        if self._lease:
            self._lease.check()
            if self.history:
                folder.write_history(self.history)
            folder.write_summary(summary)
            if outcome.status in DONE and not self.run.placement.checkpoint.keep:
                folder.checkpoint.unlink(missing_ok=True)
        self._published = time.monotonic()
        return summary


def _own_memory() -> int:
    """Returns the resident bytes, without the pages of libraries."""
    memory = psutil.Process().memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))

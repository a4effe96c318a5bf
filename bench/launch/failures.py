"""How a process tells another why its run failed, and which of several ranks' failures caused the rest."""

import re
import signal
from collections.abc import Sequence
from dataclasses import dataclass

from bench.config.identity import Run
from bench.errors import InputError, WorkError
from bench.plugins.tracebacks import explain
from bench.processes import describe_exit
from bench.results.lease import BusyError

# How an answer from another process names an error. A subclass comes before its base.
ERROR_KINDS: dict[str, type[Exception]] = {"busy": BusyError, "refused": InputError, "failed": WorkError}
# In the type or message of what torch raises when a peer has gone.
OF_A_COLLECTIVE = re.compile(r"Dist\w*Error|gloo|NCCL|by peer", re.IGNORECASE)


def kind_of(error: Exception) -> str:
    return next((name for name, kind in ERROR_KINDS.items() if isinstance(error, kind)), "failed")


@dataclass(frozen=True)
class Failure:
    kind: str  # one of `ERROR_KINDS`, or the status that the run gets
    cause: str
    rank: int | None = None  # that raised; None if a process or a host is gone, which `cause` then names
    may_be_echo: bool = False  # whether another rank's failure would bring this one about

    @classmethod
    def of(cls, error: Exception, run: Run, rank: int) -> "Failure":
        origin = error.__cause__ or error
        is_torchs = isinstance(origin, RuntimeError) and not isinstance(origin, WorkError)
        may_be_echo = is_torchs and bool(OF_A_COLLECTIVE.search(repr(origin)))
        return cls(kind_of(error), explain(error, tuple(run.configuration.files)), rank, may_be_echo)

    @classmethod
    def of_exit(cls, status: int, rank: int) -> "Failure":
        is_abort = status == -signal.SIGABRT  # NCCL's watchdog answers a lost peer with it
        return cls("crashed", f"rank {rank} {describe_exit(status)}", may_be_echo=is_abort)

    def __str__(self) -> str:
        return f"rank {self.rank}: {self.cause}" if self.rank and self.kind != "diverged" else self.cause


def first_cause(failures: Sequence[Failure]) -> Failure:
    """Returns the failure behind the others, which are in the order in which they became known."""
    own = [failure for failure in failures if not failure.may_be_echo]
    if own:
        return min(own, key=lambda failure: -1 if failure.rank is None else failure.rank)
    return min(failures, key=lambda failure: failure.rank is not None)

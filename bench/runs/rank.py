"""One rank's part in a run, from loading the data to the last word in the folder."""

import contextlib
import signal
import socket
import traceback
from collections.abc import Callable
from typing import Any

import torch

from bench import tracking
from bench.errors import InputError, WorkError
from bench.runs import environment, log, plugins
from bench.runs.folder import DONE
from bench.runs.identity import Run
from bench.runs.lease import BusyError, Lease
from bench.runs.processes import import_for_good
from bench.runs.ranks import Ranks, connected
from bench.runs.session import OnProgress, Outcome, Session
from bench.runs.signals import Stop
from bench.runs.world import World
from bench.seeding import forked_globals
from datamodules.errors import DataError
from optimizers import OptimizerError

ENGINES = {"synthetic": "bench.lab.engine"}  # by the task's family; all others are neural
FAILURE_NOTE = "failure.txt"  # the one file that other ranks write: why the first of them failed

Train = Callable[[Session], Outcome]


def work(
    run: Run, world: World, meeting: str | None, stop: Stop, on_progress: OnProgress | None
) -> dict[str, Any]:
    """The run's summary. Wrong input is raised, on every rank, before the folder is touched."""
    with connected(world, run.placement.accelerator, meeting) as ranks, contextlib.ExitStack() as stack:
        if len(set(ranks.gather(run.id))) > 1:
            raise InputError(
                "The launcher's processes are the ranks of one run, but their settings or data differ. "
                "Give them one command, or use `sweep` for independent runs."
            )
        stack.enter_context(forked_globals(torch.device("cpu")))  # those of a script that calls bench.run
        earlier = (run.folder.read_summary() or {}) if run.folder.checkpoint.exists() else {}
        stack.enter_context(environment.prepared(run.placement, world, earlier.get("environment", {})))
        with stop.at_once() if ranks.size == 1 else contextlib.nullcontext():
            train = _agreed(ranks, lambda: _prepare(run, ranks))
        lease = _agreed(ranks, lambda: Lease(run.folder.path) if ranks.leads else None)
        if lease:
            stack.callback(lease.release)
        stored = ranks.gather(run.folder.read_summary() if lease else None)[0]
        if stored and stored["status"] in DONE:  # another process finished it while this one was loading
            return stored
        if lease:
            (run.folder.path / FAILURE_NOTE).unlink(missing_ok=True)
            stack.enter_context(tracking.follow(run.folder, run.placement.wandb))
        return _attend(train, Session(run, ranks, stop, lease, on_progress))


def _prepare(run: Run, ranks: Ranks) -> Train:
    plugins.check_unchanged(run.configuration.files)
    engine = import_for_good(ENGINES.get(run.configuration.family, "bench.runs.neural"))
    try:
        return engine.prepare(run, ranks)
    except (DataError, OptimizerError) as error:
        raise InputError(str(error)) from None
    except (InputError, WorkError):
        raise
    except Exception as error:
        kind = InputError if run.configuration.files else WorkError
        raise kind(log.explain(error, tuple(run.configuration.files))) from error


def _agreed(ranks: Ranks, attempt: Callable[[], Any]) -> Any:
    """If `attempt` fails on one rank, it fails on all, and none is left waiting."""
    value, failure = None, None
    try:
        value = attempt()
    except (InputError, WorkError) as error:
        failure = error
    for found in ranks.gather(failure):
        if found:
            raise found
    return value


def _attend(train: Train, session: Session) -> dict[str, Any]:
    run, ranks = session.run, session.ranks
    if ranks.leads:
        log.append(run.folder.log, f"started on {socket.gethostname()} with {ranks.size} ranks")
    try:
        if not run.folder.checkpoint.exists():
            session.publish(Outcome("running"))
        outcome = train(session)
        if outcome.status == "interrupted":
            name = signal.Signals(session.signal).name
            outcome.details |= {"signal": session.signal, "cause": f"stopped by {name}"}
        summary = session.publish(outcome)
    except BusyError:
        raise
    except Exception as raised:
        error = _as_input_error(raised) or raised
        summary = _crash(session, error)
        if isinstance(error, InputError):
            raise error from None
    if ranks.leads:
        log.append(
            run.folder.log, f"{summary['status']} at step {summary['steps']}. {summary.get('cause', '')}"
        )
    return summary


def _as_input_error(error: Exception) -> InputError | None:
    """Settings that float32 holds may make a factor that it does not, as Adam's lr / (1 − β₁) is."""
    if isinstance(error, RuntimeError) and "to type float without overflow" in str(error):
        return InputError("A factor of the step is too large for float32. Use a smaller optimizer.lr.")
    return None


def _crash(session: Session, error: Exception) -> dict[str, Any]:
    run, rank = session.run, session.ranks.rank
    note = run.folder.path / FAILURE_NOTE
    cause = log.explain(error, tuple(run.configuration.files))
    log.append(run.folder.log, f"rank {rank}: {''.join(traceback.format_exception(error))}")
    with contextlib.suppress(OSError):
        if rank:
            with note.open("x") as file:
                file.write(f"rank {rank}: {cause}")
        else:  # the leader's own error may be no more than the echo of another rank's
            cause = note.read_text() or cause
    outcome = Outcome("crashed", details={"cause": cause})
    try:
        return session.publish(outcome)
    except WorkError:  # the disk is what failed
        return session.summary(outcome)

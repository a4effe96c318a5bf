"""One rank's part in a run, from loading the data to the last word in the folder."""

import contextlib
import signal
import socket
import traceback
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

from bench.config.identity import Run
from bench.config.process_layout import ProcessLayout
from bench.errors import InputError, WorkError
from bench.launch.failures import Failure
from bench.launch.meeting import Rendezvous
from bench.launch.process_setup import connect, tuned_process
from bench.launch.signals import Stop
from bench.metrics import USUAL_SCORES
from bench.plugins.executed import running_only
from bench.plugins.registered import register_pickled
from bench.plugins.sources import check_packages, check_unchanged
from bench.plugins.tracebacks import explain
from bench.processes import import_without_gc
from bench.results import log
from bench.results.folder import TRIAL_SEEDS, folder_of, has_ended
from bench.results.inputs import recording_inputs
from bench.results.lease import BusyError, Lease
from bench.tracking.logs import Follow
from bench.training.collectives import Ranks
from bench.training.optimizer_failure import OVERFLOW, rejection
from bench.training.plan import StepPlan
from bench.training.session import OnProgress, Outcome, PreparedRun, Session
from bench.wording import roles_in_brief
from datamodules.errors import DataError
from optimizers import OptimizerError
from optimizers.process_group import process_group_on_demand

OnFailure = Callable[[Failure], None]


def run_rank(
    run: Run,
    layout: ProcessLayout,
    rendezvous: Rendezvous | None,
    stop: Stop,
    on_progress: OnProgress | None,
    follow: Follow,
    on_failure: OnFailure,
) -> dict[str, Any]:
    """Returns the run's summary. Wrong input is raised before the folder is touched.

    `on_failure` hears at once of an exception that ends training, for the sake of ranks that wait.
    """
    folder, ranks = folder_of(run), connect(layout, run.placement.accelerator, rendezvous)
    with contextlib.ExitStack() as stack:
        if len(set(ranks.gather(run.id))) > 1:
            raise InputError(
                "The launcher's processes are the ranks of one run, but their settings or data differ. "
                "Give them one command, or use `sweep` for independent runs."
            )
        stack.enter_context(running_only(run.configuration.files))
        stack.enter_context(recording_inputs(run))
        stack.enter_context(process_group_on_demand())
        earlier = (folder.read_summary() or {}) if folder.checkpoint.exists() else {}
        stack.enter_context(tuned_process(run.placement, layout, earlier.get("environment", {})))
        with stop.at_once() if ranks.size == 1 else contextlib.nullcontext():
            prepared = _prepare(run, ranks)
        ranks.gather(None)  # none has refused its input
        lease = Lease(folder.path) if ranks.leads else None
        if lease:
            stack.callback(lease.release)
        stored = ranks.gather(folder.read_summary() if lease else None)[0]
        if stored and has_ended(run, stored):  # another process finished it while this one was loading
            return stored
        if lease:
            stack.enter_context(follow(folder, run.placement.wandb))
        session = Session(run, prepared, ranks, lease, lambda: stop.signal, on_progress)
        return _train_and_publish(session, on_failure)


def _prepare(run: Run, ranks: Ranks) -> PreparedRun:
    configuration = run.configuration
    check_unchanged(configuration.files)
    check_packages(configuration.config.versions.packages)
    engine = import_without_gc(run.configuration.engine)
    try:
        if configuration.pickled:
            register_pickled(configuration.sources["optimizer"], configuration.pickled)
        return _prepared_by(engine, run, ranks)
    except (DataError, OptimizerError) as error:
        raise InputError(str(error)) from None
    except (InputError, WorkError):
        raise
    except Exception as error:
        kind = InputError if run.configuration.files else WorkError
        raise kind(explain(error, tuple(run.configuration.files))) from error


def _prepared_by(engine: ModuleType, run: Run, ranks: Ranks) -> PreparedRun:
    """Has the engine prepare a run. A trial whose values the optimizer rejects will end as diverged.

    `tune` chose those values, and not the user. As a crash, the trial would hold up its search for good.
    """
    try:
        return engine.prepare(run, ranks)
    except (ValueError, AssertionError) as error:
        if run.seed not in TRIAL_SEEDS or not (cause := rejection(error)):
            raise
        outcome = Outcome("diverged", details={"cause": cause})
        return PreparedRun(lambda _: outcome, StepPlan(), USUAL_SCORES)


def _train_and_publish(session: Session, on_failure: OnFailure) -> dict[str, Any]:
    folder, ranks = session.folder, session.ranks
    if ranks.leads:
        log.append(folder.log, f"started on {socket.gethostname()} with {ranks.size} ranks")
        if roles := session.prepared.weight_roles:
            log.append(folder.log, roles_in_brief(roles))
        for warning in session.prepared.warnings:
            log.append(folder.log, f"warning: {warning}")
    try:
        if ranks.leads:
            folder.write_declared(session.prepared.declared)
        if not folder.checkpoint.exists():
            session.publish(Outcome("running"))
        outcome = session.prepared.train(session)
        if session.has_raised:
            on_failure(Failure(outcome.status, outcome.details["cause"], ranks.rank))
        if outcome.status == "interrupted":
            name = signal.Signals(session.signal).name
            outcome.details |= {"signal": session.signal, "cause": f"stopped by {name}"}
        summary = session.publish(outcome)
    except BusyError:
        raise
    except Exception as raised:
        error = _as_input_error(raised) or raised
        failure = Failure.of(error, session.run, ranks.rank)
        on_failure(failure if isinstance(error, InputError) else replace(failure, kind="crashed"))
        summary = _crash(session, error, failure.cause)
        if isinstance(error, InputError):
            raise error from None
    if ranks.leads:
        for warning in summary.get("warnings", [])[len(session.prepared.warnings) :]:
            log.append(folder.log, f"warning: {warning}")
        log.append(folder.log, f"{summary['status']} at step {summary['steps']}. {summary.get('cause', '')}")
    return summary


def _as_input_error(error: Exception) -> InputError | None:
    """Recognizes settings that float32 holds but whose product it does not, such as Adam's lr / (1 − β₁)."""
    if isinstance(error, RuntimeError) and OVERFLOW in str(error):
        return InputError("A factor of the step is too large for float32. Use a smaller optimizer.lr.")
    return None


def _crash(session: Session, error: Exception, cause: str) -> dict[str, Any]:
    """Logs an exception, and publishes its cause."""
    folder = session.folder
    log.append(folder.log, f"rank {session.ranks.rank}: {''.join(traceback.format_exception(error))}")
    outcome = Outcome("crashed", details={"cause": cause})
    try:
        return session.publish(outcome)
    except WorkError as failure:  # the disk is what failed
        folder.mark_unwritten(failure, session.checkpoint_step)
        return session.summary(outcome)

"""The engine of problems with known answers: one seed, or a batch of them, as a run."""

import itertools
import math
from dataclasses import replace
from typing import Any

from bench.config.identity import Run
from bench.lab.batch import Batch
from bench.lab.building import create_problem
from bench.lab.experiment import Experiment
from bench.lab.problem_checks import check_problem
from bench.lab.recording import EVALUATIONS
from bench.measures.measurements import chosen_measurements, declared_metrics
from bench.metrics import Metric, Metrics, by_name
from bench.results.diagnostics import BAND, PREFIX
from bench.stats import median, quantile
from bench.training.collectives import Ranks
from bench.training.session import Outcome, PreparedRun, Session

OUTPUT_NORM = Metric("output_sq_grad_norm", "squared gradient norm at the scored iterate")


def prepare(run: Run, ranks: Ranks) -> PreparedRun:
    experiment = experiment_of(run)
    batch = Batch(experiment, range(run.seed, run.seed + run.seeds))
    declared = declared_metrics(experiment.measurement_kinds) | by_name([OUTPUT_NORM])
    return PreparedRun(lambda session: _train(batch, session), experiment.plan, declared)


def experiment_of(run: Run) -> Experiment:
    config, sources, steps = run.config, run.configuration.sources, run.config.steps
    assert steps  # `resolve` refuses epochs
    problem = create_problem(sources["task"], config.task.settings, steps)
    check_problem(problem, config.batch_size)
    return Experiment(
        problem.moved_to(run.placement.accelerator),
        sources["optimizer"],
        config.optimizer.passed(),
        steps,
        schedule=config.schedule,
        batch_size=config.batch_size,
        clip=config.clip,
        iterate=config.iterate,
        evaluations=config.evaluations,
        measurement_kinds=chosen_measurements(run.configuration),
        stacked=run.placement.fast,
        compiled=bool(run.placement.compile),
        needs_graph=run.configuration.needs_graph,
    )


def _train(batch: Batch, session: Session) -> Outcome:
    steps, state = batch.experiment.steps, session.resume()
    if state:
        batch.load_state_dict(state["batch"])
        session.prepared = replace(session.prepared, plan=batch.experiment.plan)
    times = _EvaluationTimes(session, state["spans"] if state else {})
    session.advance(batch.progress, steps)
    session.clock.start()
    if batch.experiment.plan.compiled:
        with session.clock.timed("compilation"):
            batch.warm_up()
    for evaluated in batch.steps():
        if batch.experiment.plan != session.prepared.plan:  # a stacked step raised
            session.prepared = replace(session.prepared, plan=batch.experiment.plan)
        times.note(evaluated)
        session.advance(batch.progress, steps)
        if pauses := batch.can_pause and session.should_pause(len(times.spans)):
            session.history = _history(batch, session.prepared.declared)
            session.training_seconds_at = times.seconds_at()
        keeps = session.steps == steps and session.run.placement.checkpoint.keep
        if session.should_save() or keeps or pauses:
            session.save({"batch": batch.state_dict(), "spans": times.spans})
        if pauses:
            return Outcome("paused")
        if session.signal:
            return Outcome("interrupted")
    session.training_seconds_at = times.seconds_at()
    with session.clock.timed("diagnostics"):
        session.history = _history(batch, session.prepared.declared)
        counts = (
            (step, values[values == values]) for key, step, values in batch.curves() if key == EVALUATIONS
        )
        session.gradient_evaluations_at = [
            (step, float(alive.mean())) for step, alive in counts if len(alive)
        ]
        outcome = (_of_one_seed if len(batch.seeds) == 1 else _of_a_batch)(batch, session)
        outcome.details["optimizer_memory"] = batch.state_bytes
        return outcome


class _EvaluationTimes:
    """Adds up over the chunks the training time between evaluations."""

    def __init__(self, session: Session, spans: dict[int, float]) -> None:
        self._session, self.spans, self._assigned = session, spans, sum(spans.values())

    def note(self, evaluated: int | None) -> None:
        if evaluated:
            before, self._assigned = self._assigned, self._session.clock.seconds["training"]
            self.spans[evaluated] = self.spans.get(evaluated, 0.0) + self._assigned - before

    def seconds_at(self) -> list[tuple[int, float]]:
        return list(zip(self.spans, itertools.accumulate(self.spans.values()), strict=True))


def _history(batch: Batch, declared: Metrics) -> list[dict[str, Any]]:
    band = BAND if len(batch.seeds) > 1 else {}
    rows: dict[int, dict[str, Any]] = {step: {"lr": lr} for step, lr in batch.lrs.items()}
    for key, step, values in (curve for curve in batch.curves() if curve[0] != EVALUATIONS):
        row = rows.setdefault(step, {})
        is_optional = key.startswith((PREFIX, *(name for name in declared if declared[name].optional)))
        if is_optional and (is_known := values == values).any():
            values = values[is_known]
        row[key] = median(values)
        row |= {key + suffix: quantile(values, delta).value for suffix, delta in band.items()}
    return [{"step": step} | rows[step] for step in sorted(rows)]


def _of_one_seed(batch: Batch, session: Session) -> Outcome:
    own = {name: values.item() for name, values in batch.columns().items()}
    session.steps = own["steps"]
    if not own["finished"]:
        overflow = f"f or its gradient overflowed by step {own['steps'] + 1}"
        return Outcome("diverged", details={"cause": batch.causes.get(session.run.seed, overflow)})
    step = None if session.run.config.iterate == "average" else own["iterate_step"]
    metrics = {
        name: own[name]
        for name, metric in session.prepared.declared.items()
        if name in own and (math.isfinite(own[name]) or not metric.optional)
    }
    return Outcome("finished", metrics, {"iterate_step": step})


def _of_a_batch(batch: Batch, session: Session) -> Outcome:
    import pandas as pd

    from bench.results.optional import is_counted
    from bench.results.quantiles import columns_of

    run, columns = session.run, batch.columns()
    finished = columns["finished"]
    metrics = {name: columns[name] for name in session.prepared.declared if name in columns}
    table = pd.DataFrame({"seed": range(run.seed, run.seed + run.seeds)})
    table["status"] = ["finished" if is_finished else "diverged" for is_finished in finished]
    if batch.causes:
        table["cause"] = table["seed"].map(batch.causes)
    session.folder.write_seeds(table := table.assign(steps=columns["steps"], **metrics))
    session.steps = session.planned_steps or 0
    medians = {}
    for metric in map(session.prepared.declared.__getitem__, metrics):
        counted = metrics[metric.name][is_counted(metric, columns_of(table), finished)]
        medians[metric.name] = metric.sign * median(metric.sign * counted)
    return Outcome("finished", medians, {"diverged": int((~finished).sum())})

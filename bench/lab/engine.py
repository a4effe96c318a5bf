"""The engine of problems with known answers: one seed, or a batch of them, as a run."""

import itertools
from collections.abc import Callable
from typing import Any

from bench.lab import problem
from bench.lab.batch import Batch
from bench.lab.experiment import Experiment
from bench.metrics import METRICS
from bench.runs.identity import Run
from bench.runs.ranks import Ranks
from bench.runs.session import Outcome, Session
from bench.stats import quantile

BAND = {"": 0.5, "_q10": 0.9, "_q90": 0.1}  # each suffix of a history key, with its δ


def prepare(run: Run, ranks: Ranks) -> Callable[[Session], Outcome]:
    batch = Batch(experiment_of(run), range(run.seed, run.seed + run.seeds))
    return lambda session: _train(batch, session)


def experiment_of(run: Run) -> Experiment:
    config, sources = run.config, run.configuration.sources
    recipe = ("steps", "schedule", "batch_size", "clip", "iterate", "evaluations", "growth")
    return Experiment(
        problem=problem.create(sources["task"], config["task"], config["steps"]).to(
            run.placement.accelerator
        ),
        optimizer=sources["optimizer"],
        hyper={key: value for key, value in config["optimizer"].items() if key != "name"},
        compiled=bool(run.placement.compile),
        **{key: config[key] for key in recipe},
    )


def _train(batch: Batch, session: Session) -> Outcome:
    steps, state = batch.experiment.steps, session.resume()
    if state:
        batch.load_state_dict(state["batch"])
    clock = _Clock(session, state["spans"] if state else {})
    session.advance(batch.progress, steps)
    session.start_clock()
    if batch.is_compiled:
        with session.timed("compilation"):
            batch.warm_up()
    for evaluated in batch.steps():
        clock.note(evaluated)
        session.advance(batch.progress, steps)
        if session.should_save() or (session.steps == steps and session.run.placement.checkpoint.keep):
            session.save({"batch": batch.state_dict(), "spans": clock.spans})
        if session.signal:
            return Outcome("interrupted")
    session.training_seconds_at = clock.seconds_at()
    with session.timed("diagnostics"):
        session.history = _history(batch)
        columns = batch.columns()
        return _of_one_seed(columns, session) if len(batch.seeds) == 1 else _of_a_batch(columns, session)


class _Clock:
    """Adds up over the chunks the training time between evaluations."""

    def __init__(self, session: Session, spans: dict[int, float]) -> None:
        self._session, self.spans, self._assigned = session, spans, sum(spans.values())

    def note(self, evaluated: int | None) -> None:
        if evaluated:
            before, self._assigned = self._assigned, self._session.timing["training"]
            self.spans[evaluated] = self.spans.get(evaluated, 0.0) + self._assigned - before

    def seconds_at(self) -> list[tuple[int, float]]:
        return list(zip(self.spans, itertools.accumulate(self.spans.values()), strict=True))


def _history(batch: Batch) -> list[dict[str, Any]]:
    band = BAND if len(batch.seeds) > 1 else {"": BAND[""]}
    rows: dict[int, dict[str, Any]] = {step: {"lr": lr} for step, lr in batch.lrs.items()}
    for key, step, values in batch.curves():
        row = rows.setdefault(step, {})
        row |= {key + suffix: quantile(values, delta).value for suffix, delta in band.items()}
    return [{"step": step} | rows[step] for step in sorted(rows)]


def _of_one_seed(columns: dict[str, Any], session: Session) -> Outcome:
    own = {name: values.item() for name, values in columns.items()}
    session.steps = own["steps"]
    if not own["finished"]:
        return Outcome(
            "diverged", details={"cause": f"f or its gradient overflowed by step {own['steps'] + 1}"}
        )
    step = None if session.run.config["iterate"] == "average" else own["iterate_step"]
    metrics = {name: own[name] for name in METRICS if name in own}
    return Outcome("finished", metrics, {"iterate_step": step})


def _of_a_batch(columns: dict[str, Any], session: Session) -> Outcome:
    import pandas as pd

    run, finished = session.run, columns["finished"]
    metrics = {name: columns[name] for name in METRICS if name in columns}
    table = pd.DataFrame({"seed": range(run.seed, run.seed + run.seeds)})
    table["status"] = ["finished" if is_finished else "diverged" for is_finished in finished]
    run.folder.write_seeds(table.assign(steps=columns["steps"], **metrics))
    session.steps = run.config["steps"]
    medians = {name: quantile(values, 0.5).value for name, values in metrics.items()}
    return Outcome("finished", medians, {"diverged": int((~finished).sum())})

"""What earlier versions stored, in today's form. Files are upgraded as they are read, and never rewritten."""

from pathlib import Path
from typing import Any

State = dict[str, Any]

# Format 1 had a fixed set of metrics, and no metrics.json. This file stands in for one.
FORMAT_1_METRICS = Path(__file__).with_name("format_1_metrics.json")


def upgrade_checkpoint(state: State) -> State:
    """Returns a checkpoint of any earlier version as this one writes it."""
    state = _from_format_1(state) if state["format"] == 1 else state
    if "module" in state and (least := _restart_probes(state["module"], state["module"]["taken"])):
        state["scored"] = state["scored"] | {"least": least}  # which `iterate=min_grad` goes on from
    return state


def _restart_probes(state: State, taken: int) -> State:
    """Has the estimate of a run that the first estimator began start anew, and returns its least probe.

    That estimator's probes cannot be pooled with later ones, since they may have missed a spike.
    """
    if "prober" in (measurements := state["measurements"]):
        return {}
    survey = {"first": max(2, taken + 1), "last": taken}
    old: State = next((own for own in measurements["all"] if {"probed", "least", "early"} <= own.keys()), {})
    state["measurements"] = {
        "prober": {"survey": survey, "passes": 0, "failures": 0},
        "all": [{} if own is old and old else own for own in measurements["all"]],
    }
    return old.get("least", {})


def _from_format_1(state: State) -> State:
    """Moves what format 1 kept in callbacks, or in a chunk's own tensors, to the list of measurements."""
    session = state["session"]  # the runs that go on took one gradient a step
    session["gradient_evaluations_at"] = [(step, step) for step, _ in session["training_seconds_at"]]
    if "batch" in state:
        _upgrade_chunk(state["batch"]["recording"])
        return state
    curves = state["curves"]
    kept = [_growth(state["GrowthRate"])] if "GrowthRate" in state else []
    if "GradientNorm" in state:
        kept += _norms(state["GradientNorm"], curves["since"], curves["norms"])
    state["module"] |= {"measurements": {"probed": 0, "all": kept}, "evaluations": state["module"]["batches"]}
    return state | {"losses": curves, "scored": state["OutputIterate"]}


def upgrade_callback_state(state: State, draws: int) -> State:
    """Upgrades what an earlier `GrowthRate` or `GradientNorm` left in one of Lightning's checkpoints."""
    if state:
        state = dict(state) if "measurements" in state else _callback_from_format_1(state, draws)
        _restart_probes(state, state["steps"])
    return state


def _callback_from_format_1(state: State, draws: int) -> State:
    plan, kept = state.get("_plan", {}), [_growth(state)] if "sums" in state else _norms(state, 0, 0.0)
    steps = plan["strata"][-1][1] - 1 if plan.get("strata") else 1
    schedule = {
        "seed": plan.get("seed", 0),
        "steps": steps,
        "strata": len(plan.get("pairs", [])),
        "draws": draws,
    }
    return {"steps": state["steps"], "schedule": schedule, "measurements": {"probed": 0, "all": kept}}


def _growth(old: State) -> State:
    return old["sums"] | {"peaks": old["peaks"], "recorded": old["recorded"]}


def _norms(old: State, last_point: int, total_then: float) -> list[State]:
    total, clipped = old["_totals"].unbind()
    probed = {"probed": old["_probes"], "least": old["_least"], "early": old["_early"]}
    minibatch = {"total": total, "clipped": clipped, "last_point": last_point}
    return [*[probed] * ("seed" in old["_plan"]), minibatch | {"total_then": total.new_tensor(total_then)}]


def _upgrade_chunk(recording: State) -> None:
    chunk, (last_point, total_then) = recording["chunk"], recording["since"]
    x, alive, taken, latest, least, totals, peaks, *rest = chunk["tensors"]
    (true, minibatch, noise, clipped), iterate, sums = totals, rest[:3], rest[3:]
    recorded = {t: values[None] for t, values in recording["curves"].get("growth", {}).items()}
    growth = {
        "recent": sums[:1],
        "earlier": sums[1:],
        "peaks": peaks.amax(1).double()[None],
        "recorded": recorded,
    }
    norms = [
        {"total": true, "noise": noise, "latest": latest, "least": least},
        {"total": minibatch, "clipped": clipped, "last_point": last_point, "total_then": total_then},
    ]
    recording["curves"]["gradient_evaluations"] = {
        t: least.new_full(least.shape, t) for t in recording["curves"].get("val_loss", {})
    }
    chunk["stepper"] |= {"repeats": taken.new_zeros(len(x))} if "optimizers" in chunk["stepper"] else {}
    chunk["tensors"] = [x, alive, taken, *iterate]
    chunk["measurements"] = {"probed": 0, "all": [growth, *norms] if sums else norms}

"""Results folders with invented numbers, in the format that real runs write."""

import math
import zlib
from dataclasses import replace

import numpy as np
import pandas as pd

from bench.config.identity import Run
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.config.run_config import Choice
from bench.results.files import write_json
from bench.results.folder import FORMAT, folder_of
from bench.results.manifest import write_manifest

LAYERS = ("embedding", "lstm.0", "lstm.1", "lstm.2", "decoder")
STEPS = 1200
GROWTH_STEPS = np.unique(np.geomspace(1, STEPS, 38).round().astype(int)).tolist()
EVALUATIONS = (300, 600, 900, 1200)


class Results:
    """`add` makes one configuration's runs. A value is a seed's score, or NaN if it diverged."""

    def __init__(self, path):
        self.path = path

    def configure(self, optimizer, *overrides, name=None, version=None, **changes):
        words = [f"optimizer={optimizer}", f"results={self.path}", *overrides]
        found = resolve(parse_single(words), planning=True).configuration
        config = found.config
        if name:
            changes["optimizer"] = replace(config.optimizer, name=name)
            found = replace(found, command=[f"optimizer={name}", *overrides])
        if version:
            changes["versions"] = replace(config.versions, optimizer=version)
        return replace(found, config=config.model_copy(update=changes))

    def add(
        self, optimizer, values, *overrides, val=None, first_seed=0, curves=False, summary=None, **changes
    ):
        configuration = self.configure(optimizer, *overrides, **changes)
        runs = [Run(configuration, first_seed + index) for index in range(len(values))]
        for run, value, validation in zip(runs, values, val or values, strict=True):
            made = summary_of(run, value, validation, curves)
            folder_of(run).write_summary(made | (summary or {}))
            if curves:
                folder_of(run).write_history(history_of(run, value, validation))
        return runs

    def add_batch(self, optimizer, values, first_seed=0):
        configuration = replace(
            self.configure(optimizer, task=Choice("bowl", {})), objective="test_loss", data=None
        )
        run = Run(configuration, first_seed, len(values))
        median = float(np.nanmedian(values))
        done = {"status": "finished", "steps": STEPS, "metrics": {"test_loss": median}}
        folder_of(run).write_summary(run.heading() | done | {"timing": {"training": 10.0}})
        statuses = np.where(np.isnan(values), "diverged", "finished")
        seeds = {"seed": range(first_seed, first_seed + len(values)), "status": statuses, "steps": STEPS}
        folder_of(run).write_seeds(pd.DataFrame(seeds | {"test_loss": values}))
        levels = {"test_loss": 1, "test_loss_q10": 0.5, "test_loss_q90": 2}
        folder_of(run).write_history(
            [{"step": t} | {key: k * median * STEPS / t for key, k in levels.items()} for t in GROWTH_STEPS]
        )
        return run

    def plan(self, optimizer, seeds, *overrides):
        configuration = self.configure(optimizer, *overrides)
        write_manifest(self.path, [Run(configuration, seed) for seed in range(seeds)])

    def record_tuning(self, trials, winner, fresh_seeds, edge=(), **more):
        record = {
            "format": FORMAT,
            "trials": len(trials),
            "trial_groups": [run.configuration.group for run in trials],
            "trial_seeds": sorted({run.seed for run in trials}),
            "winner": winner.configuration.group,
            "fresh_seeds": list(fresh_seeds),
            "edge": list(edge),
        }
        write_json(self.path / "tuning" / f"{record['winner']}-{len(trials)}.json", record | more)


def _rate(run):
    return 0.05 + 0.2 * zlib.crc32(run.configuration.group.encode()) / 2**32 + 0.002 * (run.seed % 7)


def _scores(run, split, value):
    if run.configuration.objective == "val_accuracy":
        return {f"{split}_accuracy": value, f"{split}_loss": 1 - value}
    return {f"{split}_perplexity": value, f"{split}_loss": math.log(value)}


def summary_of(run, value, validation, curves=True):
    summary = run.heading() | {
        "status": "diverged" if math.isnan(value) else "finished",
        "steps": STEPS // 2 if math.isnan(value) else STEPS,
        "planned_steps": STEPS,
        "metrics": {},
        "estimator": 2,
        "timing": {"training": 1.0 if math.isnan(value) else 40.0, "diagnostics": 2.0, "evaluation": 9.0},
        "training_seconds_at": [[step, step / 30] for step in EVALUATIONS],
        "peak_memory": 800_000_000,
        "environment": {"hardware": "Made-up CPU", "threads": 1, "world_size": 1},
    }
    if math.isnan(value):
        return summary
    s = _rate(run)
    summary["metrics"] = _scores(run, "val", validation) | _scores(run, "test", value)
    if curves:
        norms = {"avg_sq_grad_norm": s, "avg_sq_grad_norm_se": 0.001, "avg_sq_minibatch_grad_norm": 9 * s}
        growth = {"s": s, "s_normalized": s + 0.2, "s_slope": s + 0.22, "s_ceiling": 0.304, "s_mean": s - 0.4}
        summary["metrics"] |= norms | growth | {"train_loss": summary["metrics"]["val_loss"] * 0.95}
        summary["layers"] = {
            layer: {"s": s - 0.05 * depth, "growth": [[t, _growth(s, t) / (1 + depth)] for t in GROWTH_STEPS]}
            for depth, layer in enumerate(LAYERS)
        }
    return summary


def _growth(s, step):
    return 0.2 * step ** (s + 0.22)


def history_of(run, value, validation):
    rng = np.random.default_rng(run.seed)
    s, diverged = _rate(run), math.isnan(value)
    is_accuracy = run.configuration.objective == "val_accuracy"
    final = (0.5 if is_accuracy else 500) if diverged else validation
    loss = _scores(run, "val", final)["val_loss"]
    rows = {step: {"step": step} for step in range(1, STEPS // 2 if diverged else STEPS + 1)}
    for step, row in rows.items():
        if step % 6 == 0:
            row["train_loss"] = 0.95 * loss + 3 * math.exp(-step / 150) + 0.02 * rng.normal()
            row["sq_minibatch_grad_norm"] = 9 * s * (1 + 5 / step)
        if step in GROWTH_STEPS:
            row["growth"] = _growth(s, step)
        if rng.random() < 0.01 + 0.5 / step:
            row["sq_grad_norm"] = s * (0.5 + 20 / step + 0.3 * rng.normal())
        if step in EVALUATIONS:
            row |= _scores(run, "val", final * (STEPS / step) ** (-0.2 if is_accuracy else 0.2))
    return [row for row in rows.values() if len(row) > 1]


def study(path, optimizers, seeds):
    """A bit of everything: two settings an optimizer, a diverged run, missing ones, and a batch of seeds."""
    results, rng = Results(path), np.random.default_rng(0)
    for index, optimizer in enumerate(optimizers):
        values = (260 + 6 * index + rng.gamma(2, 3, seeds)).tolist()
        if index == 1:
            values[2] = math.nan
            results.plan(optimizer, seeds + 2, "optimizer.lr=0.01")
        results.add(optimizer, values, "optimizer.lr=0.01", curves=True)
        results.add(optimizer, [400 + 20 * index], "optimizer.lr=0.001", curves=True)
        if index < 2:
            results.add(optimizer, [math.nan], "optimizer.lr=1", curves=True)
            results.add_batch(optimizer, rng.lognormal(-index - 3, 1, 300))
    return results

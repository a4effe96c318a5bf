"""The curves of a row's runs, and their quantiles over seeds."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.reports.rows import Row
from bench.results.folder import CorruptError, RunFolder
from bench.stats import median, quantile
from bench.stats.quantiles import nan_as_worst

Array = NDArray[np.float64]
MOST_POINTS = 200


@dataclass(frozen=True)
class Band:
    """The median over seeds at each step, and the 10% and 90% quantiles."""

    steps: Array
    median: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class History:
    """One run. For a batch of seeds, its curves are medians over them."""

    curves: dict[str, Array]  # each has a row of steps and a row of values
    layers: dict[str, dict[str, Any]]
    seconds_at: dict[int, float]
    seeds: int
    diverged: bool
    gradients_at: dict[int, float] = field(default_factory=dict)  # evaluations of the gradient, by step
    diagnostics: tuple[str, ...] = ()  # the curves that are the user's own
    noise_tail: Array = field(default_factory=lambda: np.empty((2, 0)))  # norms, and shares at or above

    def curve(self, name: str) -> Array:
        return self.curves.get(name, np.empty((2, 0)))

    def weighted_curve(self, name: str) -> Array:
        """Adds a row of weights. Probes seek out spikes, so each counts as one over its chance."""
        curve, chances = self.curve(name), self.curve("probe_chance")
        is_probed = np.array_equal(curve[0], chances[0]) and name == "sq_grad_norm"
        return np.vstack([curve, 1 / chances[1] if is_probed else np.ones(curve.shape[1])])


@dataclass(frozen=True)
class Histories:
    runs: list[History]

    @cached_property
    def seeds(self) -> int:
        return sum(run.seeds for run in self.runs)

    @property
    def batch(self) -> History | None:
        return self.runs[0] if self.runs and self.runs[0].seeds > 1 else None

    @property
    def layer_names(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.layers))

    def band(self, name: str, sign: int = 1) -> Band | None:
        if not self.batch:
            return self._over_seeds([run.curve(name) for run in self.runs], sign)
        steps, middle = self.batch.curve(name)
        low, high = (self.batch.curve(f"{name}_{level}")[1] for level in ("q10", "q90"))
        has_band = len(low) == len(high) == len(steps)
        return Band(steps, middle, *((low, high) if has_band else (middle, middle))) if len(steps) else None

    def known_band(self, name: str) -> Band | None:
        """Returns the band of the seeds that have a finite value at each step, where none is the worst."""
        if self.batch:
            band = self.band(name)
            return band if band and np.isfinite(band.median).any() else None
        points = np.hstack([np.empty((2, 0)), *(run.curve(name) for run in self.runs)])
        points = points[:, np.isfinite(points[1])]
        if not points.size:
            return None
        points = points[:, points[0].argsort()]
        steps, starts = np.unique(points[0], return_index=True)
        levels = [
            (median(own), quantile(own, 0.9).value, quantile(own, 0.1).value)
            for own in np.split(points[1], starts[1:])
        ]
        return Band(steps, *np.array(levels).T)

    def layer_band(self, layer: str) -> Band | None:
        pairs = (run.layers.get(layer, {}).get("growth", []) for run in self.runs)
        return self._over_seeds([np.array(own, dtype=float).reshape(-1, 2).T for own in pairs], 1)

    def layer_s(self, layer: str) -> float:
        values = [np.nan if run.diverged else run.layers.get(layer, {}).get("s") for run in self.runs]
        return median(np.array(values, dtype=float))

    def _over_seeds(self, curves: list[Array], sign: int) -> Band | None:
        """A diverged seed has the worst value from where its curve ends."""
        steps = np.unique(np.concatenate([np.empty(0), *(curve[0] for curve in curves)]))
        for run, curve in zip(self.runs, curves, strict=True):
            steps = steps[np.isin(steps, curve[0]) | (run.diverged & (steps > curve[0].max(initial=-1)))]
        if not len(steps):
            return None
        steps = steps[np.unique(np.linspace(0, len(steps) - 1, MOST_POINTS).round().astype(int))]
        values = np.full((len(curves), len(steps)), np.inf)
        for own, curve in zip(values, curves, strict=True):
            _, wanted, measured = np.intersect1d(steps, curve[0], return_indices=True)
            own[wanted] = nan_as_worst(sign * curve[1][measured])
        # Every step has the same number of seeds, so the ranks of its quantiles are found once.
        ranks = [int(quantile(range(len(curves)), delta).value) for delta in (0.9, 0.1)]
        return Band(steps, sign * np.median(values, axis=0), *(sign * np.sort(values, axis=0)[ranks]))

    def binned_mean(self, name: str, bins: int = 12) -> Array:
        """Means over finished seeds in log-spaced spans of steps: one probe alone is noisy, even negative."""
        curves = [run.weighted_curve(name) for run in self.runs if not run.diverged]
        points = np.concatenate([np.empty((3, 0)), *curves], axis=1)
        points = points[:, points[0] > 0]
        steps, weights = points[0], points[2]
        if not len(steps):
            return np.empty((2, 0))
        span = np.digitize(steps, np.geomspace(steps.min(), steps.max(), bins + 1)[1:-1].round(6))
        spans = (span == index for index in np.unique(span))
        return np.array([np.average(points[:2, own], axis=1, weights=weights[own]) for own in spans]).T


def read_histories(results: Path, row: Row, most: int, corrupt: list[Path], metric: str = "") -> Histories:
    """Those of the row's first `most` seeds, or of its largest batch. Adds what is damaged to `corrupt`.

    Given a `metric`, they are those of the runs that measured it.
    """
    done = row.seeds.done.asked_for(metric)
    sizes, ids = done.of_run_with(metric, "batch_seeds"), done.of_run_with(metric, "id")
    runs = []
    for run_id in [ids[sizes.argmax()]] if (sizes > 1).any() else ids[:most]:
        folder = RunFolder.of(results, run_id)
        try:
            history = _read(folder)
        except (CorruptError, OSError, KeyError, TypeError, ValueError, AttributeError):
            corrupt.append(folder.path / "history.jsonl")
            continue
        if history.curves or history.diverged:
            runs.append(history)
    return Histories(runs)


def _read(folder: RunFolder) -> History:
    summary = folder.read_summary() or {}
    points: dict[str, list[tuple[int, float | None]]] = {}
    for measured in folder.read_history():
        for name in measured.keys() - {"step"}:
            points.setdefault(name, []).append((measured["step"], measured[name]))
    return History(
        curves={name: np.array(pairs, dtype=float).T for name, pairs in points.items()},
        layers=summary.get("layers") or {},
        seconds_at=dict(summary.get("training_seconds_at") or []),
        seeds=summary["seeds"],
        diverged=summary["status"] == "diverged",
        gradients_at=dict(summary.get("gradient_evaluations_at") or []),
        diagnostics=tuple(map(str, summary.get("diagnostics") or ())),
        noise_tail=np.array(summary.get("noise_tail") or [], dtype=float).reshape(-1, 2).T,
    )

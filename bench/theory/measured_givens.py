"""The constants of a configuration's stored runs: each is the largest that any seed measured."""

from pathlib import Path
from typing import Any

import numpy as np

from bench.config.run_config import Choice
from bench.reports.groups import Group
from bench.results.assumptions import Assumption, measured_constants
from bench.results.folder import RunFolder
from bench.schedules import constant_factor
from bench.theory.givens import Givens
from bench.theory.paths import least_growth_rate


def measured_givens(results: Path, group: Group, assumptions: list[Assumption]) -> Givens:
    settings, seeds = group.settings, group.seeds.finished
    known = measured_constants(seeds.__getitem__, settings)
    hyper = below("optimizer", settings)
    if settings.get("clip"):
        known["clip"] = settings["clip"]
    if len(seeds):
        steps = known["steps"] = int(seeds["steps"].max())
        summaries = (RunFolder.of(results, run).read_summary() or {} for run in seeds["id"])
        if dim := next((summary["dimension"] for summary in summaries if "dimension" in summary), None):
            known["dim"] = dim
        factor = constant_factor(schedule_of(settings), steps, dim or 1)
        if factor and "lr" in hyper and (dim or factor == 1):  # only Remark 4.4's factor depends on d
            known["alpha"] = hyper["lr"] * factor
        if known.get("g_inf") and steps > 1 and not np.isnan(seeds["s"]).all():
            known["s"] = min(0.5, least_growth_rate(seeds["s"], known["g_inf"], steps))
    met = {name: each.status != "contradicted" for each in assumptions for name in each.speaks_to}
    return Givens(hyper, known, met | {"Li H4": met["Li H4′"]})


def schedule_of(settings: dict[str, Any]) -> Choice:
    return Choice(settings["schedule"], below("schedule", settings))


def below(kind: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the settings of the optimizer or of the schedule."""
    return {key.partition(".")[2]: value for key, value in settings.items() if key.startswith(f"{kind}.")}

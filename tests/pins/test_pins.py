"""Regression pins: the expected values are our own output, stored from release 0.2.0 (commit e289dbf)
or, for what came later, when it was added.

If a curve no longer matches, the mathematics has changed, and old results must not be reused for it. Raise
`version` in the task's or optimizer's YAML file, delete the stale entries, and store new ones with
`STORE_MISSING_PINS=1 pytest tests/pins`. The tolerance allows for another processor's rounding.
"""

import json
import os

import pytest

from bench.config.builtin_names import names
from bench.config.hardware import Hardware
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from tests.pins.cases import CURVES, DECAYING, HERE, IDS, PLACE, WAVES
from tests.running import only_folder, run

PROBED = ("sq_grad_norm", "avg_sq_grad_norm", "min_sq_grad_norm", "noise_variance", "probe")


def pinned(file, name, found):
    path = HERE / file
    pins = json.loads(path.read_text())
    if name not in pins and os.environ.get("STORE_MISSING_PINS"):
        pins[name] = found
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in pins.items()]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return pins[name]


DECAYS_OF_0_2 = {  # the defaults that the changelog says to give
    **{task: {"lion": 0.2, "adafactor": 0.002} for task in ("ptb", "cifar10", "cifar100")},
    "ptb_small": {"lion": 0.5},
}


def id_of(settings):
    return resolve(parse_single(settings.split()), Hardware(0, False, False), planning=True).id


@pytest.mark.parametrize("task", sorted({*names("task")} - {"gpt"}))  # which has no default data
def test_regression_pin_of_each_optimizers_id(task):
    own = {name: f"optimizer.weight_decay={decay}" for name, decay in DECAYS_OF_0_2.get(task, {}).items()}
    found = {name: id_of(f"task={task} optimizer={name} {own.get(name, '')}") for name in names("optimizer")}
    expected = pinned("ids.json", task, found)
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("settings", IDS)
def test_regression_pin_of_an_id(settings):
    assert id_of(settings) == pinned("ids.json", settings, id_of(settings))


def test_regression_pin_of_the_plug_ins_id():
    found = id_of(f"{WAVES} {DECAYING}")
    assert found == pinned("ids.json", "plug-ins", found)


def numbers(summary, history):
    """Each number of a run under a name of its own, so that a failure shows which ones moved."""
    found = {f"{key} at {row['step']}": row[key] for row in history for key in row if key != "step"}
    found |= {f"s of {name}": layer["s"] for name, layer in summary.get("layers", {}).items()}
    found |= summary["metrics"] | {key: summary[key] for key in ("steps", "iterate_step")}
    return {name: value for name, value in found.items() if value is not None}


def assert_pinned(case, found):
    """What probes estimate is held to exact values in tests/measures, and has no pin."""
    is_probed = "probe_passes" in found
    found = {name: found[name] for name in found if not (is_probed and name.startswith(PROBED))}
    newer_than_the_pins = ("_low", "_high", "min_sq_grad_norm_se", "g_inf_unclipped")
    found = {name: found[name] for name in found if not name.endswith(newer_than_the_pins)}
    assert found == pytest.approx(pinned("curves.json", case, found), rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("case", CURVES)
def test_regression_pin_of_a_runs_curves_and_measurements(case, tmp_path, request, quick_plugins):
    fixture, settings = CURVES[case]
    summary = run(tmp_path, *(request.getfixturevalue(fixture) if fixture else ()), *settings.split(), *PLACE)
    assert_pinned(case, numbers(summary, only_folder(tmp_path).read_history()))

"""An optimizer that a script registers in its own process."""

import importlib
import math
import os
import subprocess
import sys
from argparse import Namespace
from functools import partial

import numpy as np
import pytest
import torch

import bench
from bench.config.identity import digest
from bench.config.resolve import resolve
from bench.plugins.captured import captured
from optimizers import registry
from tests.lab.test_batch import HALVING
from tests.running import ROOT

SCRIPT = """
import optimizers, torch
from .constants import SIZE

@optimizers.register("mine")
def mine(params):
    return torch.optim.SGD(params, lr=SIZE)
"""

MAIN = """
import gc, sys
import bench, optimizers, torch

@optimizers.register("mine")
class Mine(torch.optim.SGD):
    built = 0

    def __init__(self, params):
        Mine.built += 1
        super().__init__(params, lr=SIZE)

gc.freeze()
for SIZE in (0.5, 1.0):
    settings = "task=quadratic task.dim=1 task.distance=8 task.noise=0 steps=4 optimizer=mine"
    print(bench.run(*settings.split(), "wandb.mode=disabled")["metrics"]["test_loss"])
print(Mine.built, gc.get_freeze_count() > 0, "lightning" in sys.modules)
"""
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


@pytest.fixture
def constants(tmp_path, monkeypatch):
    package = tmp_path / "my_project"
    package.mkdir()
    (package / "script.py").write_text(SCRIPT)
    (package / "constants.py").write_text("SIZE = 0.1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "registered", dict(registry.registered))
    importlib.import_module("my_project.script")
    yield package / "constants.py"
    for name in [name for name in sys.modules if name.startswith("my_project")]:
        del sys.modules[name]


def test_editing_what_it_imports_makes_another_run(constants):
    before = resolve({"optimizer": "mine"}).id
    constants.write_text("SIZE = 0.2")
    assert resolve({"optimizer": "mine"}).id != before


def test_it_runs_from_the_code_that_is_on_disk_now(constants, tmp_path):
    """Four steps on x²/2 from x = 8 end at 8(1 − lr)⁴."""
    arguments = (*HALVING[:3], "task=quadratic", "steps=4", "optimizer=mine", "wandb.mode=disabled")
    constants.write_text("SIZE = 0.5")
    assert bench.run(*arguments, f"results={tmp_path}")["metrics"]["test_loss"] == 0.5**2 / 2


def test_a_scripts_own_class_runs_with_the_scripts_present_variables(tmp_path):
    (tmp_path / "script.py").write_text(MAIN)
    lines = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=ENVIRONMENT, text=True)
    assert lines.split() == ["0.125", "0.0", "0", "True", "False"]


def test_what_the_caller_assigns_in_its_module_is_run(constants, tmp_path):
    arguments = (*HALVING[:3], "task=quadratic", "steps=4", "optimizer=mine", "wandb.mode=disabled")
    before = resolve({"optimizer": "mine"}).id
    sys.modules["my_project.script"].SIZE = 0.5
    assert resolve({"optimizer": "mine"}).id != before
    assert bench.run(*arguments, f"results={tmp_path}")["metrics"]["test_loss"] == 0.5**2 / 2


def test_whatever_a_scripts_optimizer_reads_is_told_apart():
    def values():
        return [
            *(torch.sign, torch.tanh, lambda g: g + 1, lambda g: g - 1, torch.float32, torch.float64),
            *(torch.ones(2000), torch.arange(2000).eq(999) + 1.0, np.ones(2), np.float32(1), np.float32(2)),
            *({1}, {2}, partial(max, 1), partial(max, 2), Namespace(a=1), Namespace(a=2), None, math, np),
            *(torch.nn.Softplus(1), torch.nn.Softplus(2)),
        ]

    def described(value):
        return digest(captured(lambda: value, {}))

    first, second = ([described(value) for value in values()] for _ in range(2))
    assert first == second
    assert len(set(first)) == len(first)


def test_any_attribute_that_register_sets_reaches_the_run(constants, tmp_path):
    (constants.parent / "plain.py").write_text(SCRIPT.replace('@optimizers.register("mine")', ""))
    registry.register("other", needs_graph=True)(importlib.import_module("my_project.plain").mine)
    arguments = (*HALVING[:3], "task=quadratic", "steps=4", "optimizer=other", "wandb.mode=disabled")
    assert bench.run(*arguments, f"results={tmp_path}")["plan"]["double_backward"]

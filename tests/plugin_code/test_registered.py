"""An optimizer that a script registers in its own process."""

import importlib
import sys

import pytest

import bench
from bench.config.resolve import resolve
from bench.errors import InputError
from optimizers import registry

SCRIPT = """
import optimizers, torch
from .constants import SIZE

@optimizers.register("mine")
def mine(params):
    return torch.optim.SGD(params, lr=SIZE)
"""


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


def test_other_processes_cannot_know_it(constants, tmp_path):
    with pytest.raises(InputError, match="this process alone"):
        bench.run("optimizer=mine", "devices=2", "accelerator=cpu", f"results={tmp_path}")

"""Which files of configs/defaults/ a plan parses."""

from bench.config import catalog
from bench.config.hardware import Hardware
from bench.config.resolve import resolve


def test_a_plan_parses_only_the_defaults_of_its_task_and_family(monkeypatch):
    asked, read = set(), catalog._read_yaml
    monkeypatch.setattr(catalog, "_read_yaml", lambda *file: asked.add(file) or read(*file))
    catalog._read_builtin.cache_clear()
    resolve({"task": "gpt_small", "optimizer": "muon"}, Hardware(0, False, False), planning=True)
    assert {name for folder, name in asked if folder == "defaults"} == {"gpt_small", "transformer"}

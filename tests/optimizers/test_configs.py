"""The planner reads configs/optimizer/ and the source without torch. These tests hold that to what runs."""

import json
from pathlib import Path

import pytest
import yaml

import optimizers
from bench.config.builtin_names import names
from bench.config.catalog import find_task
from optimizers.validation import checked_value
from tests.optimizers.driving import BUILT_IN, CONFIGS, DECOUPLED, ROOT


def test_each_registered_optimizer_has_a_file():
    files = {name: Path(optimizers.describe(name)["file"]) for name in optimizers.names()}
    assert set(CONFIGS) == {name for name, file in files.items() if file.is_relative_to(ROOT / "optimizers")}
    assert len(CONFIGS) >= 24


@pytest.mark.parametrize("name", CONFIGS)
def test_settings_and_limits_are_the_sources(name):
    config, source = CONFIGS[name], optimizers.describe(name)
    assert set(config) - {
        "kind",
        "name",
        "source",
        "requires",
        "decay",
        "search",
        "needs_graph",
        "optional",
    } == {
        "summary",
        "citation",
        "version",
        "settings",
        "limits",
        "roles",
        "defaults",
    }
    # As text, 1 and 1.0 differ.
    assert json.dumps(config["settings"], sort_keys=True) == json.dumps(source["settings"], sort_keys=True)
    assert (config["limits"], config["roles"]) == (source["limits"], source["roles"])
    assert config["settings"]["weight_decay"] == 0
    assert config.get("needs_graph", False) == source["needs_graph"]


@pytest.mark.parametrize("name", CONFIGS)
def test_task_defaults_and_search_spaces_are_within_the_limits(name):
    config = CONFIGS[name]
    for layer in [{"search": config.get("search", {})}, *config["defaults"].values()]:
        values = [(key, value) for key, value in layer.items() if key != "search"]
        for key, space in layer.get("search", {}).items():
            ((kind, points),) = space.items()
            assert kind in ("log", "linear", "log_complement", "choice")
            assert kind == "choice" or points[0] < points[1]
            values += [(key, point) for point in points]
        for key, value in values:
            assert type(value) is type(config["settings"][key]), key
            assert checked_value(value, config["settings"][key], config["limits"].get(key)) == value, key


@pytest.mark.parametrize("name", BUILT_IN)
def test_the_kind_of_decay_is_what_trial_steps_show(name):
    kind = "decoupled" if name in DECOUPLED else "coupled"
    assert CONFIGS[name].get("decay", ["coupled"]) == optimizers.describe(name)["decay"] == [kind]


@pytest.mark.parametrize("name", CONFIGS)
def test_no_built_in_has_a_decay_or_a_roles_range_of_its_own(name):
    config = CONFIGS[name]
    for layer in [config, *config["defaults"].values()]:
        assert not layer.get("search", {}).keys() & set(config["roles"].values())
    assert not any("weight_decay" in layer for layer in config["defaults"].values())


@pytest.mark.parametrize("scope", names("defaults"))
def test_a_file_of_defaults_names_a_task_or_family_and_optimizers_that_exist(scope):
    assert scope in {*names("task"), *(find_task(name).family for name in names("task"))}
    assert yaml.safe_load((ROOT / "configs/defaults" / f"{scope}.yaml").read_text()).keys() <= CONFIGS.keys()

import importlib
import re

import pytest

from bench.cli import COMMANDS
from bench.config.builtin_names import names
from bench.config.catalog import declaration
from bench.config.resolve import KINDS
from bench.config.settings import Placement, Recipe, Settings, dotted_keys
from slurm.cluster import Cluster
from tests.docs.pages import ROOT

PAGE = (ROOT / "docs/settings.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])


def of_commands(*commands):
    modules = [importlib.import_module(f"bench.cli.{command}") for command in commands]
    return {key for module in modules for key in dotted_keys(getattr(module, "Options", Settings))}


def of_builtins(kind):
    return {key for name in names(kind) for key in declaration(kind, name)["settings"]}


SETTINGS = {
    "A run": {*KINDS, *dotted_keys(Recipe), *dotted_keys(Placement)},
    "Tasks": of_builtins("task"),
    "Optimizers": of_builtins("optimizer"),
    "Schedules": of_builtins("schedule") | set(names("schedule")),
    "`sweep` and `tune`": of_commands("sweep", "tune"),
    "A cluster file": set(dotted_keys(Cluster)),
    "`report`": of_commands("report"),
    "The other commands": of_commands(*COMMANDS.keys() - {"sweep", "tune", "report"}),
}


@pytest.mark.parametrize("heading", SETTINGS)
def test_the_reference_has_every_setting_and_no_other(heading):
    first_column = " ".join(re.findall(r"^\|([^|]*)", SECTIONS[heading], re.MULTILINE))
    assert set(re.findall("`(.+?)`", first_column)) == SETTINGS[heading]

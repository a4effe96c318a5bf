"""The checks that run in a process of their own: `check`'s resuming, and the quick ones before a sweep."""

import json

import pytest

from bench.cli import main
from optimizers import describe
from optimizers.checks import check
from tests.optimizers import broken, stateful


def resumes(name):
    return next(each for each in check(f"{stateful.__file__}:{name}") if each.name == "resumes")


def test_an_own_state_dict_resumes_in_a_new_process():
    found = resumes("SavesById")
    assert found.passed
    assert "in a new process" in found.detail


def test_a_class_variable_resumes_in_a_new_process():
    (found,) = [each for each in check(f"{broken.__file__}:CountsInItsClass") if each.name == "resumes"]
    assert found.passed
    assert "in a new process" in found.detail


def test_state_that_stays_behind_in_the_old_process_is_found():
    assert "a resumed run differs" in resumes("CountsInC").detail


@pytest.mark.parametrize("command", [["sweep", "seeds=2"], ["tune", "trials=6", "dry_run=true"]])
def test_a_sweep_warns_and_goes_on(tmp_path, capsys, command):
    settings = ["task=quadratic", "steps=4", f"results={tmp_path}", "wandb.mode=disabled", "--json"]
    assert main([*command, f"optimizer=sgdm,{broken.__file__}:CachesStepSize", *settings]) == 0
    out, err = capsys.readouterr()
    (warning,) = [line for line in err.splitlines() if line.startswith("warning:")]
    assert warning.startswith("warning: broken.py:CachesStepSize fails the check 'schedule'")
    assert "error" not in json.loads(out)


def test_an_optimizer_that_ends_the_checks_is_still_planned(tmp_path):
    arguments = ["task=quadratic", f"optimizer={stateful.__file__}:Dies", f"results={tmp_path}"]
    assert main(["sweep", *arguments, "dry_run=true"]) == 0


def test_planning_gives_up_on_a_step_that_never_ends(monkeypatch):
    monkeypatch.setattr("optimizers.discovery.STEP_SECONDS", 0.1)
    assert describe(f"{stateful.__file__}:Hangs")["settings"] == {"lr": 0.1}

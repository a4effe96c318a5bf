"""The placebo: one rule under two names is tuned alike, trains alike, and ties."""

import pytest

from tests.sweeps import tuned
from tests.sweeps.commands import QUADRATIC, document

pytestmark = pytest.mark.usefixtures("quick_plugins")
TASK = (f"task={tuned.__file__}:Decayed", "accelerator=cpu", "wandb.mode=disabled", "probes.strata=0")


def by_optimizer(summaries, read):
    found = {}
    for summary in summaries:
        found.setdefault(summary["optimizer"].rpartition(":")[2], []).append(read(summary))
    return found


def values_by_role(summary):
    settings = summary["config"]["optimizer"]
    betas = settings.get("betas") or [settings.get("beta1", settings.get("momentum")), settings.get("beta2")]
    return [settings["lr"], *betas, settings.get("eps"), settings["weight_decay"]]


def test_a_rule_under_another_name_gets_the_same_trials_and_ties(tmp_path):
    names = f"adamw,torch.optim:AdamW,{tuned.__file__}:TimidAdamW,sgdm,torch.optim:SGD"
    found = document("tune", tmp_path, *TASK, f"optimizer={names}", "trials=9", "seeds=2", "workers=1")
    trials = by_optimizer(found["trials"], values_by_role)
    losses = by_optimizer(found["runs"], lambda summary: summary["metrics"]["test_loss"])
    assert len(trials["adamw"]) == len(trials["sgdm"]) == 9
    assert all(len(set(column)) > 1 for column in zip(*trials["adamw"], strict=True))
    assert trials["adamw"] == trials["AdamW"] == trials["TimidAdamW"]
    assert losses["adamw"] == losses["AdamW"] == losses["TimidAdamW"]
    assert trials["sgdm"] == trials["SGD"]
    assert losses["sgdm"] == pytest.approx(losses["SGD"], rel=1e-5)
    (table,) = document("report", tmp_path, "figures=0")["tables"]
    assert [row["seeds"] for row in table["rows"]] == [2] * 5


@pytest.mark.usefixtures("in_this_process")
def test_the_placebo_on_a_problem_with_known_answers(tmp_path):
    names = "optimizer=adamw,torch.optim:AdamW,sgdm,torch.optim:SGD"
    found = document("tune", tmp_path, *QUADRATIC, names, "trials=12", "seeds=7")
    trials = by_optimizer(found["trials"], values_by_role)
    assert (trials["adamw"], trials["sgdm"]) == (trials["AdamW"], trials["SGD"])
    assert {values[-1] for values in trials["AdamW"]} == {0}
    losses = by_optimizer(found["runs"], lambda summary: summary["metrics"]["test_loss"])
    assert losses["adamw"] + losses["sgdm"] == pytest.approx(losses["AdamW"] + losses["SGD"], rel=1e-5)


@pytest.mark.usefixtures("in_this_process")
def test_a_plugin_trains_cifar_with_the_built_ins_decay(tmp_path, tiny_images):
    same = ["optimizer=sgdm,torch.optim:SGD", "optimizer.lr=0.05", "optimizer.momentum=0.9", "seeds=1"]
    ours, theirs = document("sweep", tmp_path, *tiny_images, *same)["runs"]
    assert ours["weight_decay"] == theirs["weight_decay"] == {"value": 5e-4, "kind": "coupled"}
    assert ours["metrics"]["test_loss"] == pytest.approx(theirs["metrics"]["test_loss"], rel=1e-5)
    plain = document("sweep", tmp_path, *tiny_images, *same, "optimizer.weight_decay=0")["runs"][1]
    assert plain["metrics"]["test_loss"] != theirs["metrics"]["test_loss"]

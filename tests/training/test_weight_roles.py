"""Weights' roles in a run, and their own step sizes and decays, against plain loops."""

from pathlib import Path

import pytest
import torch
from torch import optim

from bench.cli import main
from bench.errors import InputError
from optimizers.role_scales import try_scales
from tests.running import launch, merged, only_folder, run, statuses, stored, weights
from tests.training.roles import HeadFirst
from tests.training.test_resume import one_step_at_a_time

pytestmark = pytest.mark.usefixtures("quick_plugins")
FILE = Path(__file__).with_name("roles.py")
BASE = (f"task={FILE}:HeadFirst", "accelerator=cpu", "wandb.mode=disabled", "probes.strata=0")
SCALED = (
    *BASE,
    *("lr_scale.embedding=3", "lr_scale.head=0.5", "decay_scale.vector=0", "decay_scale.hidden=4"),
    *("optimizer.lr=0.05", "schedule=wsd", "schedule.decay=1"),
)
FACTORS = [1, 0.75, 0.5, 0.25]


def scaled_groups(task):
    return [
        {"params": [task.first.weight], "lr": 0.15, "weight_decay": 0.1},
        {"params": [task.last.weight], "lr": 0.025, "weight_decay": 0.1},
        {"params": [task.middle.weight], "lr": 0.05, "weight_decay": 0.4},
        {"params": [task.first.bias, task.middle.bias, task.last.bias], "lr": 0.05, "weight_decay": 0},
    ]


def plain_loop(build):
    task = HeadFirst()
    parts = build(scaled_groups(task))
    bases = [(group, group["lr"]) for part in parts for group in part.param_groups]
    for factor in FACTORS:
        task.zero_grad()
        task.loss(task.datasets(None)[0][:4]).backward()
        for group, lr in bases:
            group["lr"] = lr * factor
        for part in parts:
            part.step()
    return torch.cat([x.detach().flatten().double() for x in task.parameters()])


class AdaGradNorm(optim.SGD):
    """Equation 2 of Li and Orabona with β = 1, and one norm over all groups."""

    past = 0

    @torch.no_grad()
    def step(self):
        moves = [
            (x, group["lr"], x.grad + group["weight_decay"] * x)
            for group in self.param_groups
            for x in group["params"]
        ]
        for x, lr, g in moves:
            x -= lr * g / (1 + self.past) ** 0.5
        self.past += sum(g.square().sum() for _, _, g in moves)


def muon(scale):
    return lambda groups: [
        optim.Muon(groups[2:3], adjust_lr_fn=scale),
        optim.AdamW(groups[:2] + groups[3:], betas=(0.9, 0.95)),
    ]


LOOPS = {
    "optimizer=sgdm optimizer.momentum=0.5": lambda groups: [optim.SGD(groups, momentum=0.5)],
    "optimizer=adagrad_norm": lambda groups: [AdaGradNorm(groups)],
    "optimizer=torch.optim:AdamW": lambda groups: [optim.AdamW(groups)],
    f"optimizer={FILE}:two_parts": lambda groups: [optim.AdamW(groups[:3]), optim.SGD(groups[3:])],
    "optimizer=muon": muon("match_rms_adamw"),
    "optimizer=muon optimizer.original_scale=true": muon("original"),
}


@pytest.mark.parametrize("optimizer", LOOPS, ids=lambda words: words.rpartition("/")[2])
def test_each_role_has_its_own_step_size_and_decay(tmp_path, optimizer):
    run(tmp_path, *SCALED, *optimizer.split())
    tolerance = 3e-3 if "muon" in optimizer else 1e-5  # it orthogonalizes in bf16
    torch.testing.assert_close(weights(tmp_path), plain_loop(LOOPS[optimizer]), rtol=0, atol=tolerance)
    curve = [row["lr"] for row in only_folder(tmp_path).read_history() if "lr" in row]
    assert curve == pytest.approx([0.05 * factor for factor in FACTORS])


def test_two_ranks_take_the_plain_loops_steps(tmp_path):
    assert statuses(launch(2, tmp_path, *SCALED, "optimizer=adagrad_norm")) == [0, 0]
    expected = plain_loop(LOOPS["optimizer=adagrad_norm"])
    torch.testing.assert_close(weights(tmp_path), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("optimizer", ["adagrad_norm", f"{FILE}:two_parts"], ids=["rule", "two_parts"])
def test_a_scaled_run_resumes(tmp_path, optimizer):
    assert one_step_at_a_time(tmp_path, *SCALED, f"optimizer={optimizer}") > 2
    expected = plain_loop(LOOPS[f"optimizer={optimizer}"])
    torch.testing.assert_close(weights(tmp_path), expected, rtol=0, atol=1e-5)


def test_muon_finds_an_output_layer_that_is_declared_first_and_the_run_says_so(tmp_path, capsys):
    assert main([*BASE, f"results={tmp_path}", "optimizer=muon"]) == 0
    assert only_folder(tmp_path).read_summary()["weight_roles"] == {
        "embedding": ["first.weight"],
        "head": ["last.weight"],
        "hidden": ["middle.weight"],
        "vector": ["last.bias", "first.bias", "middle.bias"],
        "guessed": [],
    }
    line = "embedding: first.weight; head: last.weight; hidden: middle.weight;"
    assert capsys.readouterr().err.count(line) == only_folder(tmp_path).log.read_text().count(line) == 1


def test_a_task_declares_roles_and_their_scales(tmp_path):
    summary = run(tmp_path, *BASE, f"task={FILE}:Declared", "lr_scale.head=3")
    assert summary["weight_roles"]["hidden"] == ["first.weight", "middle.weight"]
    assert summary["config"]["lr_scale"] == {"head": 3, "hidden": 2}


def test_the_pass_is_made_only_when_asked_for_and_leaves_no_trace(tmp_path):
    arguments = (*BASE, f"task={FILE}:Restless", f"optimizer={FILE}:watching")
    for asks in ("true", "false"):
        summary = run(tmp_path / asks, *arguments, f"optimizer.asks={asks}")
        assert ("weight_roles" in summary) == (asks == "true")
    assert stored(tmp_path / "true") == stored(tmp_path / "false")


def test_the_built_in_tasks_roles(tmp_path, tiny_text, tiny_images):
    text, image = (
        run(tmp_path, *task, "steps=1", "probes.strata=0", "lr_scale.hidden=2")["weight_roles"]
        for task in (tiny_text, tiny_images)
    )
    assert (text["embedding"], text["head"]) == (["model.embedding.weight"], [])
    assert (image["embedding"], image["head"]) == (["model.stem.conv.weight"], ["model.head.weight"])
    assert text["guessed"] == image["guessed"] == []


def test_an_optimizer_that_no_toy_can_try_runs_with_a_warning(tmp_path):
    summary = run(tmp_path, *BASE, f"optimizer={FILE}:for_this_task", "lr_scale.head=2")
    assert "nothing shows that it follows lr_scale.head" in summary["warnings"][0]


def test_an_optimizer_that_spares_the_vectors_takes_any_scale_of_their_decay():
    assert try_scales("pytorch_optimizer:LARS", {}, {"decay_scale": {"vector": 0}}, needs_graph=False)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("optimizer=torch.optim:LBFGS lr_scale.head=2", "Leave lr_scale.head at 1"),
        ("optimizer=prodigy lr_scale.head=2", "fails with a group for each role"),
        ("optimizer=FILE:OwnStepSize lr_scale.head=2", "does not follow each group's own lr"),
        ("optimizer=FILE:OwnStepSize decay_scale.head=2", "does not follow each group's own weight_decay"),
        ("optimizer=FILE:OwnStepSize optimizer.stores=false lr_scale.head=2", "has no lr in its groups"),
        ("optimizer=FILE:OwnStepSize optimizer.stores=false decay_scale.head=2", "has no weight_decay in"),
        ("optimizer=FILE:NormOfGroup lr_scale.head=2", "takes other steps"),
        ("optimizer=FILE:for_this_task lr_scale.hidden=2", "trains no weight whose role is hidden"),
        ("task=FILE:Misdeclared", "matches no parameter; did you mean 'last.weight'"),
        ("task=quadratic decay_scale.vector=0", "no roles"),
        ("lr_scale.head=0", "greater than 0"),
        ("decay_scale.head=-1", "greater than or equal to 0"),
        ("lr_scale.heads=2", "Did you mean 'lr_scale.head'"),
    ],
)
def test_what_cannot_work_is_refused_in_one_line_before_training(tmp_path, arguments, cause):
    base = BASE[1:3] if "quadratic" in arguments else BASE
    with pytest.raises(InputError, match=cause) as refusal:
        run(tmp_path, *merged(*base, *arguments.replace("FILE", str(FILE)).split()))
    assert "\n" not in str(refusal.value)
    assert not list(tmp_path.glob("runs/*/summary.json"))

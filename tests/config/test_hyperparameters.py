"""Roles, the kinds of weight decay, and the items of a list."""

import pytest

from bench.config.catalog import find_optimizer
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import InputError
from tests.sweeps import tuned

pytestmark = pytest.mark.usefixtures("quick_plugins")


def configured(*arguments):
    return resolve(parse_single(["accelerator=cpu", *arguments])).configuration


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("adamw", "lr beta1 beta2 eps weight_decay"),
        ("torch.optim:AdamW", "lr betas.0 betas.1 eps weight_decay"),
        ("torch.optim:RMSprop", "lr momentum alpha eps weight_decay"),
        ("rmsprop", "lr - beta eps weight_decay"),
        ("adagrad_norm", "lr - - - weight_decay"),
        ("prodigy", "d_coef beta1 beta2 eps weight_decay"),
        ("examples/my_optimizer.py:Signum", "lr beta - - -"),
        (f"{tuned.__file__}:Misleading", "gain - - - shrink"),
    ],
)
def test_each_role_is_found_however_it_is_spelled(name, settings):
    roles = find_optimizer(name).roles
    order = ("step_size", "momentum", "second_moment", "epsilon", "weight_decay")
    assert " ".join(roles.get(role, "-") for role in order) == settings


def test_a_role_that_does_not_exist_is_refused():
    with pytest.raises(InputError, match="roles calls lr 'speed'; use None or one of step_size"):
        find_optimizer(f"{tuned.__file__}:UnknownRole")


@pytest.mark.parametrize(
    ("optimizer", "value", "kind"),
    [
        ("sgd", 5e-4, "coupled"),
        ("torch.optim:SGD", 5e-4, "coupled"),
        ("torch.optim:Adam", 5e-4, "coupled"),
        ("torch.optim:Adam optimizer.decoupled_weight_decay=true", 0.02, "decoupled"),
        ("adamw", 0.02, "decoupled"),
        ("torch.optim:AdamW", 0.02, "decoupled"),
        ("torch.optim:AdamW optimizer.weight_decay=0.3", 0.3, "decoupled"),
        ("lion", 0.02, "decoupled"),
        ("pytorch_optimizer:Lion", 0.02, "decoupled"),
        ("pytorch_optimizer:Lion optimizer.weight_decouple=false", 5e-4, "coupled"),
        ("pytorch_optimizer:SGDW", 5e-4, "coupled"),  # without momentum, it is plain SGD
        ("pytorch_optimizer:SGDW optimizer.momentum=0.9", 0.02, "decoupled"),
        ("pytorch_optimizer:SGDW optimizer.momentum=0.9 optimizer.weight_decouple=false", 5e-4, "coupled"),
        ("pytorch_optimizer:LARS", 5e-4, "coupled"),
        ("torch.optim:RAdam optimizer.decoupled_weight_decay=true", 0.02, "decoupled"),
        (f"{tuned.__file__}:TinyAdamW", 0.02, "decoupled"),
        (f"{tuned.__file__}:two_kinds", 5e-4, "mixed"),
        ("prodigyopt:Prodigy", 0.02, "decoupled"),
        (f"{tuned.__file__}:Misleading", 5e-4, "coupled"),
        ("torch.optim:Rprop", 0, None),
    ],
)
def test_a_rule_gets_the_tasks_decay_of_its_kind(optimizer, value, kind):
    found = configured("task=cifar10", *f"optimizer={optimizer}".split())
    assert found.weight_decay == {"value": value, "kind": kind}


@pytest.mark.parametrize(("task", "decay"), [("ptb_small", 0), (f"{tuned.__file__}:Decayed", 0.1)])
def test_the_tasks_decay_replaces_a_plugins_default(task, decay):
    assert configured(f"task={task}", "optimizer=torch.optim:AdamW").config.optimizer.passed() == {
        "weight_decay": decay
    }


def test_one_item_of_a_list_is_the_run_with_the_whole_list():
    item = configured(
        "optimizer=torch.optim:Adam", "optimizer.betas.1=0.95", "schedule=step", "schedule.milestones.0=0.1"
    )
    whole = configured(
        "optimizer=torch.optim:Adam",
        "optimizer.betas=[0.9,0.95]",
        "schedule=step",
        "schedule.milestones=[0.1,0.75]",
    )
    assert item.group == whole.group
    assert item.config.optimizer.passed() == {"betas": [0.9, 0.95]}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("optimizer.betas.2=0.5", r"Did you mean 'optimizer\.betas"),
        ("optimizer.lr.0=0.5", r"Did you mean 'optimizer\.lr'"),
        ("optimizer.betas.0=fast", "should be a number"),
    ],
)
def test_a_wrong_item_is_refused(setting, cause):
    with pytest.raises(InputError, match=cause):
        configured("optimizer=torch.optim:Adam", setting)

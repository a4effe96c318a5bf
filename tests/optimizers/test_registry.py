import json

import pytest
import torch

import optimizers
from optimizers import OptimizerError
from tests.optimizers.driving import ROOT, feed, normal

EXAMPLE = ROOT / "examples" / "my_optimizer.py"
HERE = __name__


class Forwarding(torch.optim.Adam):
    def __init__(self, params, gain, lr=0.5, transform=abs, **kwargs):
        super().__init__(params, lr=lr * gain, **kwargs)


class Open(torch.optim.Optimizer):
    def __init__(self, params, **kwargs):
        super().__init__(params, {"lr": kwargs.get("lr", 0.1)})


class Raising(torch.optim.SGD):
    def __init__(self, params):
        raise ValueError("the user's own")


class Stepless(optimizers.Rule):
    pass


def not_a_factory(params):
    return params


@pytest.mark.parametrize(
    "name, hyper, message",
    [
        ("amsgard", {}, "unknown optimizer 'amsgard'; did you mean 'amsgrad'"),
        ("AdamW", {}, "did you mean 'adamw'"),
        ("amsgrad", {"beta_1": 0.9}, "no hyperparameter 'beta_1'; did you mean 'beta1'"),
        ("adagrad", {"momentum": 0.9}, "choose from: eps, lr, weight_decay"),
        ("sgdm", {"lr": -1}, r"lr must be a number in \(0, inf\), not -1"),
        ("sgdm", {"lr": float("nan")}, "lr must be"),
        ("sgdm", {"lr": float("inf")}, "lr must be"),
        ("sgdm", {"lr": "fast"}, "lr must be"),
        ("sgdm", {"lr": True}, "lr must be"),
        ("sgdm", {"lr": None}, "lr must be"),
        ("adam", {"beta2": 1}, r"beta2 must be a number in \[0, 1\)"),
        ("adagrad_norm", {"beta": 0}, r"beta must be a number in \(0, inf\)"),
        ("adagrad_delayed", {"beta": 0}, r"beta must be a number in \(0, inf\)"),
        ("adagrad_norm", {"delayed": "no"}, "true or false"),
        ("soap", {"frequency": 2.5}, "whole number"),
        ("torch.optim:Adam", {"lr": -1}, "lr must be"),
        ("torch.optim:Adam", {"eps": "small"}, "eps must be a number"),
        ("torch.optim:Adam", {"betas": [2.0, 0.9]}, "Invalid beta"),
        ("torch.optim:Adam", {"betas": 0.9}, "betas must be a list"),
        ("torch.optim:Adom", {}, "did you mean 'Adam'"),
        ("torch.nn:Linear", {}, "not an optimizer"),
        ("torch:zeros", {}, "not an optimizer"),
        ("mine.py", {}, "write file.py:Name"),
        (f"{HERE}:Forwarding", {}, "no default for gain"),
        (f"{HERE}:Forwarding", {"gain": 1, "betaz": 1}, "did you mean 'betas'"),
        (f"{HERE}:Open", {"lrr": 1}, "did you mean 'lr'"),
        (f"{HERE}:Stepless", {}, "define direction"),
        (f"{HERE}:not_a_factory", {}, "returned list"),
    ],
)
def test_bad_input_gets_one_line(name, hyper, message):
    with pytest.raises(OptimizerError, match=message) as raised:
        optimizers.create(name, [torch.zeros(1)], **hyper)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    "params, message",
    [
        ([], "nothing to optimize"),
        (torch.nn.Linear(1, 1).requires_grad_(False), "nothing to optimize"),
        (torch.zeros(2), r"write \[tensor\]"),
        ([torch.zeros(2, dtype=torch.cfloat)], "complex"),
        ([{"params": [torch.zeros(1)], "momentum": 2}], "momentum must be"),
    ],
)
def test_bad_parameters_get_one_line(params, message):
    with pytest.raises(OptimizerError, match=message):
        optimizers.create("sgdm", params)


def test_a_group_can_start_with_a_step_size_of_zero():
    optimizer = optimizers.create("sgdm", [{"params": [torch.zeros(1)], "lr": 0.0}])
    assert feed(optimizer, torch.ones(1, 1)) == 0


def test_an_error_in_the_users_constructor_is_not_bad_input():
    with pytest.raises(ValueError, match="the user's own") as raised:
        optimizers.create(f"{HERE}:Raising", [torch.zeros(1)])
    assert raised.type is ValueError


def test_a_rules_default_needs_no_second_annotation():
    @optimizers.register("mine")
    class Mine(optimizers.Rule):
        lr = 0.25

        def direction(self, g):
            return g

    assert feed(optimizers.create("mine", [torch.zeros(1)]), torch.ones(1, 1)) == -0.25


@pytest.mark.parametrize("key, message", [("mean", "did you mean 'mean'"), ("t", "taken")])
def test_a_rule_whose_state_does_not_fit_its_step_gets_one_line(key, message):
    @optimizers.register("mine")
    class Mine(optimizers.Rule):
        def init(self, x):
            return {key: torch.zeros_like(x)}

        def direction(self, g, maen):
            return g

    with pytest.raises(OptimizerError, match=message):
        feed(optimizers.create("mine", [torch.zeros(1)]), torch.ones(1, 1))
    with pytest.raises(OptimizerError, match=message):
        optimizers.batched("mine").init(torch.zeros(2, 1))


def test_a_list_becomes_the_tuple_that_it_was():
    optimizer = optimizers.create("torch.optim:Adam", [torch.zeros(1)], betas=[0.5, 0.6])
    assert optimizer.defaults["betas"] == (0.5, 0.6)


def test_a_name_that_only_kwargs_takes_is_accepted():
    assert optimizers.create(f"{HERE}:Open", [torch.zeros(1)], lr=0.3).defaults["lr"] == 0.3


def test_describe_follows_kwargs_into_the_base_class():
    description = json.loads(json.dumps(optimizers.describe(f"{HERE}:Forwarding"), allow_nan=False))
    assert description["settings"]["lr"] == 0.5
    assert description["settings"]["betas"] == [0.9, 0.999]
    assert not {"gain", "transform", "params", "kwargs"} & set(description["settings"])
    assert (description["required"], description["file"]) == (["gain"], __file__)


def test_a_floats_default_is_described_as_a_float():
    settings = optimizers.describe("torch.optim:LBFGS")["settings"]
    assert (type(settings["lr"]), type(settings["max_iter"])) == (float, int)


def test_the_examples_two_forms_agree():
    names = [f"{EXAMPLE}:Signum", f"{EXAMPLE}:SignumRule"]
    assert torch.equal(*(feed(optimizers.create(name, [normal(5)]), normal(20, 5)) for name in names))
    assert all(optimizers.describe(name)["roles"]["momentum"] == "beta" for name in names)


def test_a_registered_name_works_and_cannot_be_taken_again():
    optimizers.register("mine")(Open)
    assert "mine" in optimizers.names()
    assert isinstance(optimizers.create("mine", [torch.zeros(1)]), Open)
    for name in ("mine", "adam"):
        with pytest.raises(OptimizerError, match=f"'{name}' is taken"):
            optimizers.register(name)(Forwarding)


def test_register_refuses_what_is_no_name_or_no_optimizer():
    with pytest.raises(OptimizerError, match="cannot name"):
        optimizers.register(Open)
    with pytest.raises(OptimizerError, match="not an optimizer"):
        optimizers.register("mine")(dict)


def test_an_entry_point_is_listed_without_loading_it(tmp_path, monkeypatch):
    installed = tmp_path / "theirs-1.0.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(
        "[adabench.optimizers]\ntheirs = torch.optim:Adamax\nbroken = absent:Name\nadam = torch.optim:SGD\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert {"theirs", "broken"} <= set(optimizers.names())
    assert isinstance(optimizers.create("theirs", [torch.zeros(1)]), torch.optim.Adamax)
    with pytest.raises(OptimizerError, match="taken by both"):
        optimizers.create("adam", [torch.zeros(1)])


@pytest.mark.parametrize("name", ["sgdm", "adam", "torch.optim:SGD"])
def test_a_step_size_that_float32_cannot_hold_is_refused(name):
    with pytest.raises(optimizers.OptimizerError, match="to fit float32"):
        optimizers.create(name, [torch.zeros(1)], lr=1e39)


class Ranked(torch.optim.Optimizer):
    limits = {"rank": "[0.5, inf)", "blocks": "[0.5, inf)"}  # noqa: RUF012

    def __init__(self, params, rank=None, blocks=1, width=8, norm="l2", betas=(0.9, 0.99)):
        super().__init__(
            params, {"rank": rank, "blocks": blocks, "width": width, "norm": norm, "betas": betas}
        )


@pytest.mark.parametrize(
    "given", [{"rank": 4}, {"rank": 0.75}, {"width": "auto"}, {"norm": abs}, {"betas": ((0.9, 0.8), 0.7)}]
)
def test_a_value_arrives_as_it_was_given(given):
    ((key, value),) = given.items()
    found = optimizers.create(f"{HERE}:Ranked", [torch.zeros(1)], **given).defaults[key]
    assert (found, type(found)) == (value, type(value))


def test_a_whole_number_is_held_to_a_bound_that_is_not_one():
    with pytest.raises(OptimizerError, match="whole number in"):
        optimizers.create(f"{HERE}:Ranked", [torch.zeros(1)], blocks=0)

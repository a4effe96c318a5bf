"""Which fast paths a run takes, and that each gives the result of `fast=false`."""

import pytest
import torch

from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import InputError, WorkError
from bench.launch.execute import execute
from bench.launch.signals import Stop
from tests.running import PLUGINS, ROOT, custom, run, weights

pytestmark = pytest.mark.usefixtures("quick_plugins")
PLAIN = {"kernels": [], "graphs": []} | dict.fromkeys(
    ("regrouped", "compiled", "stacked", "double_backward"), False
)
QUADRATIC = ("task=quadratic", "task.dim=5", "steps=30", "accelerator=cpu", "wandb.mode=disabled")


@pytest.mark.parametrize(
    ("family", "arguments", "fast"),
    [
        ("tiny_text", ["optimizer=adamw"], {"kernels": ["one_pass_softmax"]}),
        ("tiny_images", ["task.width=12", "batch_size=32", "optimizer=nesterov"], {"kernels": ["winograd"]}),
        (None, custom("Regression", "optimizer=amsgrad", "task.norm=false"), {"regrouped": True}),
        (
            "tiny_text",
            ["optimizer=amsgrad", "task.hidden=64", "compile=true"],
            {"kernels": ["one_pass_softmax"], "regrouped": True, "compiled": True},
        ),
    ],
)
def test_a_fast_path_gives_the_plain_steps_result(tmp_path, family, arguments, fast, request, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX2")
    arguments = [
        *(request.getfixturevalue(family) if family else ()),
        *arguments,
        "steps=3",
        "optimizer.lr=1e-4",
    ]
    plain = run(tmp_path / "plain", *arguments, "fast=false", "compile=null")
    quick = run(tmp_path / "fast", *arguments)
    assert (plain["plan"], quick["plan"], quick["id"]) == (PLAIN, PLAIN | fast, plain["id"])
    assert (quick["timing"]["compilation"] > 0) == ("compiled" in fast)
    assert quick["metrics"] == pytest.approx(plain["metrics"], rel=5e-3)
    torch.testing.assert_close(weights(tmp_path / "fast"), weights(tmp_path / "plain"), rtol=1e-3, atol=1e-5)
    if "kernels" in fast:  # another kernel has run only if it rounded differently
        assert not torch.equal(weights(tmp_path / "fast"), weights(tmp_path / "plain"))


@pytest.mark.parametrize("optimizer", ["amsgrad", "adagrad_norm"])
def test_stacked_seeds_give_the_plain_steps_result(tmp_path, optimizer):
    arguments = (*QUADRATIC, f"optimizer={optimizer}", "clip=3")
    plain, stacked = run(tmp_path / "plain", *arguments, "fast=false"), run(tmp_path / "fast", *arguments)
    assert (plain["plan"], stacked["plan"]) == (PLAIN, PLAIN | {"stacked": True})
    assert stacked["metrics"] == pytest.approx(plain["metrics"], rel=1e-5)


def test_a_stopped_batch_goes_on_stacked_or_not_as_it_began(tmp_path):
    planned, stop = resolve(parse_single([*QUADRATIC, f"results={tmp_path}"])), Stop()
    assert execute(planned, stop, lambda *_: stop.request(15))["status"] == "interrupted"
    assert run(tmp_path, *QUADRATIC, "fast=false")["plan"]["stacked"]


@pytest.mark.parametrize(
    ("arguments", "compiled"),
    [
        (["steps=4"], False),
        (["steps=5"], True),
        (["steps=4", "compile=true"], True),
        (["steps=5", "compile=false"], False),
        (["steps=5", "fast=false"], False),
        (["steps=5", f"optimizer={ROOT}/examples/my_optimizer.py:SignumRule"], False),
        (["steps=5", f"optimizer={PLUGINS}:TraceableSign"], True),
        (["steps=5", f"optimizer={PLUGINS}:InheritsSign"], False),
    ],
)
def test_only_a_long_run_of_a_rule_that_promises_to_trace_compiles_unasked(
    tmp_path, arguments, compiled, monkeypatch
):
    monkeypatch.setattr("bench.training.plan.COMPILING_PAYS", {"cpu": 10})  # two weights, five steps
    assert run(tmp_path, *custom("Linear", *arguments))["plan"]["compiled"] is compiled


def test_compiling_the_plain_step_is_refused(tmp_path):
    with pytest.raises(InputError, match="fast=false turns compiling off"):
        run(tmp_path, "fast=false", "compile=true")


def test_the_optimizer_is_built_once(tmp_path):
    run(tmp_path, *custom("Linear", f"optimizer={PLUGINS}:Halves", "optimizer.lr=0"))
    assert weights(tmp_path).tolist() == [0.5, 0.5]


def test_a_run_replaces_no_method_of_the_optimizer(tmp_path, monkeypatch):
    seen, step = [], torch.optim.SGD.step
    monkeypatch.setattr(torch.optim.SGD, "step", lambda self: seen.append("step" in vars(self)) or step(self))
    run(tmp_path, *custom("Linear", "optimizer=nesterov"))
    assert seen == [False] * 4


def test_a_renamed_private_hook_of_lightning_fails_by_name(tmp_path, monkeypatch):
    monkeypatch.delattr("lightning.pytorch.loops._TrainingEpochLoop._broadcast_sigterm_tensor")
    with pytest.raises(WorkError, match=r"Lightning \S+ has no .*_broadcast_sigterm_tensor"):
        run(tmp_path, *custom("Linear"))


def test_the_plan_says_when_the_compiler_failed_after_all(tmp_path, tiny_text, monkeypatch):
    def broken(*_):
        raise OSError("Python.h: No such file or directory")

    monkeypatch.setattr("optimizers.compiled._failed", set())
    monkeypatch.setattr("bench.training.plan.can_compile", lambda _: True)
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=broken):
        summary = run(tmp_path, *tiny_text, "optimizer=amsgrad", "task.hidden=64", "compile=true", "steps=2")
    assert (summary["status"], summary["plan"]["compiled"]) == ("finished", False)

"""Optimizers that differentiate the gradient again. On a quadratic, `Newton` halves x at each step."""

import pytest
import pytorch_optimizer
import torch

from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import InputError
from bench.launch.execute import execute
from bench.launch.signals import Stop
from bench.training.plan import plan_neural_step
from bench.training.step_loop import StepLoop
from tests.optimizers import authors
from tests.optimizers.test_constructors import AUTHORS, PLACE, QUADRATIC, on_bowl
from tests.running import merged, run, stored, weights

pytestmark = pytest.mark.usefixtures("quick_plugins")
METHODS = ["optimizer=pytorch_optimizer:AdaHessian", "optimizer=pytorch_optimizer:SophiaH"]


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("Newton", [], 0.25),
        ("Newton", ["accumulate=2"], 0.25),
        ("Newton", ["precision=bf16"], 0.25),
        ("Newton", ["clip=1", "steps=1"], 1 - 0.5 / 17**0.5),  # the Hessian is not clipped
        ("DeclaredNewton", ["steps=21"], 0.25),
        ("wrapped_newton", [], 0.25),
    ],
)
def test_the_step_gets_the_hessian(tmp_path, name, given, expected):
    assert on_bowl(tmp_path, name, *given)["plan"]["double_backward"]
    assert weights(tmp_path).tolist() == pytest.approx([expected] * 2)


def test_it_does_on_a_problem_with_known_answers(tmp_path):
    summary = on_bowl(tmp_path, "Newton", *QUADRATIC, "task.dim=2", "task.condition=4")
    assert summary["plan"]["double_backward"]
    assert summary["metrics"]["output_sq_grad_norm"] == pytest.approx(0.25**2 / 2 * (1 + 1 / 16))


def test_adahessian_takes_a_plain_loops_steps(tmp_path):
    task = authors.Bowl()  # its Hessian is diagonal, so the estimate does not depend on the signs drawn
    optimizer = pytorch_optimizer.AdaHessian(task.parameters())
    for _ in range(5):
        task.a.grad, task.b.grad = torch.autograd.grad(task.loss(None), [task.a, task.b], create_graph=True)
        optimizer.step()
    on_bowl(tmp_path, "", METHODS[0], "steps=5")
    assert weights(tmp_path).tolist() == [task.a.item(), task.b.item()]


@pytest.mark.parametrize(
    ("family", "given"),
    [
        ("tiny_text", [METHODS[0], "accumulate=2", "task.weight_drop=0.2"]),
        ("tiny_text", [METHODS[1], "precision=bf16"]),
        ("tiny_images", [METHODS[0]]),
        ("tiny_gpt", [METHODS[0]]),
        ("tiny_vit", [METHODS[1], "precision=bf16"]),
        ("tiny_images", [METHODS[1], "precision=bf16"]),
        ("tiny_text", ["optimizer=adahessian", "accumulate=2"]),
        ("tiny_images", ["optimizer=sophia", "precision=bf16"]),
        (None, ["optimizer=adahessian", "task=reddi"]),
        (None, [METHODS[0], f"task={AUTHORS}:Attending"]),
        *(
            (None, [METHODS[1], f"task={name}"])
            for name in ("quadratic", "nonconvex", "sparse", "logistic", "reddi", "li_example")
        ),
    ],
)
def test_every_kind_of_task_has_a_double_backward(tmp_path, family, given, request):
    data = request.getfixturevalue(family) if family else PLACE
    summary = run(tmp_path, *data, *given, "steps=3", "evaluations=1", "optimizer.lr=1e-4")
    assert summary["status"] == "finished", summary.get("cause")
    assert summary["plan"]["double_backward"] and not summary["plan"]["kernels"]
    assert torch.backends.mkldnn.enabled and torch.backends.cudnn.enabled


@pytest.mark.parametrize("optimizer", [METHODS[1], f"optimizer={AUTHORS}:muon_with_adamw"])
def test_a_stopped_run_goes_on_to_the_same_bits(tmp_path, tiny_text, optimizer):
    arguments = merged(*tiny_text, optimizer, "steps=14", "checkpoint.keep=true")
    planned, stop = resolve(parse_single([*arguments, f"results={tmp_path / 'stopped'}"])), Stop()
    assert execute(planned, stop, lambda *_: stop.request(15))["status"] == "interrupted"
    for name in ("stopped", "whole"):
        run(tmp_path / name, *arguments)
    assert stored(tmp_path / "stopped") == stored(tmp_path / "whole")


def test_no_graph_outlives_its_step(tmp_path, monkeypatch):
    graphs, between_steps = [], StepLoop.on_train_batch_end

    def noting(loop, *arguments):
        graphs.extend(x.grad.grad_fn for x in loop.module.parameters())
        between_steps(loop, *arguments)

    monkeypatch.setattr(StepLoop, "on_train_batch_end", noting)
    on_bowl(tmp_path, "", METHODS[1])
    assert graphs == [None] * 4


def test_fp16_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="Use precision=32 or bf16"):
        on_bowl(tmp_path, "Newton", "precision=fp16")
    assert not (tmp_path / "runs").exists()


def test_several_devices_are_refused():
    planned = resolve(parse_single([f"task={AUTHORS}:Bowl", METHODS[0], *PLACE, "devices=2"]))
    task = authors.Bowl()
    with pytest.raises(InputError, match="Use one device"):
        plan_neural_step(planned, task, pytorch_optimizer.AdaHessian(task.parameters()), (), 2)


@pytest.mark.parametrize("given", [(), QUADRATIC])
def test_one_that_was_not_found_out_is_told_what_to_declare(tmp_path, given):
    with pytest.raises(InputError, match="set needs_graph = True"):
        on_bowl(tmp_path, "LateNewton", *given, "steps=21")

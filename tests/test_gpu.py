"""What only a GPU can show. `pytest -m gpu` runs these, with the other tests that have the mark."""

import warnings

import pytest
import torch

from bench.tasks.lstm import LSTM
from bench.training.module import TrainingModule
from tests.running import PLUGINS, custom, run, stored, weights
from tests.tasks.test_models import NO_DROPOUT
from tests.training.test_graphs import MEASURED, RECORDED_UPDATES, UNRECORDED_UPDATES
from tests.training.test_resume import DROPOUT, one_step_at_a_time

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("quick_plugins")]
GPU = "accelerator=cuda"
FAMILIES = pytest.mark.parametrize("family", ["tiny_text", "tiny_images", "tiny_gpt", "tiny_vit"])


@pytest.mark.parametrize("precision", ["32", "bf16", "fp16"])
def test_the_loss_scale_never_shows(tmp_path, precision):
    metrics = run(tmp_path, *custom("Linear", GPU, "clip=1", f"precision={precision}"))["metrics"]
    assert (metrics["avg_sq_minibatch_grad_norm"], metrics["avg_sq_grad_norm"]) == pytest.approx((25, 25))
    assert metrics["g_inf"] == pytest.approx(0.8)


@FAMILIES
@pytest.mark.parametrize("precision", ["32", "bf16", "fp16"])
def test_resuming_is_exact_with_cudnn(tmp_path, family, precision, request):
    arguments = [*request.getfixturevalue(family), GPU, f"precision={precision}", "steps=6"]
    arguments += DROPOUT if family == "tiny_text" else []
    run(tmp_path / "unbroken", *arguments)
    one_step_at_a_time(tmp_path / "broken", *arguments)
    assert stored(tmp_path / "broken") == stored(tmp_path / "unbroken")


@pytest.mark.parametrize("precision", ["32", "bf16"])
def test_attention_over_many_blocks_of_keys_repeats(tmp_path, tiny_gpt, precision):
    arguments = (*tiny_gpt, GPU, f"precision={precision}", "task.context=512", "task.head_width=16")
    for name in ("first", "second"):
        run(tmp_path / name, *arguments)
    assert stored(tmp_path / "first") == stored(tmp_path / "second")


@FAMILIES
def test_the_measurements_are_the_cpus(tmp_path, family, request):
    arguments = (*request.getfixturevalue(family), "optimizer=sgdm", "optimizer.lr=0.001", "steps=5")
    on_cpu, on_gpu = run(tmp_path / "cpu", *arguments), run(tmp_path / "gpu", *arguments, GPU)
    for name in ("test_loss", "s", "noise_variance", "avg_sq_minibatch_grad_norm"):
        assert on_gpu["metrics"][name] == pytest.approx(on_cpu["metrics"][name], rel=0.05)


@FAMILIES
@pytest.mark.parametrize("precision", ["32", "bf16"])
@pytest.mark.parametrize(("optimizer", "graphs"), UNRECORDED_UPDATES)
def test_graphs_of_all_but_the_update_change_no_bit(
    tmp_path, family, precision, optimizer, graphs, request, monkeypatch
):
    arguments = [*request.getfixturevalue(family), GPU, optimizer, f"precision={precision}", "clip=0.3"]
    arguments += DROPOUT if family == "tiny_text" else []
    assert run(tmp_path / "replayed", *arguments)["plan"]["graphs"] == graphs
    monkeypatch.setattr("bench.training.plan.GRAPH_DEVICES", ())  # fast=false would change the kernels too
    run(tmp_path / "launched", *arguments)
    assert stored(tmp_path / "replayed") == stored(tmp_path / "launched")


@FAMILIES
@pytest.mark.parametrize("optimizer", RECORDED_UPDATES)
def test_all_fast_paths_together_give_the_plain_step_to_rounding(tmp_path, family, optimizer, request):
    arguments = [
        *request.getfixturevalue(family),
        GPU,
        optimizer,
        "optimizer.lr=0.0013",
        "clip=0.3",
        "steps=5",
    ]
    assert run(tmp_path / "fast", *arguments)["plan"]["graphs"] == [*MEASURED, "update"]
    run(tmp_path / "plain", *arguments, "fast=false")
    torch.testing.assert_close(weights(tmp_path / "fast"), weights(tmp_path / "plain"), rtol=1e-2, atol=1e-3)


def test_a_graph_never_reads_weights_that_have_moved(tmp_path, tiny_text):
    for name in ("Plain", "Rebinds"):
        run(tmp_path / name, *tiny_text, GPU, f"optimizer={PLUGINS}:{name}")
    assert stored(tmp_path / "Rebinds") == stored(tmp_path / "Plain")


def test_a_seed_does_not_depend_on_the_runs_before_it(tmp_path, tiny_text):
    for name, seed in {"first": 0, "other": 1, "again": 0}.items():
        run(tmp_path / name, *tiny_text, *DROPOUT, GPU, f"seed={seed}")
    assert stored(tmp_path / "first") == stored(tmp_path / "again") != stored(tmp_path / "other")


@pytest.mark.parametrize(("precision", "error"), [(torch.float32, 2e-3), (torch.bfloat16, 3e-2)])
def test_the_widened_lstm_has_the_gradients_of_the_plain_one(precision, error):
    torch.manual_seed(0)
    model, words = LSTM(50, 40, 115, **NO_DROPOUT | {"input_gain": 3}), torch.randint(50, (6, 30))
    model.is_padded = True

    def gradient(device):
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda" and precision != torch.float32):
            carry = model(words.to(device)).carry
            output = model(words.to(device), carry).raw
        found = torch.autograd.grad(output.float().square().sum(), list(model.layers.parameters()))
        return torch.cat([part.flatten().cpu() for part in found])

    model.double()
    exact = gradient("cpu")
    model.float().cuda()
    assert (gradient("cuda") - exact).norm() < error * exact.norm()


def test_bf16_keeps_gradients_that_fp16_would_lose():
    model = LSTM(10, embedding=8, hidden=8, **NO_DROPOUT).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        output = model(torch.randint(10, (4, 5), device="cuda")).raw
    (output.float().sum() * 1e-12).backward()
    assert model.layers[0].weight_ih_l0.grad.any()


def test_the_compiled_step_is_the_eager_one(tmp_path, tiny_text):
    arguments = (*tiny_text, GPU, "task.hidden=256", "optimizer=amsgrad", "steps=5")
    run(tmp_path / "eager", *arguments, "fast=false")
    summary = run(tmp_path / "compiled", *arguments, "compile=true")
    assert summary["plan"]["compiled"] and summary["timing"]["compilation"] > 0
    torch.testing.assert_close(
        weights(tmp_path / "compiled"), weights(tmp_path / "eager"), rtol=1e-3, atol=1e-4
    )


def test_per_step_diagnostics_never_wait_for_the_device(tmp_path, tiny_text, monkeypatch):
    measure = TrainingModule.measure

    def strictly(module, t):
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("default" if t == 2 else "error")  # step 2 checks the graph
        try:
            measure(module, t)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(TrainingModule, "measure", strictly)
    assert run(tmp_path, *tiny_text, GPU)["status"] == "finished"


def test_nccl_agrees_with_one_device(tmp_path, tiny_text):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    arguments = (*tiny_text, GPU, "optimizer=sgdm", "optimizer.lr=1")
    one, two = (run(tmp_path / n, *arguments, f"devices={n}")["metrics"] for n in "12")
    assert two == pytest.approx(one, rel=0.02)

"""The GPT and the vision transformer, by themselves and in runs."""

import math

import pytest
import torch
from lightning import Trainer

from bench.errors import InputError
from bench.kernels.block import LONGEST_SHORT
from bench.probes.backends import twice_differentiable
from bench.tasks.images import TransformerClassifier
from bench.tasks.next_token import CappedCrossEntropy, NextToken
from bench.tasks.transformer import _turned, _turns
from bench.training import engine
from datamodules.images import ImageBatch
from datamodules.windows import WindowBatch
from tests.datamodules.test_windows import filled, shard
from tests.launch.test_ranks import assert_agree
from tests.running import launch, run, statuses, stored, weights

pytestmark = pytest.mark.usefixtures("quick_plugins")
BOTH = pytest.mark.parametrize("family", ["tiny_gpt", "tiny_vit"])
SIZES = {"width": 16, "depth": 2, "head_width": 8}


def randomized(task):
    """Moves the weights off their zeros, at which most gradients vanish."""
    torch.manual_seed(0)
    for x in task.parameters():
        x.data += 0.2 * torch.randn_like(x)
    return task


def gpt(rows=3, time=12):
    tokens = torch.randint(30, (rows, time + 1), generator=torch.Generator().manual_seed(0))
    task = NextToken(vocabulary=30, embedding_std=1.0, **SIZES)
    return randomized(task), WindowBatch(tokens[:, :-1], tokens[:, 1:])


def vit():
    task = randomized(TransformerClassifier(5, patch=8, **SIZES))
    return task, ImageBatch(torch.randn(3, 3, 32, 32), torch.tensor([0, 4, 2]))


@pytest.mark.parametrize("has_kernels", [False, True])
def test_a_token_sees_all_earlier_ones_and_no_later_one(has_kernels):
    task, batch = gpt()
    task.use_kernels("cpu" if has_kernels else "cuda")
    logits = task.model(batch.inputs)
    for place in range(12):
        changed = batch.inputs.clone()
        changed[0, place] = (changed[0, place] + 1) % 30
        moved = (task.model(changed) != logits).any(dim=-1)
        assert moved.tolist() == [[time >= place for time in range(12)], [False] * 12, [False] * 12]


def test_the_tracks_model_has_its_number_of_weights():
    with torch.device("meta"):
        task = NextToken(vocabulary=50304, width=768, depth=12, head_width=128, embedding_std=1.0)
    block = 12 * 768**2 + 9 * 768 + 2 * 768  # matrices, biases, gains
    assert sum(x.numel() for x in task.parameters()) == 12 * block + 2 * 50304 * 768 + 50304 + 2 * 768


def test_half_of_the_pairs_turn_at_speeds_from_1_to_1_in_1024():
    heads = torch.tensor([1.0, 1, 1, 1, 0, 0, 0, 0]).expand(1, 4, 1, 8)
    expected = [math.cos(3), math.cos(3 / 1024), 1, 1, -math.sin(3), -math.sin(3 / 1024), 0, 0]
    assert _turned(heads, _turns(4, 8, heads))[0, 3, 0].tolist() == pytest.approx(expected, abs=1e-6)


def test_logits_are_capped_at_15():
    loss = CappedCrossEntropy()(torch.tensor([[[20.0, 0.0]]]), torch.tensor([[1]]))
    assert loss.item() == pytest.approx(math.log(1 + math.exp(15 * 20 / 25)))


@pytest.mark.parametrize("build", [gpt, vit])
def test_the_kernels_give_torchs_own_loss_and_gradient(build, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    task, batch = build()

    def loss_and_gradient():
        return [loss := task.loss(batch), *torch.autograd.grad(loss, list(task.parameters()))]

    plain = loss_and_gradient()
    assert task.use_kernels("cpu") == ["dense_layers"]
    quick = loss_and_gradient()
    torch.testing.assert_close(quick, plain, rtol=1e-3, atol=1e-5)
    assert not all(map(torch.equal, quick, plain))


@pytest.fixture
def avx512(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")


def gradient_of(task, batch, **options):
    return torch.autograd.grad(task.loss(batch), list(task.parameters()), **options)


def assert_kernels_change_only_rounding(task, compute):
    plain = compute()
    assert task.use_kernels("cpu") == ["dense_layers"]
    torch.testing.assert_close(compute(), plain, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(("rows", "time"), [(1, 1), (1, 5), (2, LONGEST_SHORT), (2, LONGEST_SHORT + 1)])
def test_the_kernels_hold_for_any_shape_of_batch(avx512, rows, time):
    task, batch = gpt(rows, time)
    assert_kernels_change_only_rounding(task, lambda: gradient_of(task, batch))


def test_the_kernels_can_go_backward_twice_and_leave_the_given_gradient_alone(avx512):
    block, x, given = gpt()[0].model.blocks[0], torch.randn(2, 5, 16, requires_grad=True), torch.ones(())
    block.uses_kernel = True
    y, inputs = block(x, _turns(5, 8, x)), [x, *block.parameters()]
    first, second = (torch.autograd.grad(y, inputs, given.expand_as(y), retain_graph=True) for _ in range(2))
    assert all(map(torch.equal, first, second)) and given == 1
    block.uses_kernel = False
    plain = torch.autograd.grad(block(x, _turns(5, 8, x)).sum(), inputs)
    torch.testing.assert_close(first, plain, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("size", [0, 1, 30, 1e6])
def test_the_losss_kernel_holds_for_logits_of_any_size(size):
    torch.manual_seed(0)
    logits, targets = (size * torch.randn(2, 9, 7)).requires_grad_(), torch.randint(7, (2, 9))
    capped = 15 * logits.double() / (logits.double() ** 2 + 15**2).sqrt()
    expected = torch.nn.functional.cross_entropy(capped.flatten(0, 1), targets.flatten())
    layer = CappedCrossEntropy()
    layer.uses_kernel = True
    found = layer(logits, targets)
    assert found.item() == pytest.approx(expected.item(), rel=1e-6)
    torch.testing.assert_close(*(torch.autograd.grad(3 * loss, logits) for loss in (found, expected)))


@pytest.mark.parametrize("build", [gpt, vit])
def test_a_task_whose_kernels_are_on_has_the_plain_hessian(avx512, build):
    task, batch = build()
    vector = [torch.randn_like(x) for x in task.parameters()]

    def product():
        with twice_differentiable(task):
            gradient = gradient_of(task, batch, create_graph=True)
        return torch.autograd.grad(gradient, list(task.parameters()), vector)

    assert_kernels_change_only_rounding(task, product)
    assert type(task.model.blocks[0](torch.ones(1, 2, 16)).grad_fn).__name__ == "ResidualMLPBackward"


CHANGES = {
    "forward hook": lambda block: block.attention.key.register_forward_hook(lambda _, x, y: y.flip(-1)),
    "hook before": lambda block: block.down.register_forward_pre_hook(lambda _, x: 2 * x[0]),
    "backward hook": lambda block: block.up.register_full_backward_hook(lambda _, x, y: (2 * x[0],)),
    "other layer": lambda block: setattr(block, "activation", torch.nn.GELU()),
    "other forward": lambda block: setattr(block.activation, "forward", torch.tanh),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_kernels_skip_no_hook_or_layer_that_comes_after_them(avx512, change):
    (plain, batch), (quick, _) = gpt(), gpt()
    quick.load_state_dict(plain.state_dict())
    quick.use_kernels("cpu")
    quick.loss(batch)
    for task in (plain, quick):
        CHANGES[change](task.model.blocks[1])
    torch.testing.assert_close(gradient_of(quick, batch), gradient_of(plain, batch), rtol=1e-3, atol=1e-5)


def test_a_hook_on_all_modules_sees_every_layer_under_the_kernels(avx512):
    (task, batch), seen = gpt(), set()
    task.use_kernels("cpu")
    with torch.nn.modules.module.register_module_forward_hook(lambda layer, *_: seen.add(layer)):
        task.loss(batch)
    assert seen == set(task.modules()) - {task, task.model.blocks}


@pytest.mark.parametrize(("precision", "kernels"), [("32", ["dense_layers"]), ("bf16", []), ("fp16", [])])
def test_the_plan_lists_the_kernels_only_where_they_run(avx512, tmp_path, tiny_gpt, precision, kernels):
    assert run(tmp_path, *tiny_gpt, f"precision={precision}", "steps=2")["plan"]["kernels"] == kernels


@BOTH
def test_two_ranks_and_accumulation_equal_one_device(tmp_path, family, request):
    arguments = request.getfixturevalue(family)
    metrics = run(tmp_path / "one", *arguments)["metrics"]
    assert {"s", "avg_sq_grad_norm", "noise_variance", "min_sq_grad_norm"} <= metrics.keys()
    assert statuses(launch(2, tmp_path / "two", *arguments)) == [0, 0]
    assert_agree(tmp_path / "one", tmp_path / "two")
    run(tmp_path / "parts", *arguments, "accumulate=2", "fast=false")
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "one"), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("family", "inputs"),
    [("tiny_gpt", {"model.embedding.weight"}), ("tiny_vit", {"model.embedding.weight", "model.positions"})],
)
def test_the_blocks_matrices_are_the_hidden_ones(tmp_path, family, inputs, request):
    roles = run(tmp_path, *request.getfixturevalue(family), "optimizer=muon", "steps=2")["weight_roles"]
    assert (set(roles["embedding"]), roles["head"], roles["guessed"]) == (inputs, ["model.head.weight"], [])
    assert len(roles["hidden"]) == 2 * 6


def test_every_training_pass_insists_on_deterministic_kernels(tmp_path, tiny_gpt, monkeypatch):
    """As on a GPU, where the Trainer asks torch only to warn."""
    strictness, loss = [], NextToken.training_loss

    def watched(task, *arguments):
        strictness.append(not torch.is_deterministic_algorithms_warn_only_enabled())
        return loss(task, *arguments)

    monkeypatch.setattr(NextToken, "training_loss", watched)
    monkeypatch.setattr(engine, "Trainer", lambda **given: Trainer(**given | {"deterministic": "warn"}))
    try:
        probes = run(tmp_path, *tiny_gpt)["metrics"]["probe_passes"]
        assert torch.is_deterministic_algorithms_warn_only_enabled()
    finally:
        torch.use_deterministic_algorithms(False)
    assert sum(strictness) == 8 + probes


def test_a_compiled_model_gives_the_plain_steps_result(tmp_path, tiny_gpt):
    arguments = (*tiny_gpt, "optimizer=nesterov", "task.depth=1", "task.validation_tokens=64")
    run(tmp_path / "plain", *arguments, "fast=false")
    assert run(tmp_path / "fast", *arguments, "compile=true")["plan"]["kernels"] == ["compiled_model"]
    assert stored(tmp_path / "fast")["metrics"] == pytest.approx(
        stored(tmp_path / "plain")["metrics"], rel=1e-3
    )
    assert not torch.equal(weights(tmp_path / "fast"), weights(tmp_path / "plain"))


def test_gpt_learns_a_cycle_from_shards(tmp_path):
    cycle = [300, 7, 41, 500, 2] * 300
    shards = {"web_train_000001.bin": shard(cycle), "web_val_000000.bin": shard(cycle[:200])}
    folder = filled(tmp_path / "web", shards)
    sizes = (
        *(f"task.{name}={size}" for name, size in SIZES.items()),
        "task.context=8",
        "task.vocabulary=512",
    )
    short = ("steps=40", "batch_size=4", "accumulate=2", "evaluations=2", "wandb.mode=disabled")
    summary = run(
        tmp_path, "task=gpt", f"data={folder}", "optimizer=adamw", "optimizer.lr=0.03", *sizes, *short
    )
    assert summary["data"] == "web" and summary["metrics"]["test_loss"] < 0.1


@pytest.mark.parametrize(
    ("family", "argument", "message"),
    [
        (None, "task=gpt", "no default data; set data="),
        ("tiny_gpt", "task.width=12", "task.width=12 cannot be split into heads"),
        ("tiny_gpt", "task.in_order=true steps=1000", r"last for \d+ of the 1,000 steps"),
        ("tiny_vit", "task.patch=5", "task.patch=5 does not divide"),
    ],
)
def test_what_cannot_run_is_refused(tmp_path, family, argument, message, request):
    with pytest.raises(InputError, match=message):
        run(tmp_path, *(request.getfixturevalue(family) if family else ()), *argument.split())

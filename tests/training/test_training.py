"""What one step does, by hand arithmetic on tasks whose gradient is known."""

import math

import pytest
import torch

from bench.config.run_config import Choice
from bench.errors import InputError
from bench.schedules import lr_factor
from tests.running import PLUGINS, custom, only_folder, run, stored, weights

pytestmark = pytest.mark.usefixtures("quick_plugins")
DESCENT = ("optimizer.lr=1", "optimizer.momentum=0")


def curve(results, key):
    return [row[key] for row in only_folder(results).read_history() if key in row]


@pytest.mark.parametrize(
    "optimizer", [DESCENT, ("optimizer=torch.optim:SGD", "optimizer.lr=1", "optimizer.fused=true")]
)
@pytest.mark.parametrize("precision", ["32", "bf16", "fp16"])
def test_the_norm_is_5_and_the_rule_and_s_get_the_clipped_gradient(tmp_path, precision, optimizer):
    metrics = run(tmp_path, *custom("Linear", *optimizer, "clip=1", f"precision={precision}"))["metrics"]
    assert metrics["avg_sq_minibatch_grad_norm"] == metrics["avg_sq_grad_norm"] == 25
    assert (metrics["g_inf"], metrics["clipped_fraction"]) == pytest.approx((0.8, 1))
    assert metrics["g_inf_unclipped"] == 4
    assert weights(tmp_path).tolist() == pytest.approx([-4 * 0.6, -4 * 0.8])


def test_every_accumulated_step_has_a_full_batch_and_the_undivided_loss(tmp_path):
    # The 20 examples are five parts of 4, so an epoch would end on a short group.
    arguments = ("task.slope=[1,0]", "batch_size=8", "accumulate=2", "steps=3")
    run(tmp_path, *custom("Linear", *DESCENT, *arguments))
    assert curve(tmp_path, "sq_minibatch_grad_norm") == [1, 1, 1]
    assert curve(tmp_path, "train_loss") == [4, 3, 2]


def test_accumulation_gives_the_whole_batchs_run(tmp_path, tiny_text):
    masks = ("task.weight_drop=0.5", "task.dropout_embedding=0.2", "optimizer=sgdm")
    whole, parts = (run(tmp_path / n, *tiny_text, *masks, f"accumulate={n}")["metrics"] for n in "13")
    assert parts == pytest.approx(whole, rel=1e-4)


def test_a_skipped_fp16_step_advances_nothing(tmp_path):
    arguments = custom("Linear", *DESCENT, "precision=fp16", "schedule=cosine", "task.overflow_at=2")
    summary = run(tmp_path, *arguments)
    assert (summary["steps"], summary["metrics"]["skipped_steps"]) == (4, 1)
    assert summary["metrics"]["s"] == pytest.approx(math.log(8, 4))
    assert curve(tmp_path, "lr") == pytest.approx([1, 0.854, 0.5, 0.146], abs=1e-3)
    assert weights(tmp_path).tolist() == pytest.approx([-7.5, -10])


def test_weight_decay_comes_once_after_clipping_and_is_not_measured(tmp_path):
    summary = run(tmp_path, *custom("Linear", *DESCENT, "clip=1", "steps=2", "optimizer.weight_decay=0.5"))
    assert weights(tmp_path).tolist() == pytest.approx([-0.9, -1.2])
    assert (summary["metrics"]["avg_sq_grad_norm"], summary["metrics"]["g_inf"]) == pytest.approx((25, 0.8))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ({"name": "constant", "warmup": 2}, [0.5, 1, 1, 1]),
        ({"name": "cosine", "warmup": 2}, [0.5, 1, 1, 0.5]),
        ({"name": "constant", "warmup": 0.75}, [1 / 3, 2 / 3, 1, 1]),
        ({"name": "constant", "warmup": 0.1}, [1, 1, 1, 1]),  # 0.4 steps
        ({"name": "cosine", "warmup": 0.5}, [0.5, 1, 1, 0.5]),
        ({"name": "cosine", "warmup": 0.99}, [0.25, 0.5, 0.75, 1]),
        ({"name": "wsd", "warmup": 0, "decay": 0.7}, [1, 1, 5 / 7, 2.5 / 7]),
        ({"name": "wsd", "warmup": 0.5, "decay": 0.5}, [0.5, 1, 1, 0.5]),
        ({"name": "wsd", "warmup": 3, "decay": 1}, [1 / 3, 2 / 3 * 0.75, 0.5, 0.25]),
        ({"name": "step", "warmup": 0, "milestones": [0.5, 0.75], "gamma": 0.1}, [1, 1, 0.1, 0.01]),
        ({"name": "zhou", "warmup": 0, "s": 0.5}, [1 / 6] * 4),  # √9 · √4
    ],
)
def test_schedules(schedule, expected):
    assert [
        lr_factor(Choice(schedule["name"], schedule), taken, 4, 9) for taken in range(4)
    ] == pytest.approx(expected)


# With lr = ½ on the bowl, x_t = 1 − 2^(1−t) in both coordinates, and f(x_t) = 4^(1−t).
@pytest.mark.parametrize(
    ("iterate", "step", "loss"),
    [("last", 4, 4**-4), ("best", 4, 4**-4), ("average", None, (15 / 32) ** 2), ("min_grad", 3, 4**-3)],
)
def test_iterates(tmp_path, iterate, step, loss):
    summary = run(
        tmp_path, *custom("Bowl", *DESCENT, "optimizer.lr=0.5", "probes.strata=3", f"iterate={iterate}")
    )
    assert (summary["iterate_step"], summary["metrics"]["test_loss"]) == (step, pytest.approx(loss))
    assert summary["metrics"]["avg_sq_grad_norm"] == pytest.approx(2 * (1 / 4 + 1 / 16 + 1 / 64) / 3)
    assert summary["metrics"]["min_sq_grad_norm"] == pytest.approx(2 / 64)


def test_the_random_iterate_is_one_of_x2_to_xT(tmp_path):
    arguments = custom("Bowl", *DESCENT, "optimizer.lr=0.5", "iterate=random", "steps=3", "probes.strata=0")
    found = [run(tmp_path, *arguments, f"seed={seed}") for seed in range(8)]
    assert {(each["iterate_step"], each["metrics"]["test_loss"]) for each in found} == {
        (1, 1 / 4),
        (2, 1 / 16),
    }


def test_the_best_iterate_is_chosen_on_validation_data(tmp_path):
    # lr = 3 overshoots further at every step: f is 4, 16, 64, 256.
    summary = run(tmp_path, *custom("Bowl", *DESCENT, "optimizer.lr=3", "iterate=best", "evaluations=4"))
    assert (summary["iterate_step"], summary["metrics"]["test_loss"]) == (1, 4)


@pytest.mark.parametrize("name", ["Plain", "IgnoresClosure", "OverwritesGradient", "ClearsThenAsks"])
def test_plug_ins_step_alike_whatever_they_do_with_closures_and_gradients(tmp_path, name):
    run(tmp_path / "ours", *custom("Bowl", *DESCENT, "optimizer.lr=0.5"))
    run(tmp_path / "theirs", *custom("Bowl", f"optimizer={PLUGINS}:{name}", "optimizer.lr=0.5"))
    assert stored(tmp_path / "theirs") == stored(tmp_path / "ours")


@pytest.mark.parametrize(
    "name", ["SignsThenSteps", "signs_in_a_list", "AsksSignsThenSteps", "asks_in_a_list"]
)
def test_an_edit_to_the_gradient_survives_the_parents_call_of_the_closure(tmp_path, name):
    """Four steps of ½ along the sign of (3, 4), and from x = 8 on x²/2."""
    summary = run(tmp_path / "neural", *custom("Linear", f"optimizer={PLUGINS}:{name}"))
    assert (weights(tmp_path / "neural").tolist(), summary["gradient_evaluations"]) == ([-2, -2], 4)
    bowl = "task=quadratic", "task.dim=1", "task.distance=8", "task.noise=0", "steps=4"
    assert run(tmp_path, *bowl, f"optimizer={PLUGINS}:{name}")["metrics"]["test_loss"] == 6**2 / 2


@pytest.mark.parametrize("name", ["NeedsItsClosure", "needs_in_a_list"])
def test_a_required_closure_is_evaluated_at_each_later_call_as_in_a_plain_loop(tmp_path, name):
    """Four steps of ½ along (3, 4) itself."""
    summary = run(tmp_path, *custom("Linear", f"optimizer={PLUGINS}:{name}"))
    assert (weights(tmp_path).tolist(), summary["gradient_evaluations"]) == ([-6, -8], 8)


def test_a_closure_sees_a_move_that_keeps_the_norm(tmp_path):
    """The gradient is −1 at 0, which leads to ½, and −1.5 at −½."""
    run(tmp_path, *custom("Bowl", f"optimizer={PLUGINS}:Mirrors", "optimizer.lr=0.5", "steps=2"))
    assert weights(tmp_path).tolist() == [1.25, 1.25]


@pytest.mark.parametrize("more", ["accumulate=1", "accumulate=2", "precision=bf16", "precision=fp16"])
def test_a_closure_is_evaluated_where_the_optimizer_has_moved_to(tmp_path, more):
    arguments = custom("Bowl", f"optimizer={PLUGINS}:LooksAhead", "optimizer.lr=0.25", "steps=1", more)
    metrics = run(tmp_path, *arguments)["metrics"]
    assert weights(tmp_path).tolist() == [0.5, 0.5]  # the gradient is −1 at 0, and −2 at −1
    assert (metrics["g_inf"], metrics["train_loss"]) == (1, 1)


def test_a_schedule_free_method_is_scored_at_its_own_point_and_trains_on_unchanged(tmp_path):
    arguments = ("optimizer.lr=0.1", "evaluations=4")
    summary = run(tmp_path / "shifted", *custom("Linear", f"optimizer={PLUGINS}:Shifted", *arguments))
    run(tmp_path / "plain", *custom("Linear", f"optimizer={PLUGINS}:Plain", *arguments))
    assert summary["metrics"]["test_loss"] == pytest.approx(4 - 10 + 70)
    assert torch.equal(weights(tmp_path / "shifted"), weights(tmp_path / "plain"))


@pytest.mark.parametrize("argument", [f"optimizer={PLUGINS}:Shifted", "iterate=average"])
def test_batch_norm_is_refreshed_at_a_point_that_was_not_trained(tmp_path, argument):
    stale = run(tmp_path, *custom("Normalized", "optimizer.lr=1"))
    fresh = run(tmp_path, *custom("Normalized", "optimizer.lr=1", argument))
    assert abs(stale["metrics"]["test_loss"]) > 1
    assert fresh["metrics"]["test_loss"] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("family", ["tiny_text", "tiny_images", "tiny_gpt", "tiny_vit"])
def test_measuring_does_not_change_the_run(tmp_path, family, request):
    arguments = request.getfixturevalue(family)
    if family == "tiny_text":
        arguments += ("task.dropout=0.3", "task.weight_drop=0.3")
    run(tmp_path / "bare", *arguments, "probes.strata=0", "growth=false", "evaluations=1")
    run(tmp_path / "measured", *arguments, "probes.strata=4", "evaluations=8")
    assert stored(tmp_path / "measured")["weights"] == stored(tmp_path / "bare")["weights"]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("family", ["tiny_text", "tiny_images", "tiny_gpt", "tiny_vit"])
def test_half_precision_measures_what_fp32_does(tmp_path, family, precision, request):
    arguments = (*request.getfixturevalue(family), "steps=3", "optimizer=sgdm", "optimizer.lr=0.001")
    # Without its kernels, fp32 differs from the other run by the precision alone.
    full = run(tmp_path, *arguments, "precision=32", "fast=false")["metrics"]
    half = run(tmp_path, *arguments, f"precision={precision}")["metrics"]
    assert half["train_loss"] != full["train_loss"]
    for name in ("test_loss", "avg_sq_minibatch_grad_norm", "noise_variance"):
        assert half[name] == pytest.approx(full[name], rel=0.25)


def test_an_optimizer_that_raises_on_nan_has_diverged_and_not_crashed(tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "0,step,3,nan")
    summary = run(tmp_path, *custom("Regression", f"optimizer={PLUGINS}:Factorizes"))
    assert (summary["status"], summary["steps"]) == ("diverged", 2)
    assert "not finite at step 3" in summary["cause"]


def test_a_tasks_loss_is_one_number(tmp_path):
    assert run(tmp_path, *custom("Unreduced", "task.size=1"))["metrics"]["avg_sq_grad_norm"] == 25
    with pytest.raises(InputError, match="the batch's mean"):
        run(tmp_path, *custom("Unreduced"))


def test_no_iterate_is_best_by_an_accuracy_that_is_not_a_number(tmp_path):
    summary = run(tmp_path, *custom("NoAccuracy", "iterate=best"))
    assert (summary["status"], summary["cause"]) == ("diverged", "the validation accuracy was nan at step 4")


@pytest.mark.parametrize("optimizer", ["listed_twice", "wrapped_step"])
def test_odd_optimizers_get_one_clipped_gradient(tmp_path, optimizer):
    """The gradient is (3, 4) at every step."""
    metrics = run(tmp_path, *custom("Linear", f"optimizer={PLUGINS}:{optimizer}", "clip=1"))["metrics"]
    assert (metrics["avg_sq_minibatch_grad_norm"], metrics["g_inf"]) == pytest.approx((25, 0.8))

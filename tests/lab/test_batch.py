"""A seed's numbers: what they are, and that nothing but its configuration changes them."""

import dataclasses
import math

import numpy as np
import pytest
import torch

import optimizers
from bench.config.builtin_names import names
from bench.errors import InputError
from bench.lab import chunk
from bench.lab.batch import simulate
from bench.lab.engine import experiment_of
from bench.lab.noise import gaussian, keys_of
from bench.lab.steppers import BatchedStepper
from bench.seeding import seed_globals
from datamodules.streams import stream
from tests.lab.test_problems import PROBLEMS
from tests.optimizers.driving import step_on

# f(x) = x²/2 from x = 8 with no noise: the iterates are 8, 4, 2, 1 and, after the last step, ½.
HALVING = ("task.dim=1", "task.distance=8", "task.noise=0", "optimizer=sgd", "optimizer.lr=0.5", "steps=4")


@pytest.fixture
def measure(plan):
    def measured(*arguments, seeds=range(1), **changes):
        merged = {argument.partition("=")[0]: argument for argument in arguments}.values()
        return simulate(dataclasses.replace(experiment_of(plan(*merged)), **changes), seeds)

    return measured


def plugin(name, **hyper):
    return {"optimizer": f"tests.lab.plugins:{name}", "hyper": hyper}


def assert_same(found, expected, rtol=0.0):
    assert found.keys() == expected.keys()
    for name in expected:
        # The slope is a sum over the recorded steps, in float64, whose order follows the batch's shape.
        np.testing.assert_allclose(
            found[name], expected[name], rtol or 1e-13 * (name == "s_slope"), err_msg=name
        )


def rows(columns, index):
    return {name: values[index] for name, values in columns.items()}


def test_every_metric_by_hand(measure):
    growth = [8, math.sqrt(80), math.sqrt(84), math.sqrt(85)]
    assert rows(measure(*HALVING), 0) == pytest.approx(
        dict.fromkeys(["train_loss", "val_loss", "test_loss"], 0.125)
        | dict.fromkeys(["s", "s_mean"], math.log(growth[-1], 4))
        | {
            **{f"avg_sq_grad_norm{end}": (16 + 4 + 1) / 3 for end in ("", "_low", "_high")},
            **{f"min_sq_grad_norm{end}": 1 for end in ("", "_low", "_high")},
            "avg_sq_grad_norm_se": 0,
            "min_sq_grad_norm_se": 0,
            "output_sq_grad_norm": 0.25,
            "avg_sq_minibatch_grad_norm": 85 / 4,
            "noise_variance": 0,
            "clipped_fraction": 0,
            "g_inf": 8,
            "g_inf_unclipped": 8,
            "s_normalized": math.log(growth[-1] / 8, 4),
            "s_slope": np.polyfit(np.log([2, 3, 4]), np.log(growth[1:]), 1)[0],
            "finished": True,
            "steps": 4,
            "iterate_step": 4,
        }
    )


@pytest.mark.parametrize(
    ("arguments", "x"),
    [
        (["iterate=average"], 15 / 4),
        (["iterate=min_grad"], 1),
        (["iterate=best"], 0.5),
        (["iterate=best", "optimizer.lr=3"], -16),  # −16, 32, −64, 128
        (["iterate=best", "optimizer.lr=3", "evaluations=2"], 32),
        (["iterate=min_grad", "optimizer.lr=3"], 8),
        (["iterate=random", "steps=1"], 4),
        (["optimizer.weight_decay=0.5"], 8 / 4**4),
        (["schedule=step", "schedule.milestones=[0.5]", "schedule.gamma=0.5"], 2 * 0.75**2),
        (["schedule=zhou", "schedule.s=0.5"], 8 * 0.75**4),
        (["schedule=zhou", "schedule.s=0", "task.dim=4", "task.condition=1"], 8 * (1 - 0.25 / 2**0.5) ** 4),
    ],
)
@pytest.mark.parametrize("source", ["sgd", "torch.optim:SGD"])
def test_the_scored_point_by_hand(measure, arguments, x, source):
    assert measure(*HALVING, *arguments, optimizer=source)["test_loss"] == pytest.approx([x * x / 2])


def test_the_random_iterate_is_drawn_in_proportion_to_the_step_before_it(measure):
    """The step sizes are ½, ¼, ¼, ¼, so x_2, x_3 and x_4 are 4, 3 and 2.25."""
    halved = ("schedule=step", "schedule.milestones=[0.25]", "schedule.gamma=0.5")
    found = measure(*HALVING, *halved, "iterate=random", seeds=range(3000))
    values, counts = np.unique(np.sqrt(2 * found["test_loss"]), return_counts=True)
    assert values == pytest.approx([2.25, 3, 4])
    assert counts / 3000 == pytest.approx([0.25, 0.25, 0.5], abs=0.03)


def test_the_norm_is_logged_before_clipping_and_s_after(measure):
    """The iterates are 8, 5.5, 3 and 1.5, and the rule is given 5, 5, 3 and 1.5."""
    found = rows(measure(*HALVING, "clip=5"), 0)
    assert found["avg_sq_minibatch_grad_norm"] == (64 + 30.25 + 9 + 2.25) / 4
    assert (found["g_inf"], found["clipped_fraction"], found["test_loss"]) == (5, 0.5, 0.75**2 / 2)
    assert found["g_inf_unclipped"] == 8
    assert found["s"] == pytest.approx(math.log(math.sqrt(25 + 25 + 9 + 2.25), 4))
    assert found["s_ceiling"] == pytest.approx(0.5 + math.log(5, 4))


def test_growth_can_be_turned_off(measure):
    assert measure().keys() - measure("growth=false").keys() == {
        "s",
        "s_normalized",
        "s_slope",
        "s_mean",
        "g_inf",
        "g_inf_unclipped",
    }


def test_at_the_optimum_the_minibatch_norm_reads_the_noise_and_the_true_norm_zero(measure):
    held = ("task.dim=100", "task.distance=0", "optimizer=sgd", "optimizer.lr=1e-20")
    found = measure(*held, seeds=range(100))
    assert found["avg_sq_minibatch_grad_norm"].mean() == pytest.approx(100, rel=0.02)
    assert found["avg_sq_grad_norm"].max() < 1e-30


@pytest.mark.parametrize("batch_size", [1, 4])
def test_sgd_reaches_its_stationary_variance(measure, batch_size):
    """E x² = ασ²/(B(2 − α)) for each coordinate of f = ‖x‖²/2."""
    found = measure(*HALVING, "steps=30", "task.noise=3", f"batch_size={batch_size}", seeds=range(20_000))
    assert found["output_sq_grad_norm"].mean() == pytest.approx(3 / batch_size, rel=0.04)
    assert found["noise_variance"].mean() == pytest.approx(9 / batch_size, rel=0.01)


@pytest.mark.parametrize("name", names("optimizer"))
def test_each_optimizer_agrees_with_a_plain_loop_on_the_same_noise(plan, name):
    experiment = experiment_of(plan(f"optimizer={name}", "steps=12", "task.condition=1"))
    model = torch.nn.ParameterList([torch.full((5,), 10 / math.sqrt(5))])
    (x,), optimizer = model, optimizers.create(name, model, **experiment.hyper)
    getattr(optimizer, "train", lambda: None)()
    for t, keys in enumerate(keys_of(range(7, 8), range(12)), 1):
        seed_globals(stream(7, "optimizer", t), x.device)
        step_on(optimizer, lambda keys=keys: (x * (x / 2 + gaussian(keys, 5)[0])).sum())
    getattr(optimizer, "eval", lambda: None)()
    found = simulate(experiment, range(6, 9))
    assert found["test_loss"][1] == pytest.approx(float(x.detach().square().sum() / 2), rel=1e-5)
    assert found["test_loss"][1] < 50  # f(x_1): the default step size makes progress


@pytest.mark.parametrize("task", PROBLEMS)
@pytest.mark.parametrize("name", ["amsgrad", "adagrad_norm"])
def test_a_seed_is_the_same_alone_in_a_batch_and_in_chunks(measure, monkeypatch, task, name):
    arguments = (f"task={task}", f"optimizer={name}", "clip=5", "iterate=random", "batch_size=2")
    rtol = 1e-4 if task == "logistic" else 0  # a matrix product's order of summing follows its shape
    whole = measure(*arguments, seeds=range(37))
    assert_same(measure(*arguments, seeds=range(17, 18)), rows(whole, slice(17, 18)), rtol)
    monkeypatch.setattr(chunk, "MOST_SEEDS", 12)
    assert_same(measure(*arguments, seeds=range(3, 37)), rows(whole, slice(3, None)), rtol)


def test_an_optimizers_own_random_numbers_belong_to_the_seed(measure):
    whole = measure("task.noise=0", seeds=range(4), **plugin("Jittery"))
    assert len(set(whole["test_loss"])) == 4
    assert_same(measure("task.noise=0", seeds=range(2, 3), **plugin("Jittery")), rows(whole, slice(2, 3)))


def test_a_closure_gives_this_steps_sample_at_the_optimizers_own_point(measure):
    x, noise = 8.0, gaussian(keys_of(range(1), range(4))[:, 0], 1)[:, 0].tolist()
    for each in noise:
        x -= 0.5 * (x - 0.5 * (x + each) + each)
    found = measure(*HALVING, "task.noise=1", **plugin("Extragradient", lr=0.5))
    assert found["test_loss"] == pytest.approx([x * x / 2], rel=1e-5)
    clipped = measure(*HALVING, "clip=1", **plugin("Extragradient", lr=0.5))
    assert clipped["test_loss"] == pytest.approx([6**2 / 2])


def test_a_closure_gives_the_loss(measure):
    assert_same(measure(*HALVING, **plugin("Polyak")), measure(*HALVING))  # f/‖g‖² is ½
    assert measure("task.noise=0", optimizer="torch.optim:LBFGS", hyper={})["test_loss"] < 1e-6


def test_a_schedule_needs_a_step_size(measure):
    with pytest.raises(InputError, match="schedule=constant"):
        measure("schedule=cosine", **plugin("Polyak"))


def test_evaluating_leaves_a_schedule_free_run_as_it_was(measure):
    assert_same(*(measure("optimizer=schedule_free_adamw", f"evaluations={count}") for count in (1, 20)))


@pytest.mark.parametrize("changes", [{}, plugin("Jittery", lr=6.0)])
def test_a_diverged_seed_leaves_the_others_untouched(measure, changes):
    """|x| doubles at each step, so whether it overflows in time depends on the first noise."""
    arguments = (*HALVING, "optimizer.lr=3", "task.distance=0", "task.noise=1", "steps=64")
    arguments += ("optimizer.lr=3", "steps=100") if changes else ()
    whole = measure(*arguments, seeds=range(20), **changes)
    assert 0 < whole["finished"].sum() < 20
    assert (np.isfinite(whole["test_loss"]) == whole["finished"]).all()
    assert np.isnan(whole["s"][~whole["finished"]]).all()
    for seed in (whole["finished"].argmax(), whole["finished"].argmin()):
        alone = measure(*arguments, seeds=range(seed, seed + 1), **changes)
        assert_same(alone, rows(whole, slice(seed, seed + 1)))


def test_a_diverged_seeds_gradient_never_reaches_a_rule_that_could_fail_on_it():
    x, g = torch.ones(2, 1), torch.tensor([[math.nan], [0.5]])
    stepper = BatchedStepper(optimizers.batched("tests.lab.plugins:Factorizing", lr=1.0), x)
    stepper.step(g, sample=None, alive=torch.tensor([False, True]))
    assert x.tolist() == [[1], [0.5]]


def test_a_chunks_size_is_bounded_whatever_the_seeds_and_the_dimension(plan):
    assert chunk.chunk_size(experiment_of(plan("task.dim=1000000")), 10**6) == 1
    assert (
        chunk.chunk_size(experiment_of(plan("task.dim=100")), 10**9) * 100 <= 2**18 * torch.get_num_threads()
    )


@pytest.mark.gpu
@pytest.mark.parametrize("task", PROBLEMS)
def test_a_gpu_agrees_with_the_cpu(measure, task):
    assert_same(
        measure(f"task={task}", "accelerator=cuda", seeds=range(9)),
        measure(f"task={task}", seeds=range(9)),
        1e-3,
    )

import math

import numpy as np
import pytest
import torch

from bench.config.builtin_names import names
from bench.config.catalog import find_task
from bench.lab.batch import simulate
from bench.lab.engine import experiment_of
from bench.lab.noise import keys_of

PROBLEMS = [name for name in names("task") if find_task(name).family == "synthetic"]
SAMPLES = 20_000


def scattered(problem, count):
    generator = torch.Generator().manual_seed(0)
    return torch.randn(count, problem.dim, generator=generator) * torch.logspace(-2, 1, count)[:, None]


def samples(problem, count):
    return problem.sample(keys_of(range(count), range(1))[0])


@pytest.fixture(params=PROBLEMS)
def problem(request, plan):
    small = ["task.dim=4"] if "dim" in find_task(request.param).settings else []
    return experiment_of(plan(f"task={request.param}", *small)).problem


def test_the_gradients_are_autograds(problem):
    x, sample = scattered(problem, 30).requires_grad_(), samples(problem, 30)
    (true,) = torch.autograd.grad(problem.value(x).sum(), x)
    (sampled,) = torch.autograd.grad(problem.sampled_value(x, sample).sum(), x)
    torch.testing.assert_close(problem.gradient(x.detach()), true)
    torch.testing.assert_close(problem.sampled_gradient(x.detach(), sample, true), sampled)


def test_the_sampled_gradient_is_unbiased_with_the_declared_noise(problem):
    x = torch.ones(SAMPLES, problem.dim)
    gradient, facts = problem.gradient(x), problem.facts
    errors = (problem.sampled_gradient(x, samples(problem, SAMPLES), gradient) - gradient).double()
    assert (errors.mean(0).abs() < 4 * errors.std(0) / math.sqrt(SAMPLES)).all()
    assert errors.square().sum(1).mean() <= 1.03 * facts.noise_variance
    for size in (-1, -0.3, 0.3, 1):
        v = torch.full(
            (problem.dim,), size / facts.sub_gaussian / math.sqrt(problem.dim), dtype=torch.float64
        )
        assert (errors @ v).exp().mean() <= 1.03 * math.exp(size**2 / 2)


def test_the_declared_constants_hold_everywhere(problem):
    x, facts, slack = scattered(problem, 5000), problem.facts, 1 + 1e-4
    problem.project(x)
    gradient = problem.gradient(x)
    g = problem.sampled_gradient(x, samples(problem, len(x)), gradient)
    assert g.abs().max() <= facts.g_inf * slack
    assert gradient.norm(dim=1).max() <= facts.lipschitz * slack
    assert (g - gradient).norm(dim=1).max() <= facts.noise_bound * slack
    assert facts.infimum is None or problem.value(x).min() >= facts.infimum
    curvatures = torch.linalg.eigvalsh(
        torch.vmap(torch.func.hessian(lambda row: problem.value(row[None])[0]))(x[::25])
    )
    assert curvatures.abs().max() <= facts.smoothness * slack
    assert facts.convex == bool(curvatures.min() >= 0)


@pytest.mark.parametrize(
    ("arguments", "broken"),
    [
        (["task=nonconvex"], {"convex"}),
        (["task=nonconvex", "task.distribution=gaussian"], {"convex", "Zhou 4.1", "Li H4"}),
        (
            ["task=nonconvex", "task.distribution=heavy_tailed"],
            {"convex", "Zhou 4.1", "Li H4", "Zhou 5.1", "Li H4′"},
        ),
        (["task=quadratic", "task.noise=0"], {"Zhou 4.1", "Li H2"}),
        (["task=reddi"], {"unconstrained"}),
    ],
)
def test_which_assumptions_a_problem_breaks(plan, arguments, broken):
    assumptions = experiment_of(plan(*arguments)).problem.facts.assumptions
    assert {name for name, is_met in assumptions.items() if not is_met} == broken


def test_the_quadratics_condition_number(plan):
    problem = experiment_of(plan("task.dim=3", "task.condition=100")).problem
    assert problem.gradient(torch.ones(1, 3))[0].tolist() == pytest.approx([1, 0.1, 0.01])


@pytest.mark.parametrize("s", [0, 0.1, 0.25, 0.4, 0.5])
def test_the_sparse_problems_growth_rate_follows_its_dial(plan, s):
    """Held at a slope of 1, a coordinate's squared history is Binomial(T, T^(2s−1))."""
    held = ("task.dim=1", "task.distance=1", "task.noise=0", "optimizer=sgd", "optimizer.lr=1e-20")
    found = simulate(experiment_of(plan("task=sparse", f"task.s={s}", "steps=200", *held)), range(2000))
    assert np.log(np.mean(200 ** (2 * found["s"]))) / np.log(200) / 2 == pytest.approx(s, abs=0.01)


def test_the_noise_of_lis_example(plan):
    values, counts = samples(experiment_of(plan("task=li_example")).problem, SAMPLES).unique(
        return_counts=True
    )
    assert values.tolist() == [-15, -5, 10]
    assert (counts / SAMPLES).tolist() == pytest.approx([1 / 5, 1 / 3, 7 / 15], abs=0.012)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_reddis_iterates_stay_in_their_interval(plan, optimizer):
    run = plan("task=reddi", f"optimizer={optimizer}", "optimizer.lr=100")
    values = simulate(experiment_of(run), range(30))["test_loss"]
    assert (values.min(), values.max()) == (0, 1)  # f(−1) and f(1)

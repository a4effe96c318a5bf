"""Smoothness, sharpness and noise, against hand arithmetic and exact derivatives."""

import json
import math
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import linprog

import bench
from bench.cli import main
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import InputError
from bench.probes import eigenvalues
from bench.stats.intervals import Bracket
from bench.stats.tails import tail_index
from tests.measures.landscapes import Network
from tests.running import custom, launch, only_folder, run, statuses, stored, weights
from tests.training.emulated_graphs import emulate
from tests.training.test_resume import DROPOUT, one_step_at_a_time

pytestmark = pytest.mark.usefixtures("quick_plugins")
TASKS = Path(__file__).with_name("landscapes.py")
ALL = "measure=[smoothness,sharpness,noise]"
QUIET = ("accelerator=cpu", "wandb.mode=disabled")


def on(task, *arguments):
    return custom("", f"task={TASKS}:{task}", "optimizer=sgd", "optimizer.lr=0.05", *arguments)


def rows_with(results, key):
    return [row for row in only_folder(results).read_history() if key in row]


def covers(metrics, name, truth):
    return metrics[f"{name}_low"] <= truth <= metrics[f"{name}_high"]


def said(summary, words):
    return any(words in line for line in summary.get("warnings", []))


def test_short_names_in_any_order_give_one_id():
    names = ("[noise,sharpness]", "[sharpness,noise,noise]", "[noise]", "[]")
    ids = [resolve(parse_single(["task=quadratic", f"measure={each}"])).id for each in names]
    assert ids[0] == ids[1]
    assert len(set(ids)) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["measure=[sharpnes]"], "Did you mean 'sharpness'"),
        ([ALL, "probes.strata=0"], "Remove probes.strata"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, *on("Bowl", *arguments))
    assert not list(tmp_path.glob("runs/*"))


@pytest.mark.parametrize("more", [[], ["precision=bf16", "clip=0.5"], ["precision=fp16"]])
def test_twice_x_squared_has_smoothness_four_and_a_gap_of_two(tmp_path, more):
    metrics = run(tmp_path, *on("Bowl", ALL, *more))["metrics"]
    found = [metrics[name] for name in ("smoothness", "smoothness_l0", "sharpness", "initial_gap")]
    assert found == pytest.approx([4, 4, 4, 2], rel=1e-3)
    assert metrics["smoothness_l1"] == pytest.approx(0, abs=1e-3)
    rows = rows_with(tmp_path, "smoothness")
    assert [row["smoothness"] for row in rows] == pytest.approx([4] * len(rows), rel=1e-3)
    assert [row["step"] for row in rows] == [row["step"] for row in rows_with(tmp_path, "probe_chance")]


def test_the_exponential_has_an_l1_of_three(tmp_path):
    arguments = on("Bowl", "measure=[smoothness]", "task.kind=exponential", "task.noise=0", "clip=0.1")
    metrics = run(tmp_path, *arguments)["metrics"]
    assert metrics["smoothness_l1"] == pytest.approx((1 - math.exp(-0.015)) / 0.005, rel=1e-3)
    assert metrics["smoothness_l0"] == pytest.approx(0, abs=0.1)


def test_steps_within_rounding_give_no_smoothness(tmp_path):
    summary = run(tmp_path, *on("Bowl", "measure=[smoothness]", "optimizer.lr=1e-7"))
    assert "smoothness" not in summary["metrics"]
    assert said(summary, "by more than rounding")


def test_a_task_without_a_lower_bound_has_no_gap(tmp_path):
    assert "initial_gap" not in run(tmp_path, *custom("Linear", ALL))["metrics"]


@pytest.mark.parametrize(
    ("size", "first", "kind"),
    [(10, 1, "plain"), (30, -50, "plain"), (30, 1, "one derivative"), (10, 1, "not implemented")],
)
def test_sharpness_is_the_largest_signed_eigenvalue(tmp_path, size, first, kind):
    shape = f"task.size={size}", f"task.first={first}", "task.last=10", f"task.kind={kind}"
    metrics = run(tmp_path, *on("Bowl", "measure=[sharpness]", *shape, "steps=3", "optimizer.lr=1e-3"))[
        "metrics"
    ]
    assert metrics["sharpness"] == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize("iterate", ["last", "random", "average"])
def test_sharpness_is_that_of_the_scored_iterate(tmp_path, iterate):
    """The second derivative of exp(3x) is nine times its value."""
    shape = "task.kind=exponential", "clip=1", f"iterate={iterate}", "steps=9"
    metrics = run(tmp_path, *on("Bowl", "measure=[sharpness]", *shape))["metrics"]
    assert metrics["sharpness"] == pytest.approx(9 * metrics["test_loss"], rel=1e-4)


def test_the_peak_is_the_largest_sharpness_on_the_path(tmp_path):
    """Steps of 0.05 go down exp(3x) from x = 1, and the first that is measured is x₃ = 0.9."""
    shape = "task.kind=exponential", "task.noise=0", "clip=1", "steps=9"
    metrics = run(tmp_path, *on("Bowl", "measure=[sharpness]", *shape))["metrics"]
    assert metrics["sharpness_peak"] == pytest.approx(9 * math.exp(2.7), rel=1e-3)


def test_full_batch_descent_ends_at_the_edge_of_stability(tmp_path):
    arguments = "batch_size=200", "steps=600", "optimizer.lr=0.4", "task.is_sampled=false", "probes.strata=1"
    metrics = run(tmp_path, *on("Network", "measure=[sharpness]", *arguments))["metrics"]
    assert metrics["sharpness"] == pytest.approx(2 / 0.4, rel=0.1)


def test_a_solver_that_does_not_converge_gives_no_value(tmp_path, monkeypatch):
    monkeypatch.setattr(eigenvalues, "MOST_RESTARTS", 1)
    shape = "task.size=500", "task.first=-1000", "task.last=1", "steps=1", "optimizer.lr=1e-4"
    summary = run(tmp_path, *on("Bowl", "measure=[sharpness]", *shape))
    assert not [name for name in summary["metrics"] if name.startswith("sharpness")]
    assert said(summary, "at the scored iterate: the eigensolver did not converge")


def test_a_hessian_that_is_not_finite_gives_no_value(tmp_path):
    summary = run(tmp_path, *on("Bowl", "measure=[sharpness]", "task.kind=root", "task.noise=0", "steps=2"))
    assert "sharpness" not in summary["metrics"]
    assert said(summary, "not finite")


def test_gaussian_noise_has_its_top_variance_and_no_heavy_tail(tmp_path):
    shape = "task.size=10", "task.spike=3", "task.first=0.5", "task.last=0.5", "optimizer.lr=0.001"
    summary = run(
        tmp_path, *on("Bowl", "measure=[noise]", *shape, "probes.strata=20", "probes.draws=16", "clip=1")
    )
    metrics = summary["metrics"]
    assert metrics["noise_top_variance"] == pytest.approx(9, rel=0.2)
    assert covers(metrics, "noise_top_variance", 9)
    assert covers(metrics, "gradient_alignment", 1)
    assert metrics["gradient_alignment_low"] > 0.4  # the clipped gradient's is about ¼
    assert not {"noise_tail_index", "noise_tail_index_high"} & metrics.keys()
    assert metrics["noise_tail_index_low"] > 2
    norms, shares = np.array(summary["noise_tail"]).T
    assert len(norms) <= 200
    assert (np.diff(norms) > 0).all()
    assert shares[0] == 1
    assert -np.diff(shares, append=0) @ norms**2 == pytest.approx(18, rel=0.2)  # the covariance's trace


def test_a_cheap_model_has_its_noise_measured_with_the_default_probes(tmp_path):
    shape = "task.size=10", "task.spike=3", "optimizer.lr=0.001", "steps=130", "clip=1"
    summary = run(tmp_path, *on("Bowl", "measure=[noise]", *shape))
    metrics = summary["metrics"]
    assert metrics["noise_top_variance"] == pytest.approx(9, rel=0.3)
    assert covers(metrics, "noise_top_variance", 9)
    assert metrics["gradient_alignment"] == pytest.approx(1, abs=0.1)
    assert "noise_tail_index_low" in metrics
    assert len(summary["noise_tail"]) == 128
    assert not summary.get("warnings")


def test_a_costly_model_gets_no_draws_beyond_the_probes(tmp_path):
    summary = run(tmp_path, *on("Bowl", "measure=[noise]", "task.size=600000", "steps=3"))
    assert said(summary, "needs 50 samples")


def test_the_rounding_of_a_full_batch_has_no_heavy_tail(tmp_path):
    arguments = "measure=[noise]", "batch_size=200", "task.is_sampled=false", "steps=30"
    summary = run(tmp_path, *on("Network", *arguments))
    assert summary["metrics"]["noise_top_variance"] == pytest.approx(0, abs=1e-10)
    assert summary["metrics"]["noise_tail_index_low"] == 0
    assert not summary.get("warnings")


def test_noise_of_one_size_has_no_heavy_tail():
    assert tail_index(np.ones(100), np.ones(100)) == Bracket(low=0)


def test_pareto_noise_has_a_tail_index_of_three(tmp_path):
    metrics = run(tmp_path, *on("Pareto", "measure=[noise]", "steps=100", "probes.draws=12"))["metrics"]
    assert covers(metrics, "noise_tail_index", 3)
    assert metrics["noise_tail_index_high"] < 10


def test_a_small_sample_gives_no_number_and_says_why(tmp_path):
    summary = run(tmp_path, *on("Bowl", "measure=[noise]", "task.size=5000", "probes.strata=8"))
    assert not {"noise_top_variance", "noise_tail_index_low"} & summary["metrics"].keys()
    assert covers(summary["metrics"], "noise_top_variance", 1)
    assert said(summary, "disagree on the noise's top direction")
    assert said(summary, "needs 50 samples")


@pytest.mark.parametrize(("is_sampled", "tolerance"), [(False, 1e-3), (True, 0.25)])
def test_a_noisy_network_agrees_with_its_exact_derivatives(tmp_path, is_sampled, tolerance):
    arguments = ALL, f"optimizer={TASKS}:Rebinds", f"task.is_sampled={is_sampled}", "optimizer.lr=0.01"
    budget = ("probes.strata=8", "probes.draws=8") if is_sampled else ("probes.draws=4",)
    metrics = run(tmp_path, *on("Network", *arguments, *budget))["metrics"]
    state = torch.load(only_folder(tmp_path).checkpoint, weights_only=False)["module"]["task"]
    path = torch.cat([state["path"], state["x"][None]]).double()
    rows, targets = (each.double() for each in Network.examples())
    f = partial(Network.error, rows=rows, targets=targets)
    gradients = torch.vmap(torch.func.grad(f))(path)
    ratios = gradients.diff(dim=0).norm(dim=1) / path.diff(dim=0).norm(dim=1)

    probed = rows_with(tmp_path, "smoothness")
    steps = [row["step"] - 1 for row in probed]
    values, norms = (np.array([row[key] for row in probed]) for key in ("smoothness", "smoothness_grad_norm"))
    assert values == pytest.approx(ratios[steps].numpy(), rel=tolerance)
    assert norms == pytest.approx(gradients[steps].norm(dim=1).numpy(), rel=tolerance)
    assert metrics["smoothness"] == pytest.approx(ratios[steps].max().item(), rel=tolerance)
    assert metrics["initial_gap"] == pytest.approx(f(path[0]).item(), rel=tolerance)
    sharpness = torch.linalg.eigvalsh(torch.autograd.functional.hessian(f, path[-1]))[-1].item()
    assert metrics["sharpness"] == pytest.approx(sharpness, rel=tolerance)
    assert covers(metrics, "sharpness", sharpness) or not is_sampled

    chances = np.array([row["probe_chance"] for row in probed])
    costs, above = [(1 / chances).sum(), norms @ (1 / chances)], -np.stack([norms**0, norms], axis=1)
    line = linprog(costs, above, -values).x
    assert [metrics["smoothness_l0"], metrics["smoothness_l1"]] == pytest.approx(line, abs=1e-5)

    each = torch.vmap(torch.func.grad(Network.error), in_dims=(None, 0, 0))
    of_a_batch = (1 - 16 / 200) / 16  # whose examples are drawn without replacement
    covariance = of_a_batch * sum(each(x, rows, targets).T.cov() for x in path[1:-1]) / (len(path) - 2)
    assert covers(metrics, "noise_top_variance", torch.linalg.eigvalsh(covariance)[-1].item())
    assert covers(metrics, "gradient_alignment", 1)


@pytest.mark.parametrize(
    ("family", "arguments"),
    [
        ("tiny_text", [*DROPOUT, "accumulate=2", "steps=5", "precision=fp16"]),
        ("tiny_images", ["steps=3", "iterate=average"]),
        ("tiny_gpt", ["steps=3", "optimizer=schedule_free_adamw", "precision=bf16"]),
    ],
)
def test_they_leave_no_trace_in_training_or_in_the_gradient_norm(tmp_path, request, family, arguments):
    arguments = [*request.getfixturevalue(family), *arguments, "evaluations=1"]
    plain, measured = run(tmp_path / "plain", *arguments), run(tmp_path / "measured", *arguments, ALL)
    assert plain["metrics"].items() < measured["metrics"].items()
    assert torch.equal(weights(tmp_path / "plain"), weights(tmp_path / "measured"))
    assert {"smoothness_high", "sharpness_high", "initial_gap"} < measured["metrics"].keys()


def test_a_transformers_sharpness_through_its_kernels_is_that_of_a_double_backward(tmp_path, tiny_gpt):
    arguments = [
        *tiny_gpt,
        "optimizer=sgd",
        "optimizer.lr=0.1",
        "steps=3",
        "evaluations=1",
        "measure=[sharpness]",
    ]
    fast, plain = (run(tmp_path / way, *arguments, f"fast={way}")["metrics"] for way in ("true", "false"))
    for key in ("sharpness_low", "sharpness_high"):
        assert fast[key] == pytest.approx(plain[key], rel=0.02)


@pytest.mark.parametrize(
    "arguments",
    [
        on("Network", "steps=9", "probes.strata=4", "clip=1", "precision=fp16"),
        on("Network", "steps=5", "task.is_sampled=false"),
        on("Network", "steps=4", "precision=fp16"),
        ("task=quadratic", "task.dim=3", "steps=12", *QUIET),
    ],
)
def test_they_resume_exactly(tmp_path, arguments):
    run(tmp_path / "unbroken", *arguments, ALL)
    assert one_step_at_a_time(tmp_path / "broken", *arguments, ALL) > 3
    unbroken, broken = (only_folder(tmp_path / name) for name in ("unbroken", "broken"))
    assert broken.read_history() == unbroken.read_history()
    for key in ("metrics", "noise_tail", "warnings"):
        assert broken.read_summary().get(key) == unbroken.read_summary().get(key)


@pytest.mark.parametrize("is_sampled", [True, False])
def test_two_ranks_agree_with_one(tmp_path, is_sampled):
    arguments = on("Network", ALL, "steps=14", "probes.strata=7", f"task.is_sampled={is_sampled}")
    run(tmp_path / "one", *arguments, "accumulate=2")
    assert statuses(launch(2, tmp_path / "two", *arguments)) == [0, 0]
    assert stored(tmp_path / "two")["metrics"] == pytest.approx(stored(tmp_path / "one")["metrics"], rel=2e-3)


def test_graphs_change_none_of_them(tmp_path, tiny_gpt, monkeypatch):
    arguments = ALL, "steps=4", "optimizer=adamw"
    run(tmp_path / "launched", *tiny_gpt, *arguments)
    emulate(monkeypatch)
    assert "gradient" in run(tmp_path / "graphs", *tiny_gpt, *arguments)["plan"]["graphs"]
    assert stored(tmp_path / "graphs") == stored(tmp_path / "launched")


def swept(results, *arguments):
    assert main(["sweep", f"results={results}", ALL, *arguments, *QUIET]) == 0
    return bench.load(results)


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("distribution", ["gaussian", "heavy_tailed"])
def test_a_batch_of_seeds_is_measured_and_reported(tmp_path, capsys, distribution):
    """f(x) = x²/2 from x = 2, with noise of variance 1."""
    shape = "task.dim=1", "task.distance=2", f"task.distribution={distribution}", "optimizer=sgd"
    seeds = swept(tmp_path, "task=quadratic", *shape, "optimizer.lr=0.5", "seeds=40")
    for name, truth in {"smoothness": 1, "smoothness_l0": 1, "sharpness": 1, "initial_gap": 2}.items():
        assert seeds[name].to_numpy() == pytest.approx(truth, rel=1e-3)
    assert seeds["noise_top_variance"].median() == pytest.approx(1, rel=0.15)
    assert ((seeds["gradient_alignment_low"] < 1) & (seeds["gradient_alignment_high"] > 1)).mean() >= 0.85
    if distribution == "gaussian":
        assert np.isinf(seeds[["noise_tail_index", "noise_tail_index_high"]]).all(axis=None)
    else:
        assert np.isfinite(seeds["noise_tail_index_high"]).mean() >= 0.85
        assert ((seeds["noise_tail_index_low"] < 3) & (seeds["noise_tail_index_high"] > 3)).mean() >= 0.85
    capsys.readouterr()
    assert main(["report", f"results={tmp_path}", "metric=sharpness", "figures=0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tables"][0]["rows"][0]["median"] == pytest.approx(1)


@pytest.mark.parametrize("dim", [10, 200])
def test_a_problems_sharpness_and_its_missing_tail_index(tmp_path, dim):
    metrics = run(tmp_path, "task=quadratic", f"task.dim={dim}", "steps=100", ALL, *QUIET)["metrics"]
    assert metrics["sharpness"] == pytest.approx(1, rel=1e-3)
    assert "noise_tail_index" not in metrics
    assert "noise_tail_index_low" in metrics
    assert metrics["sharpness_peak"] == pytest.approx(1, rel=1e-3)
    assert len(rows_with(tmp_path, "sharpness")) == 4

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import bench
from bench.cli import main
from bench.errors import InputError
from bench.lab import Facts, Problem, pruned_gradient
from bench.lab.batch import simulate
from bench.lab.engine import experiment_of
from bench.lab.problem_checks import check_problem
from bench.lab.problems.quartic import Quartic
from tests.running import only_folder
from tests.training.test_resume import one_step_at_a_time

FILE = Path(__file__).with_name("own_problems.py")
pytestmark = pytest.mark.usefixtures("quick_plugins")


@pytest.fixture
def losses(plan):
    def found(task, *arguments, seeds=range(3)):
        task = task if task.islower() else f"{FILE}:{task}"
        return simulate(experiment_of(plan(f"task={task}", *arguments)), seeds)["test_loss"]

    return found


def test_f_alone_is_enough_and_sees_one_seed(losses):
    """Each step of length 1 goes straight towards 0, from a distance of 5."""
    assert losses("Coupled", "optimizer=sgd", "optimizer.lr=1", "steps=3") == pytest.approx([2, 2, 2])


@pytest.mark.parametrize("optimizer", ["amsgrad", "adam", "adahessian"])
def test_it_runs_as_the_built_in_problem_with_the_same_f(losses, optimizer):
    same = ("task.dim=10", "task.distance=5", f"optimizer={optimizer}")
    assert losses("Wells", *same) == pytest.approx(losses("nonconvex", *same), rel=1e-4)


def test_a_seed_is_the_same_alone_and_with_the_pruned_gradient(losses, monkeypatch):
    together = losses("Wells", seeds=range(40))
    assert len(set(together)) == 40
    assert losses("Wells", seeds=range(7, 8)) == together[7]
    monkeypatch.setattr(pruned_gradient, "WORTH_TRACING", 0)
    assert (losses("Wells", seeds=range(40)) == together).all()


def test_a_pruned_gradient_no_longer_computes_f(monkeypatch):
    monkeypatch.setattr(pruned_gradient, "WORTH_TRACING", 0)
    gradient = pruned_gradient.PrunedGradient(problem := Quartic(dim=2))
    gradient(torch.ones(1, 2))
    problem.f = None
    assert gradient(torch.tensor([[2.0, -3.0]])).tolist() == [[8, -27]]


def test_noise_of_its_own(losses):
    """x ← (1 − α(1 + ξ))x, so E f = ½ ((1 − α)² + α²σ²)^T."""
    found = losses("Multiplicative", "optimizer=sgd", "optimizer.lr=0.5", "steps=2", seeds=range(20_000))
    assert found.mean() == pytest.approx((0.25 + 0.0625) ** 2 / 2, rel=0.04)


def test_random_data_is_the_same_whatever_ran_before(losses):
    first = losses("RandomData")
    torch.manual_seed(5)
    assert (losses("RandomData") == first).all()


def test_facts_that_are_set_late_are_completed(plan):
    facts = experiment_of(plan(f"task={FILE}:LateFacts")).problem.facts
    assert (facts.smoothness, facts.noise_variance, facts.unconstrained) == (1, 4 * 0.5**2, False)


def test_it_resumes_exactly_and_runs_from_python(tmp_path):
    words = (f"task={FILE}:Watched", "task.rows=4", "optimizer=adam", "steps=4", "wandb.mode=disabled")
    whole = bench.run(*words, "threads=1", f"results={tmp_path / 'whole'}")
    one_step_at_a_time(tmp_path / "broken", *words, "threads=1")
    history, broken = only_folder(tmp_path / "whole").read_history(), only_folder(tmp_path / "broken")
    assert broken.read_summary()["metrics"] == whole["metrics"]
    assert broken.read_history() == history
    assert [row["axes"] for row in history] == [1] * 4
    assert [row["own f"] for row in history] == pytest.approx([row["train_loss"] for row in history])


def test_the_id_follows_the_code_and_the_settings(plan, tmp_path):
    text, file = FILE.read_text(encoding="utf-8"), tmp_path / "mine.py"

    def id_of(content, *arguments):
        file.write_text(content, encoding="utf-8")
        return plan(f"task={file}:Bowl", *arguments).id

    assert id_of(text) == id_of(text + "# a comment\n") == plan(f"task={FILE}:Bowl").id
    assert len({id_of(text), id_of(text, "task.noise=1"), id_of(text.replace("/ 2", "/ 3"))}) == 3


def test_a_sweep_is_one_batch_and_a_search_finds_the_step_size(tmp_path, in_this_process):
    shared = [f"task={FILE}:Bowl", "task.noise=0.01", "optimizer=sgd", "steps=4", "wandb.mode=disabled"]
    assert main(["sweep", *shared, "seeds=50", f"results={tmp_path / 'a'}"]) == 0
    assert len(list(tmp_path.glob("a/runs/*"))) == 1
    assert bench.load(tmp_path / "a")["test_loss"].nunique() == 50
    assert main(["tune", *shared, "trials=8", "seeds=3", f"results={tmp_path / 'b'}"]) == 0
    assert 0.3 < bench.load(tmp_path / "b").query("not trial")["optimizer.lr"].iloc[0] < 1.7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("SumsOverSeeds", "or call it f,"),
        ("GradientOfOnePoint", "or call it grad,"),
        ("ProjectsAllSeeds", "project gets a row for each seed"),
        ("GlobalNoise", "Draw from `keys`"),
        ("WrongGradient", "where autograd finds"),
        ("NoSum", "returns shape [10]"),
        ("Branches", "torch.where"),
        ("Typo", "own_problems.py, line "),
        ("LateNoise", "super().__init__(noise="),
        ("OtherWord", "Nothing reads OtherWord.stochastic_gradient"),
        ("NumpyNoise", "two results at one point"),
        ("FlatSample", "gives a seed shape []"),
        ("InNumpy", "with no NumPy"),
        ("InMath", "with no math"),
        ("DoubleMatrix", "by .float()"),
        ("FactsAsDict", "Write Facts("),
        ("Hidden", "has f and value"),
        ("Biased", "g is biased"),
        ("NotAffine batch_size=2", "Use batch_size=1"),
        ("Bowl task.dim=0", "task.dim=0"),
        ("Bowl epochs=1", "Give steps="),
    ],
)
def test_a_fault_is_refused_in_one_line(arguments, message, tmp_path, capsys):
    assert main([*f"task={FILE}:{arguments}".split(), f"results={tmp_path}", "wandb.mode=disabled"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.glob("runs/*/summary.json"))


SHAPES = {
    "wells": lambda x: torch.log1p(x * x).sum(),
    "bowl": lambda x: ((x - 7) ** 2 * torch.arange(1, 5)).sum() / 2 + 3,
    "quartic": lambda x: (x**4).sum() / 4,
}


def declaring(shape, facts):
    """In four dimensions, with noise that is uniform on [−√3, √3]."""
    kind = type("Mine", (Problem,), {"f": lambda self, x: SHAPES[shape](x)})
    return kind(facts=Facts(**facts), dim=4, noise=1.0, distribution="bounded")


@pytest.mark.parametrize(
    ("shape", "true", "false"),
    [
        ("wells", {"smoothness": 2}, {"smoothness": 1.95}),
        ("bowl", {"smoothness": 4}, {"smoothness": 3.9}),
        ("quartic", {"l0": 4, "l1": 1}, {"l0": 3, "l1": 1}),
        ("quartic", {"l0": 4, "l1": 1}, {"smoothness": 1000}),
        ("wells", {"lipschitz": 2}, {"lipschitz": 1.95}),
        ("wells", {"g_inf": 1 + math.sqrt(3)}, {"g_inf": 2.6}),
        ("bowl", {"infimum": 3}, {"infimum": 3.1}),
        ("bowl", {"infimum": 3, "convex": True}, {"infimum": 0, "convex": True}),
        ("wells", {"convex": False}, {"convex": True}),
        ("wells", {"noise_bound": math.sqrt(12)}, {"noise_bound": 3}),
        ("wells", {"noise_variance": 4}, {"noise_variance": 3.5}),
        ("wells", {"sub_gaussian": 1}, {"sub_gaussian": 0.8}),
    ],
)
def test_an_exact_constant_passes_and_a_wrong_one_has_a_witness(shape, true, false):
    check_problem(declaring(shape, true))
    with pytest.raises(InputError, match=rf"Mine declares {next(iter(false))}=.* x = \["):
        check_problem(declaring(shape, false))


def test_a_built_in_problem_is_checked_as_well(plan, monkeypatch):
    monkeypatch.setattr(Quartic, "facts", Facts(smoothness=100))
    with pytest.raises(InputError, match="Quartic declares smoothness=100"):
        experiment_of(plan("task=quartic"))


def test_the_quartic_meets_its_l0_and_l1_exactly_at_two():
    problem, x = Quartic(dim=1), torch.linspace(-50, 50, 1001, dtype=torch.float64)[:, None]
    curvature = torch.vmap(torch.func.hessian(problem.f))(x).flatten()
    gap = (problem.facts.l0 + problem.facts.l1 * problem.gradient(x).abs().flatten() - curvature).numpy()
    assert (gap.min(), abs(x[np.argmin(gap)].item())) == pytest.approx((0, 2), abs=1e-9)
    assert not problem.facts.assumptions["Zhou 4.2"]

import json
import math
import shutil
from pathlib import Path

import pytest
from scipy import stats

from bench.cli import main
from bench.results.folder import folder_of
from tests.reports.made_up import STEPS, Results
from tests.running import ROOT, run

# G∞ = 2, √ε = 3, L = 3, Δ = 7 and √(1 − β) = ½, for which test_zhou.py has M₁, M₂ and M₃ by hand.
RMSPROP = {"clip": "null", "optimizer.lr": 0.1, "optimizer.eps": 9, "optimizer.beta": 0.75}
MEASURED = {
    **{"g_inf": 2.0, "s": 0.25 + math.log(2) / math.log(STEPS), "smoothness": 2.5, "sharpness": 3.0},
    **{"initial_gap": 7.0, "noise_top_variance": 4.0, "noise_tail_index_low": 9.0, "noise_variance": 5.0},
    **{"gradient_alignment": 1.0, "gradient_alignment_low": 0.9, "gradient_alignment_high": 1.1},
}
NORMS = (0.1, 0.2, 0.3, 0.4, 0.5)
BIASED = {"gradient_alignment": 0.86, "gradient_alignment_low": 0.8, "gradient_alignment_high": 0.92}


@pytest.fixture
def verified(tmp_path, capsys):
    """Makes up runs in five dimensions with these average squared norms, and returns what verify finds."""

    def verify(*arguments, norms=NORMS, optimizer="rmsprop", settings=(), metrics=(), error=0.001):
        chosen = (RMSPROP if optimizer == "rmsprop" else {"clip": "null"}) | dict(settings)
        overrides = [f"{key}={value}" for key, value in chosen.items()]
        runs = Results(tmp_path).add(optimizer, [100 + norm for norm in norms], *overrides)
        for each, norm in zip(runs, norms, strict=True):
            summary = folder_of(each).read_summary()
            if summary["status"] == "finished":
                own = MEASURED | {"avg_sq_grad_norm": norm, "avg_sq_grad_norm_se": error} | dict(metrics)
                folder_of(each).write_summary(summary | {"metrics": own, "dimension": 5})
        assert main(["verify", f"runs={tmp_path}", *arguments, "--json"]) == 0
        (found,) = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["runs"]
        return found

    return verify


def statuses(found):
    return {each["name"]: each["status"] for each in found["assumptions"]}


def test_the_measured_constants_go_into_both_bounds(verified, tmp_path, capsys):
    found = verified()
    mean, tail = found["claims"]
    assert [(each["name"], each["outcome"]) for each in (mean, tail)] == [
        ("zhou_4.5", "holds"),
        ("zhou_5.4", "holds"),
    ]
    terms = [70 / (STEPS * 0.1), (40 / 3 + 20) * 5 / STEPS, 0.1 * 120 * 5 / STEPS**0.25]
    assert [*mean["terms"].values(), mean["bound"]] == pytest.approx([*terms, sum(terms)])
    assert mean["dominant_term"] == "αM₃d/T^(½−s)"
    assert mean["interval"] == pytest.approx(stats.ttest_1samp(NORMS, 0).confidence_interval())
    assert tail["bound"] == pytest.approx(140 / 120 + (80 / 3 + 16) * 5 / STEPS + 40 / STEPS**0.25)
    assert [tail["measured"], tail["interval"][1]] == pytest.approx([0.3, 0.502], abs=1e-3)
    assert "δ = 0.1 needs 24 more seeds" in tail["reason"]
    assert [each["measured"] for each in tail["comparisons"][1:]] == [None] * 4
    assert set(statuses(found).values()) == {"consistent"}

    assert main(["verify", f"runs={tmp_path}"]) == 0
    text = capsys.readouterr().out
    assert all(part in text for part in ("0.3 [0.1037, 0.4963]", "10.92", "αM₃d/T^(½−s), 93%", "never prove"))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"norms": [100 + norm for norm in NORMS]}, "Above the bound"),
        ({"norms": (*NORMS, math.nan)}, "1 of 6 diverged"),
        ({"norms": (math.nan, math.nan)}, "Every seed diverged"),
        ({"norms": (0.1,)}, "more seed"),
        ({"error": 20.0}, "Not clearly below"),
        ({"settings": {"optimizer.lr": 1}}, "trivial bound of 20"),
        ({"metrics": {"smoothness": None, "sharpness": None}}, "smoothness: run with measure=[smoothness]"),
        ({"metrics": {"avg_sq_grad_norm": None}}, "probes.strata"),
    ],
)
def test_a_run_never_violates_a_bound(verified, changes, reason):
    for claim in verified(**changes)["claims"]:
        assert claim["outcome"] == "inconclusive"
        assert reason in claim["reason"]
        assert "violated" not in json.dumps(claim)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"settings": {"clip": 5}}, "no clipping"),
        ({"settings": {"optimizer.weight_decay": 0.01}}, "no weight decay"),
        ({"settings": {"schedule": "cosine"}}, "a constant step size"),
        ({"settings": {"schedule.warmup": 10}}, "a constant step size"),
        ({"settings": {"lr_scale.head": 2}}, "no lr_scale"),
        ({"settings": {"optimizer.eps": 0}}, "ε > 0"),
        ({"optimizer": "amsgrad", "settings": {"optimizer.beta1": 0.9, "optimizer.beta2": 0.5}}, "β₁ < √β₂"),
        ({"optimizer": "torch_rmsprop"}, "not about torch_rmsprop"),
        ({"metrics": BIASED}, "contradict Li H3"),
        ({"metrics": {"noise_tail_index": 2.5}}, "contradict Zhou 4.1"),
    ],
)
def test_what_makes_a_claim_not_applicable(verified, changes, reason):
    claims = verified(**changes)["claims"]
    assert {(each["outcome"], reason in each["reason"]) for each in claims} == {("not_applicable", True)}


@pytest.mark.parametrize(
    ("measure", "lacking", "cure"),
    [
        ("[]", ["noise_top_variance", "smoothness", "sharpness"], "run with measure=[noise,smoothness]."),
        ("[smoothness]", ["noise_top_variance"], "run with measure=[noise,smoothness]."),
        ("[smoothness,noise]", ["noise_top_variance"], "run with probes.strata and probes.draws raised"),
        ("[smoothness,noise]", ["initial_gap"], "run with a task that declares lower_bound"),
    ],
)
def test_the_setting_that_is_named_is_one_that_the_runs_lack(verified, measure, lacking, cure):
    _, tail = verified(settings={"measure": measure}, metrics=dict.fromkeys(lacking))["claims"]
    assert cure in tail["reason"]
    assert tail["reason"].count("run with") == 1


def test_the_evidence_of_a_small_sample_says_how_little_it_shows(verified):
    lacking = dict.fromkeys(["gradient_alignment"])
    *_, tails, bias = (each["reason"] for each in verified(metrics=lacking)["assumptions"])
    assert "one of index above 9 could be missed" in tails
    assert "is between 0.9 and 1.1," in bias


def test_too_few_samples_of_the_noise_ask_for_more_probes(verified):
    found = verified(settings={"measure": "[noise]"}, metrics={"noise_tail_index_low": None})
    assert found["assumptions"][2]["reason"].startswith("Run with probes.strata and probes.draws raised")


def test_l_is_at_least_the_sharpness_on_the_way(verified):
    assert verified(metrics={"sharpness_peak": 8.0})["constants"]["smoothness"] == 8


def test_only_the_quantiles_limit_the_step_size_by_the_noise(verified):
    mean, tail = verified(metrics={"noise_top_variance": 46.0})["claims"]  # 2ασ² = 9.2 > ε
    assert (mean["outcome"], tail["reason"]) == ("holds", "Not met: α ≤ ε/(2σ²).")


def test_the_step_size_of_remark_4_4_is_constant(verified):
    found = verified(settings={"schedule": "zhou"})
    assert found["constants"]["alpha"] == pytest.approx(0.1 / math.sqrt(5 * STEPS))


@pytest.mark.parametrize(("off", "status"), [(1, "consistent"), (2, "contradicted")])
def test_one_seed_in_five_may_be_a_false_alarm(verified, off, status):
    """Of five 95% intervals, one or more miss 23% of the time, and two or more 2.3%."""
    verified()
    assert statuses(verified(norms=NORMS[:off], metrics=BIASED))["unbiased gradients"] == status


def test_a_users_claim(verified):
    claim = f"claims={Path(__file__).with_name('own_claims.py')}:Descent"
    (found,) = verified(claim, optimizer="sgd", settings={"optimizer.lr": 0.1})["claims"]
    assert (found["outcome"], found["dominant_term"]) == ("holds", "noise")
    assert found["bound"] == pytest.approx(14 / 120 + 3 * 0.1 * 5)


def test_a_real_run(tmp_path, capsys, quick_plugins):
    task = f"task={ROOT / 'examples/my_task.py'}:Spirals"
    settings = (
        "optimizer=adagrad",
        "steps=12",
        "evaluations=1",
        "measure=[smoothness]",
        "wandb.mode=disabled",
    )
    summary = run(tmp_path, task, *settings)
    assert main(["verify", f"runs={tmp_path}", "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["runs"]
    assert found["constants"]["dim"] == summary["optimizer_memory"] / 4  # AdaGrad keeps a float a weight
    assert (
        found["claims"][0]["bound"] > found["claims"][0]["measured"] == summary["metrics"]["avg_sq_grad_norm"]
    )
    assert statuses(found)["sub-Gaussian noise"] == "not_measured"


def test_a_folder_of_format_1_is_read_and_left_as_it_is(tmp_path, capsys, monkeypatch):
    shutil.copytree(ROOT / "tests/formats/1", tmp_path / "results")
    monkeypatch.chdir(tmp_path)

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = files()
    assert main(["verify", "runs=results", "--json"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["runs"]
    assert (found["optimizer"], found["seeds"]) == ("sgdm", 2)
    assert set(statuses(found).values()) == {"not_measured"}  # its g_inf is that after clipping
    assert files() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["runs=nowhere"], "holds no runs"),
        ([f"runs={ROOT / 'tests/formats/1'}", "seeds=20"], "Remove seeds="),
        ([f"runs={ROOT / 'tests/formats/1-stopped'}"], "no neural run that has ended"),
    ],
)
def test_wrong_input(arguments, message, capsys):
    assert main(["verify", *arguments]) == 2
    assert message in capsys.readouterr().err

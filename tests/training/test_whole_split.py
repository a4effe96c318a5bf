"""A task's own metrics: computed over a whole split, and followed in their good direction."""

import json

import pandas as pd
import pytest
from scipy.stats import mannwhitneyu

import bench
from bench.cli import main
from bench.errors import InputError
from tests.running import launch, merged, only_folder, run, statuses, stored, weights
from tests.training import classifiers
from tests.training.test_resume import one_step_at_a_time

pytestmark = pytest.mark.usefixtures("quick_plugins")


def words(task, *more):
    base = (f"task={classifiers.__file__}:{task}", "optimizer=sgd", "optimizer.lr=1", "iterate=last")
    return merged(*base, "accelerator=cpu", "wandb.mode=disabled", *more)


def by_hand(results, validation_size=601):
    """F1 from its counts, and the AUROC as the Mann-Whitney statistic."""
    expected = {}
    for split, (points, labels) in {
        "val": classifiers.examples(validation_size, 1),
        "test": classifiers.examples(700, 2),
    }.items():
        said, true = points + weights(results).item() > 0, labels == 1
        expected[f"{split}_f1"] = float(2 * (said & true).sum() / (said.sum() + true.sum()))
        wins = mannwhitneyu(points[true], points[~true]).statistic
        expected[f"{split}_auroc"] = float(wins / (true.sum() * (~true).sum()))
    return expected


def assert_right(results, **sizes):
    expected, metrics = by_hand(results, **sizes), only_folder(results).read_summary()["metrics"]
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    return metrics


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        (words("Returns"), 256),
        (words("Returns"), 7),
        (words("OnlyHolds"), 256),
        (words("Calls"), 256),
        (words("Collects"), 256),
        (words("Collects", "task.calls=true"), 100),
    ],
)
def test_f1_and_auroc_are_those_of_the_whole_split(tmp_path, arguments, rows, monkeypatch):
    monkeypatch.setattr("datamodules.shuffled.EVALUATION_BATCH", rows)
    assert "warnings" not in run(tmp_path, *arguments)
    assert_right(tmp_path)


def test_two_ranks_count_each_example_once(tmp_path):
    assert statuses(launch(2, tmp_path, *words("Returns", "task.size=513"))) == [0, 0]
    metrics = assert_right(tmp_path, validation_size=513)
    assert (metrics["val_examples"], metrics["test_examples"]) == (513, 700)


def test_training_probes_and_splits_do_not_leak_into_each_other(tmp_path):
    run(tmp_path / "whole", *words("AlsoInTraining"))
    assert assert_right(tmp_path / "whole")["val_examples"] == 601
    assert [row["trained on"] for row in stored(tmp_path / "whole")["history"]] == [16, 32, 48, 64]
    one_step_at_a_time(tmp_path / "broken", *words("AlsoInTraining"))
    assert stored(tmp_path / "broken") == stored(tmp_path / "whole")


def test_a_checkpoint_holds_no_scored_example(tmp_path):
    sizes = []
    for size in (300, 30_000):
        run(tmp_path / str(size), *words("Returns", f"task.size={size}"))
        sizes.append(only_folder(tmp_path / str(size)).checkpoint.stat().st_size)
    assert sizes[1] < sizes[0] + 1000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (words("Mistaken", "task.how=plain"), "plain number.*Return the torchmetrics object itself"),
        (words("Mistaken", "task.how=twice"), "two values from self.f1 on one batch"),
        (words("Mistaken", "task.how=reset"), "leave out reset"),
        (words("Mistaken", "task.how=fresh"), "does not hold. Make it once in __init__"),
        (words("Mistaken", "task.how=empty"), "Call its update"),
        (words("Mistaken", "task.how=classes"), "'f1' is not one number"),
        (words("Misdeclares"), "which way 'f1' is better"),
    ],
)
def test_what_would_give_a_wrong_score_is_refused(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, *arguments)


def test_a_number_made_from_a_metric_is_that_of_the_whole_split(tmp_path):
    summary = run(tmp_path, *words("Derives"))
    assert "warnings" not in summary
    factors = {"f1": 100, "item": 1, "beside": 1, "harmonic": 1, "running": 1, "formula": 100}
    for split in ("val", "test"):
        found = [summary["metrics"][f"{split}_{name}"] / factor for name, factor in factors.items()]
        assert found == pytest.approx([by_hand(tmp_path)[f"{split}_f1"]] * 6, abs=1e-6)


def test_a_number_made_from_the_state_of_a_metric_is_warned_of(tmp_path):
    (warning,) = run(tmp_path, *words("Mistaken", "task.how=state"))["warnings"]
    assert "updates self.other and does not return it" in warning


def test_a_plain_score_that_is_no_mean_is_warned_of(tmp_path):
    (warning,) = run(tmp_path, *words("Functional"))["warnings"]
    assert "'f1' is averaged over batches" in warning


def test_the_best_weights_have_the_largest_objective(tmp_path):
    summary = run(tmp_path, *words("Returns", "iterate=best", "evaluations=4", "optimizer.lr=6"))
    curve = [row["val_f1"] for row in only_folder(tmp_path).read_history()]
    assert summary["metrics"]["val_f1"] == max(curve) > curve[-1]


@pytest.mark.usefixtures("in_this_process")
def test_tuning_ranking_and_quantiles_follow_a_metric_that_is_better_high(tmp_path, capsys):
    shared = [word for word in words("Returns", "probes.strata=0") if not word.startswith("optimizer")]
    shared.append(f"results={tmp_path}")
    assert main(["tune", *shared, "optimizer=sgd", "trials=4", "seeds=3", "search.lr.log=[0.01,2]"]) == 0
    assert main(["sweep", *shared, "optimizer=adam", "optimizer.lr=1e-6", "seeds=3"]) == 0
    runs = bench.load(tmp_path)
    trials, fresh = runs[runs["trial"]], runs[~runs["trial"] & (runs["optimizer"] == "sgd")]
    tried = trials.groupby("group")["val_f1"].median()
    assert tried[fresh["group"].iloc[0]] == tried.max() > tried.min()

    capsys.readouterr()
    assert main(["report", f"results={tmp_path}", "figures=0", "--json"]) == 0
    (table,) = json.loads(capsys.readouterr().out)["tables"]
    first, second = table["rows"]
    assert (table["metric"], first["label"]) == ("test_f1", "sgd")
    assert first["median"] == fresh["test_f1"].median() > second["median"]
    quantiles = pd.read_csv(tmp_path / "report" / "quantiles.csv")
    worst = quantiles.query("label == 'sgd' and metric == 'test_f1' and delta == 0.1")["value"].item()
    assert worst == pytest.approx(fresh["test_f1"].min())
    assert fresh["test_f1"].min() < fresh["test_f1"].max()

import json

import pytest

from bench.config.builtin_names import names
from bench.config.catalog import find_optimizer, find_task
from bench.config.specs import OptimizerSpec
from bench.results.folder import folder_of
from bench.results.manifest import pending
from bench.sweeps.grid import Block
from bench.sweeps.local import Local
from bench.sweeps.options import TuneOptions
from bench.sweeps.request import read_request
from bench.sweeps.result import Launch, SweepResult
from bench.sweeps.space import Range, search_space, trial_points
from bench.sweeps.tuning import plan_tuning
from tests.sweeps.commands import QUADRATIC, call, document, refusal


def tuning_of(*arguments):
    request = read_request(list(arguments), TuneOptions)
    return plan_tuning(request.settings, request.options, Local(1).configure)


def test_tune_chooses_on_trials_and_scores_on_fresh_seeds(tmp_path):
    arguments = [*QUADRATIC, "optimizer=sgdm,adagrad", "seeds=6", "workers=1"]
    found = document("tune", tmp_path, *arguments, "trials=4")
    assert [run["optimizer"] for run in found["trials"]] == ["sgdm"] * 4 + ["adagrad"] * 4
    records = [json.loads(path.read_text()) for path in (tmp_path / "tuning").iterdir()]
    assert len(records) == 2
    for record in records:
        trials = [run for run in found["trials"] if run["optimizer"] == record["optimizer"]]
        best = min(trials, key=lambda run: run["metrics"].get(run["objective"], float("inf")))
        (fresh,) = (run for run in found["runs"] if run["optimizer"] == record["optimizer"])
        assert record["winner"] == best["group"] == fresh["group"]
        assert (record["trials"], record["fresh_seeds"]) == (4, [0, 1, 2, 3, 4, 5])
        assert (fresh["seed"], fresh["seeds"]) == (0, 6)
        assert record["trial_seeds"] == [best["seed"]]
        assert best["seed"] > 10**7

    assert "is the best of 4 trials" in call("tune", tmp_path, *arguments, "trials=4").text
    more = document("tune", tmp_path, *arguments, "trials=9", "dry_run=true")
    assert (more["planned"], more["done"]) == (18, 8)
    (table,) = document("report", tmp_path, "figures=0")["tables"]
    assert [row["seeds"] for row in table["rows"]] == [6, 6]


@pytest.mark.parametrize(
    ("results", "winner", "words"),
    [
        ([0.9, 0.5, 0.6], 0, "lr=0.1 is the best of 3 trials, with validation accuracy 90.00%"),
        (["diverged", 0.1, 0.05], 1, "At an edge of what was tried: lr"),
        (["diverged"] * 3, None, "all 3 trials diverged"),
        ([0.9, "crashed", 0.6], None, "no winner until 1 more of its 3 trials"),
    ],
)
def test_the_choice_is_made_on_validation_data_and_a_whole_budget(tmp_path, results, winner, words):
    ranges = ["search.lr.log=[0.001,10]", "optimizer.momentum=0.9"]
    tuning = tuning_of("task=cifar10", "optimizer=sgdm", "trials=3", f"results={tmp_path}", *ranges)
    plan = tuning.trial_plan()
    assert [run.config.optimizer.settings["lr"] for run in plan.runs] == [0.1, 1, 0.01]
    for run, result in zip(plan.runs, results, strict=True):
        scores = isinstance(result, float) and {"val_accuracy": result, "test_accuracy": 1 - result}
        ending = {"status": "finished", "metrics": scores} if scores else {"status": result}
        folder_of(run).write_summary(pending(run.heading()) | ending)
    (choice,) = tuning.choose(SweepResult(plan, Launch()))
    assert words in choice.sentence
    assert choice.winner == (None if winner is None else plan.runs[winner].configuration)
    assert ("edge" in choice.sentence) == (winner == 1)
    assert len(list(tmp_path.glob("tuning/*"))) == (winner is not None)


@pytest.mark.parametrize(("seeds", "diverged", "winner"), [(2, 1, 1), (4, 2, 1), (4, 1, 0), (3, 1, 0)])
def test_a_trial_that_diverged_on_half_of_its_seeds_cannot_win(tmp_path, seeds, diverged, winner):
    tuning = tuning_of("optimizer=sgdm", "trials=2", f"trial_seeds={seeds}", f"results={tmp_path}")
    plan = tuning.trial_plan()
    for index, run in enumerate(plan.runs):
        ending = {"status": "finished", "metrics": {"val_loss": 1.0 if index < seeds else 2.0}}
        folder_of(run).write_summary(
            pending(run.heading()) | ({"status": "diverged"} if index < diverged else ending)
        )
    (choice,) = tuning.choose(SweepResult(plan, Launch()))
    assert choice.winner == tuning.searches[0].trials[winner]


def test_two_searches_of_one_optimizer_are_told_apart(tmp_path):
    tuning = tuning_of("optimizer=sgdm,adagrad", "clip=1,null", "trials=1", f"results={tmp_path}")
    choices = tuning.choose(SweepResult(tuning.trial_plan(), Launch()))
    assert [choice.sentence.partition(":")[0] for choice in choices] == [
        f"ptb_small {name} clip={clip}" for name in ("sgdm", "adagrad") for clip in (1, "null")
    ]


@pytest.mark.parametrize(
    ("span", "middle"),
    [
        (Range("log", [1e-4, 1]), 0.01),
        (Range("linear", [0, 0.9]), 0.45),
        (Range("log_complement", [0.9, 0.999]), 0.99),
        (Range("linear", [0.99990, 0.99998]), 0.99994),
        (Range("choice", ["a", "b", "c"]), "b"),
        (Range("log", [2, 50], is_whole=True), 10),
    ],
)
def test_the_middle_of_each_form(span, middle):
    assert span.at(0.5) == middle


@pytest.mark.parametrize("task", ["ptb_small", "cifar10", "quadratic"])
def test_every_optimizer_gets_distinct_trials_that_more_trials_keep(task):
    for name in names("optimizer"):
        space = search_space(Block(find_task(task), find_optimizer(name), {}, {}))
        points = trial_points(space, 40, name)
        assert len({str(point) for point in points}) == 40
        assert trial_points(space, 7, name) == points[:7]


def test_a_plugin_that_declares_no_space_is_searched_around_its_step_size():
    plugin = OptimizerSpec(kind="optimizer", name="m.py:Mine", source="", settings={"lr": 0.3, "beta": 0.9})
    assert search_space(Block(find_task("ptb"), plugin, {}, {})) == {"lr": Range("log", [0.01, 9])}


def test_ranges_for_one_optimizer_in_a_file_and_on_the_command_line(tmp_path):
    text = "optimizer: [sgdm, adagrad]\nsearch: {lr: {log: [1e-3, 1e-1]}}\nsgdm.search.lr.linear: [1, 3]\n"
    (tmp_path / "e.yaml").write_text(text)

    def first_step_sizes(*arguments):
        tuning = tuning_of(f"experiment={tmp_path / 'e.yaml'}", "trials=1", *arguments)
        return [search.trials[0].config.optimizer.settings["lr"] for search in tuning.searches]

    assert first_step_sizes() == [2, 0.01]
    assert first_step_sizes("search.lr={log:[1,100]}") == [10, 10]
    assert first_step_sizes("sgdm.search.lr.choice=[5]") == [5, 0.01]
    assert first_step_sizes("sgdm.lr=7") == [7, 0.01]
    (tmp_path / "e.yaml").write_text("optimizer: {name: sgdm, lr: 7}\n")
    assert first_step_sizes("search.lr.log=[1,100]") == [10]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("seed=3", "chooses its own seeds"),
        ("search.lr=[1,2]", "search.lr.log=[low,high]"),
        ("search.lr.log=[0,1]", "0 < low < high"),
        ("search.lr.log=[2,1]", "0 < low < high"),
        ("search.momentum.linear=[0,2]", "should be a number in [0, 1)"),
        ("search.lrr.log=[1,2]", "Did you mean 'lr'"),
        ("search.lr.log=[1,2] optimizer.lr=1", "both a value and a range"),
        ("search.lr.log=[1,2] search.lr.linear=[3,4]", "two ranges"),
        ("optimizer.lr=1 optimizer.momentum=0", "nothing to tune"),
        ("search.lr.choice=[1,2] optimizer.momentum=0", "only 2 points"),
        ("trials=10000 steps=range(1,100)", "the limit is 200,000"),
    ],
)
def test_wrong_searches_get_one_line(tmp_path, arguments, cause):
    assert cause in refusal("tune", tmp_path, "optimizer=sgdm", *arguments.split())

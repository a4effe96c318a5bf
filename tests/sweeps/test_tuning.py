import json

import pandas as pd
import pytest

import bench
from bench.config.builtin_names import names
from bench.results.folder import RunFolder, folder_of
from bench.results.manifest import pending
from bench.sweeps.grid import blocks
from bench.sweeps.local import Local
from bench.sweeps.options import TuneOptions
from bench.sweeps.request import read_request
from bench.sweeps.result import Launch, SweepResult
from bench.sweeps.tuning import plan_tuning
from tests.sweeps import tuned
from tests.sweeps.commands import QUADRATIC, ROOT, call, document, numbers, refusal

pytestmark = pytest.mark.usefixtures("quick_plugins")
TASK = (f"task={tuned.__file__}:Decayed", "accelerator=cpu", "wandb.mode=disabled")


def tuning_of(*arguments):
    request = read_request(list(arguments), TuneOptions)
    return plan_tuning(blocks(request.settings), request.options, Local(1).configure)


def first_trials(*arguments):
    return [run.config for run in next(tuning_of(*arguments).stages(1)).runs]


def decided(tuning, endings):
    """Returns the runs of a search of one round, and its decisions if the runs end so."""
    stages = tuning.stages(1)
    plan = next(stages)
    for run, ending in zip(plan.runs, endings, strict=False):
        folder_of(run).write_summary(pending(run.heading()) | ending)
    with pytest.raises(StopIteration) as end:
        stages.send(SweepResult(plan, Launch()))
    return plan.runs, end.value.value


def test_tune_chooses_on_trials_and_scores_on_fresh_seeds(tmp_path):
    arguments = [*QUADRATIC, "optimizer=sgdm,adagrad", "seeds=6", "workers=1"]
    found = document("tune", tmp_path, *arguments, "trials=7")
    assert (
        sorted((run["optimizer"] for run in found["trials"]), reverse=True) == ["sgdm"] * 7 + ["adagrad"] * 7
    )
    records = [json.loads(path.read_text()) for path in (tmp_path / "tuning").iterdir()]
    assert len(records) == 2
    for record in records:
        trials = [run for run in found["trials"] if run["optimizer"] == record["optimizer"]]
        best = min(trials, key=lambda run: run["metrics"].get(run["objective"], float("inf")))
        (fresh,) = (run for run in found["runs"] if run["optimizer"] == record["optimizer"])
        assert record["winner"] == best["group"] == fresh["group"]
        assert (record["trials"], record["fresh_seeds"]) == (7, [0, 1, 2, 3, 4, 5])
        assert (fresh["seed"], fresh["seeds"]) == (0, 6)
        assert record["trial_seeds"] == [best["seed"]]
        assert best["seed"] > 10**7

    assert "is the best of 7 trials" in call("tune", tmp_path, *arguments, "trials=7").text
    more = document("tune", tmp_path, *arguments, "trials=9", "dry_run=true")
    assert (more["planned"], more["done"]) == (18, 14)
    document("tune", tmp_path, *arguments, "trials=7", "seeds=50", "dry_run=true")  # it must promise no seeds
    (table,) = document("report", tmp_path, "figures=0")["tables"]
    assert [(row["seeds"], row["missing"]) for row in table["rows"]] == [(6, 0)] * 2


@pytest.mark.usefixtures("in_this_process")
def test_the_winner_is_the_finalist_with_the_best_mean_over_three_seeds(tmp_path):
    arguments = [*TASK, "optimizer=sgd,adamw", "trials=10", "seeds=1"]
    assert (
        "best 2 trials of each search are repeated" in call("tune", tmp_path, *arguments, "dry_run=true").text
    )
    found = document("tune", tmp_path, *arguments)
    assert (len(found["trials"]), len(found["repeats"])) == (20, 8)
    table = bench.load(tmp_path).query("trial")
    for record in found["tuning"]:
        own = table[table["group"].isin(record["trial_groups"])]
        losses = own.pivot(index="group", columns="seed", values="val_loss")
        assert [*losses] == [10**9, 10**9 + 1, 10**9 + 2] == record["trial_seeds"] + record["repeat_seeds"]
        assert set(losses.dropna().index) == set(losses[10**9].nsmallest(2).index)
        assert record["winner"] == losses.dropna().mean(axis=1).idxmin()
    document("report", tmp_path, "figures=0")
    assert set(pd.read_csv(tmp_path / "report" / "settings.csv")["seeds"]) == {1}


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
    ranges = ["search.lr.log=[0.001,10]", "optimizer.momentum=0.9", "optimizer.weight_decay=0"]
    tuning = tuning_of("task=cifar10", "optimizer=sgdm", "trials=3", f"results={tmp_path}", *ranges)
    endings = [
        {"status": "finished", "metrics": {"val_accuracy": result, "test_accuracy": 1 - result}}
        if isinstance(result, float)
        else {"status": result}
        for result in results
    ]
    runs, (choice,) = decided(tuning, endings)
    assert [run.config.optimizer.settings["lr"] for run in runs] == [0.1, 1, 0.01]
    assert words in choice.sentence
    assert choice.winner == (None if winner is None else runs[winner].configuration)
    assert ("edge" in choice.sentence) == (winner == 1)
    choice.save()
    assert len(list(tmp_path.glob("tuning/*"))) == (winner is not None)


@pytest.mark.parametrize(("seeds", "diverged", "winner"), [(2, 1, 1), (4, 2, 1), (4, 1, 0), (3, 1, 0)])
def test_a_trial_that_diverged_on_half_of_its_seeds_cannot_win(tmp_path, seeds, diverged, winner):
    settings = ["optimizer=sgdm", "search.lr.log=[1,2]", "trials=2", f"trial_seeds={seeds}"]
    endings = [
        {"status": "diverged"}
        if index < diverged
        else {"status": "finished", "metrics": {"val_loss": 1 + (index >= seeds)}}
        for index in range(2 * seeds)
    ]
    runs, (choice,) = decided(tuning_of(*settings, f"results={tmp_path}"), endings)
    assert choice.winner == runs[winner * seeds].configuration


def test_two_searches_of_one_optimizer_are_told_apart(tmp_path):
    _, choices = decided(tuning_of("optimizer=sgdm,adagrad", "clip=1,null", f"results={tmp_path}"), [])
    assert [choice.sentence.partition(":")[0] for choice in choices] == [
        f"ptb_small {name} clip={clip}" for name in ("sgdm", "adagrad") for clip in (1, "null")
    ]


@pytest.mark.parametrize("task", ["ptb_small", "cifar10", "quadratic"])
def test_a_role_has_one_range_for_all_optimizers(task):
    plugins = "torch.optim:AdamW,torch.optim:SGD,torch.optim:RMSprop"
    spans = {}
    for entrant in tuning_of(f"task={task}", f"optimizer={','.join(names('optimizer'))},{plugins}").entrants:
        assert entrant.space.given == []
        assert entrant.space.step_size
        for key, role in entrant.space.roles.items():
            kind = entrant.base.weight_decay["kind"] if role == "weight_decay" else role
            spans.setdefault(kind, []).append(entrant.space.ranges[key])
    assert all(span == own[0] for own in spans.values() for span in own)
    decays = {kind: spans[kind][0].values for kind in ("coupled", "decoupled") if kind in spans}
    assert decays == ({"coupled": [2.5e-5, 0.01], "decoupled": [0.001, 0.4]} if task == "cifar10" else {})


def test_a_range_or_a_value_reaches_a_role_in_every_spelling():
    both = ["optimizer=adamw,torch.optim:AdamW", "search.lr.log=[1,100]", "trials=1"]
    ours, theirs = first_trials(*both, "search.beta1.linear=[0,0.8]", "optimizer.betas.1=0.95")
    assert [ours.optimizer.settings[key] for key in ("beta1", "beta2")] == [0.4, 0.95]
    assert theirs.optimizer.settings["betas"] == [0.4, 0.95]
    ours, theirs = first_trials(
        *both, "search.betas.0.linear=[0,0.8]", "AdamW.betas=[0.5,0.6]", "AdamW.search.betas.0.choice=[0.1]"
    )
    assert (ours.optimizer.settings["beta1"], theirs.optimizer.settings["betas"]) == (0.4, [0.1, 0.6])


def test_whole_numbers_are_searched_as_such():
    """`k` is annotated, `period` has a whole default and range, and a `share` of 1 is any number."""
    ranges = ["search.lr.log=[0.01,1]", "search.period.log=[2,50]", "search.share.linear=[0,1]", "trials=7"]
    trials = first_trials(*QUADRATIC, f"optimizer={tuned.__file__}:Lookahead", *ranges)
    kinds = {key: {type(each.optimizer.settings[key]) for each in trials} for key in ("k", "period", "share")}
    assert kinds == {"k": {int}, "period": {int}, "share": {float}}
    assert {each.optimizer.settings["k"] for each in trials} == {3, 5, 6, 7, 8, 9}  # the second trial keeps 6


@pytest.mark.usefixtures("in_this_process", "quick_plugins")
def test_a_roles_scale_can_be_searched_and_the_winners_command_makes_it_again(tmp_path):
    task = [f"task={ROOT}/tests/training/roles.py:HeadFirst", "optimizer=sgd", "optimizer.weight_decay=0"]
    ranges = ["optimizer.lr=0.01", "lr_scale.head=2", "search.lr_scale.embedding.log=[1,100]"]
    found = document("tune", tmp_path, *task, *ranges, "probes.strata=0", "trials=3", "seeds=1")
    scales = [run["config"]["lr_scale"] for run in found["trials"]]
    assert scales[0] == {"embedding": 10, "head": 2}
    assert len({each["embedding"] for each in scales}) == 3
    (winner,) = found["runs"]
    assert document("sweep", tmp_path, *winner["command"], "seeds=1")["runs"][0]["id"] == winner["id"]


@pytest.mark.usefixtures("in_this_process")
def test_the_warmup_can_be_searched_as_a_fraction(tmp_path):
    ranges = ["schedule=wsd", "search.schedule.warmup.linear=[0,0.2]", "search.lr.log=[0.01,0.1]"]
    found = document("tune", tmp_path, *QUADRATIC, "optimizer=sgd", *ranges, "trials=4", "seeds=1")
    warmups = [run["config"]["schedule"]["warmup"] for run in found["trials"]]
    assert warmups[0] == 0.1
    assert len(set(warmups)) > 2
    assert all(0 <= warmup <= 0.2 for warmup in warmups)


@pytest.mark.usefixtures("in_this_process")
def test_the_recipe_can_be_searched_and_the_winners_command_makes_it_again(tmp_path):
    ranges = ["search.clip.log=[0.1,10]", "search.schedule.warmup.linear=[0,8]", "schedule=step"]
    ranges += ["search.schedule.gamma.log=[0.01,1]", "search.schedule.milestones.0.linear=[0.1,0.7]"]
    found = document("tune", tmp_path, *QUADRATIC, "optimizer=sgdm,adagrad", *ranges, "trials=10", "seeds=3")
    configs = [run["config"] for run in found["trials"] if run["optimizer"] == "sgdm"]
    middle = {"name": "step", "warmup": 4, "milestones": [0.4, 0.75], "gamma": 0.1}
    assert (configs[0]["clip"], configs[0]["schedule"]) == (1, middle)
    refining = [each for each in configs if (each["clip"], each["schedule"]) != (1, middle)]
    assert refining == configs[-len(refining) :] and len(refining) >= 3  # all that follow the bracket
    for values in ({each["clip"] for each in refining}, {each["schedule"]["gamma"] for each in refining}):
        assert len(values) == len(refining)
    assert {type(each["schedule"]["warmup"]) for each in configs} == {int}
    for winner in found["runs"]:
        assert document("sweep", tmp_path, *winner["command"], "seeds=3")["runs"][0]["id"] == winner["id"]


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("budget", ["trials=6", "trials=4 search.lr.log=[0.01,1]"])
def test_a_setting_without_effect_is_named_and_is_not_called_best(tmp_path, budget):
    arguments = [*QUADRATIC, f"optimizer={tuned.__file__}:IgnoresStepSize", *budget.split(), "seeds=2"]
    text = call("tune", tmp_path, *arguments).text
    assert "IgnoresStepSize: lr has no effect" in text
    assert "best" not in text
    assert document("tune", tmp_path, *arguments)["tuning"][0]["no_effect"] == ["lr"]


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("task", [TASK, (*QUADRATIC, "steps=24", "evaluations=8")], ids=["neural", "batch"])
def test_halving_pauses_weak_trials_and_resumes_the_others_exactly(tmp_path, task):
    arguments = [*task, "optimizer=sgdm", "search.lr.log=[1e-3,0.1]", "trials=10", "trial_seeds=2", "seeds=1"]
    halved = document("tune", tmp_path / "a", *arguments, "method=halving")
    steps = sorted({run["group"]: (run["steps"], run["status"]) for run in halved["trials"]}.values())
    assert steps == [(6, "paused")] * 8 + [(12, "paused"), (24, "finished")]
    (record,) = halved["tuning"]
    assert record["budget_steps"] == 2 * (8 * 6 + 12 + 24) + 2 * 2 * 6  # two finalists, repeated twice
    assert record["finished_groups"] == [record["winner"]]
    assert document("status", tmp_path / "a")["counts"]["pending"] == 0
    (table,) = document("report", tmp_path / "a", "figures=0")["tables"]
    assert [row["seeds"] for row in table["rows"]] == [1]

    resumed, unbroken = (document("tune", tmp_path / name, *arguments)["trials"] for name in "ab")
    assert numbers(resumed) == numbers(unbroken)
    for run in resumed:
        histories = [RunFolder.of(tmp_path / name, run["id"]).read_history() for name in "ab"]
        assert histories[0] == histories[1]
    for name in "ab":  # with all trials finished, halving still chooses as it did
        assert document("tune", tmp_path / name, *arguments, "method=halving")["tuning"] == [record]


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("method", ["full", "halving"])
def test_a_search_that_is_stopped_anywhere_goes_on_with_the_same_trials(tmp_path, monkeypatch, method):
    arguments = [*QUADRATIC, "optimizer=sgdm,adagrad", "trials=8", "seeds=2", f"method={method}"]
    unbroken = document("tune", tmp_path / "a", *arguments)
    launch = Local.launch

    def launch_three(launcher, plan, *rest):
        if missing := plan.missing():
            launch(launcher, type(plan)(missing[:3], plan.seeds), *rest)
        return Launch(signal=15 * bool(missing))

    monkeypatch.setattr(Local, "launch", launch_three)
    stops = 0
    while (answer := call("tune", tmp_path / "b", *arguments, "--json")).status == 143:
        stops += 1
    assert stops >= 7
    assert answer.json["tuning"] == unbroken["tuning"]
    assert numbers(answer.json["runs"]) == numbers(unbroken["runs"])


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize("more", [QUADRATIC, (*QUADRATIC, "trial_seeds=3"), (*TASK, "method=halving")])
def test_a_trial_that_the_constructor_rejects_is_the_worst(tmp_path, more):
    arguments = [*more, f"optimizer={tuned.__file__}:Choosy", "trials=6", "seeds=1"]
    found = document("tune", tmp_path, *arguments)
    rejected = [
        run["config"]["optimizer"]["lr"] for run in found["trials"] if "at most" in run.get("cause", "")
    ]
    assert rejected == [1, 100]
    assert found["runs"][0]["config"]["optimizer"]["lr"] in (0.1, 0.01)
    assert document("report", tmp_path, "figures=0")["corrupt"] == []

    answer = call("tune", tmp_path, *arguments, "optimizer.sane=false")
    assert answer.status == 1
    assert "all 6 trials diverged" in answer.text
    assert "lr must be at most 0.5" in answer.text
    assert "lr must be at most 0.5" in refusal("sweep", tmp_path, *QUADRATIC, arguments[-3], "optimizer.lr=1")


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(
    ("task", "optimizer", "cause"),
    [
        ("Fragile", "sgd", "the scale is out of range"),
        ("Decayed", f"{tuned.__file__}:Bold", "without overflow"),
    ],
)
def test_a_wild_step_size_does_not_hold_up_the_search(tmp_path, task, optimizer, cause):
    found = document(
        "tune",
        tmp_path,
        *TASK,
        f"task={tuned.__file__}:{task}",
        f"optimizer={optimizer}",
        "trials=6",
        "seeds=1",
    )
    (wild,) = (run for run in found["trials"] if run["config"]["optimizer"]["lr"] == 100)
    assert wild["status"] == "diverged"
    assert cause in wild["cause"]


def test_a_step_size_of_an_unknown_name_is_asked_for(tmp_path):
    arguments = [*QUADRATIC, f"optimizer={tuned.__file__}:OddlyNamed", "dry_run=true"]
    assert 'roles = {"gain": "step_size"}' in refusal("tune", tmp_path, *arguments)
    assert document("tune", tmp_path, *arguments, "search.gain.log=[1e-3,1]")["planned"] == 20


@pytest.mark.usefixtures("in_this_process")
def test_an_idle_step_size_is_found_among_settings_that_matter(tmp_path):
    optimizer = f"optimizer={tuned.__file__}:IgnoresStepSizeOnly"
    (record,) = document("tune", tmp_path, *QUADRATIC, optimizer, "search.lr.log=[1e-3,1]", "trials=4")[
        "tuning"
    ]
    assert record["no_effect"] == ["lr"]
    assert "lr" not in record["edge"]


@pytest.mark.usefixtures("in_this_process")
def test_halvings_budget_is_the_steps_that_it_takes_and_leaves_no_trial_missing(tmp_path):
    """Of 24 steps, the first and third of 7 evaluations follow steps 4 and 11."""
    settings = ["steps=24", "evaluations=7", "optimizer=sgd", "search.lr.log=[1e-3,1]", "trials=10"]
    found = document("tune", tmp_path, *QUADRATIC, *settings, "method=halving")
    taken = sum(run["steps"] * run["seeds"] for run in (*found["trials"], *found["repeats"]))
    assert found["tuning"][0]["budget_steps"] == taken == 8 * 4 + 11 + 24 + 2 * 2 * 4
    document("report", tmp_path, "figures=0")
    tried = pd.read_csv(tmp_path / "report" / "settings.csv")
    assert (tried["missing"].sum(), tried["stopped_early"].sum()) == (0, 9)


def test_the_command_line_outranks_a_files_value_or_range_in_each_form(tmp_path):
    text = "optimizer: torch.optim:Adam\noptimizer.betas.0: 0.3\nclip: 2\n"
    text += "search.schedule.warmup.linear: [0, 10]\n"
    (tmp_path / "e.yaml").write_text(text)
    (filed,) = first_trials(f"experiment={tmp_path / 'e.yaml'}", "optimizer.lr=1", "trials=1")
    assert (filed.optimizer.settings["betas"][0], filed.clip, filed.schedule.settings["warmup"]) == (
        0.3,
        2,
        5,
    )
    typed = ["optimizer.betas=[0.5,0.6]", "search.clip.log=[1,100]", "schedule.warmup=7", "optimizer.lr=1"]
    (found,) = first_trials(f"experiment={tmp_path / 'e.yaml'}", *typed, "trials=1")
    assert (found.optimizer.settings["betas"], found.clip, found.schedule.settings["warmup"]) == (
        [0.5, 0.6],
        10,
        7,
    )


def test_an_optimizer_that_the_tasks_decay_cannot_reach_is_named(tmp_path):
    optimizers = f"optimizer=sgdm,torch.optim:Rprop,{tuned.__file__}:two_kinds"
    answer = call("sweep", tmp_path, "task=cifar10", optimizers, "dry_run=true")
    assert "two_kinds's weight decay is coupled for some weights only" in answer.errors
    assert "torch.optim:Rprop has no weight_decay, so it trains cifar10 without" in answer.errors


def test_ranges_for_one_optimizer_in_a_file_and_on_the_command_line(tmp_path):
    text = "optimizer: [sgdm, adagrad]\nsearch: {lr: {log: [1e-3, 1e-1]}}\nsgdm.search.lr.linear: [1, 3]\n"
    (tmp_path / "e.yaml").write_text(text)

    def first_step_sizes(*arguments):
        arguments = (f"experiment={tmp_path / 'e.yaml'}", "trials=1", *arguments)
        return [trial.optimizer.settings["lr"] for trial in first_trials(*arguments)]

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
        ("trials=5", "Give trials=6 or more"),
        ("method=halving evaluations=3", "Give evaluations=4 or more"),
        ("method=half", "'full' or 'halving'"),
        ("search.batch_size.choice=[10,20]", "Write batch_size=a,b"),
        ("search.task.hidden.log=[10,20]", "Write task.hidden=a,b"),
        ("search.warmup.linear=[0,9]", "Did you mean 'schedule.warmup'"),
        ("search.schedule.gamma.log=[0.1,1]", "Did you mean 'schedule.warmup'"),
        ("search.schedule.warmup=[0,9]", "search.schedule.warmup.log=[low,high]"),
        ("search.schedule.warmup.linear=[-5,5]", "a whole number of steps, or a fraction"),
        ("search.schedule.warmup.linear=[0.1,20]", "or fractions below 1"),
        ("search.schedule.warmup.linear=[0,1]", "or fractions below 1"),
        ("search.schedule.warmup.linear=[0,1.5]", "a whole number of steps, or a fraction"),
        ("schedule.warmup=1.5", "a whole number of steps, or a fraction"),
        ("schedule=wsd schedule.decay=0", "in (0, 1]"),
        ("search.lr_scale.head.linear=[0,1]", "lr_scale.head=0: the value should be greater than 0"),
        ("search.lr_scale.heads.log=[1,2]", "Did you mean 'lr_scale.head'"),
        ("search.lr_scale.head=[1,2]", "search.lr_scale.head.log=[low,high]"),
        ("task=quadratic search.lr_scale.head.log=[0.5,2]", "no roles"),
        ("search.clip.linear=[-1,1]", "clip=-1: the value should be greater than 0"),
        ("search.clip.log=[1,2] clip=1", "both a value and a range"),
        ("optimizer=torch.optim:Adam search.betas.0.linear=[0,2]", "should be a number in [0, 1)"),
        ("optimizer=torch.optim:Adam search.betas.linear=[0,0.9]", "search.betas.0"),
        ("search.lr.logg=[1,2]", "search.lr.log=[low,high]"),
        ("max_seeds=9", "the limit of seeds=auto"),
        ("seeds=many", "seeds=many"),
        ("trials=10000 steps=range(1,100)", "the limit is 200,000"),
    ],
)
def test_wrong_searches_get_one_line(tmp_path, arguments, cause):
    assert cause in refusal("tune", tmp_path, "optimizer=sgdm", *arguments.split())

"""`diagnostics()` of tasks, optimizers and rules, on neural tasks and on problems with known answers."""

import warnings

import pandas as pd
import pytest

from bench.cli import main
from bench.errors import InputError, RunWarning
from bench.lab.problems.quadratic import Quadratic
from bench.measures import Measurement
from bench.tasks.next_token import NextToken
from tests.running import Command, launch, merged, only_folder, run, statuses, stored
from tests.tracking.folders import offline_runs
from tests.training import diagnosed
from tests.training.emulated_graphs import emulate
from tests.training.test_resume import one_step_at_a_time

pytestmark = pytest.mark.usefixtures("quick_plugins")
FILE = diagnosed.__file__
HERE = ("accelerator=cpu", "wandb.mode=disabled")
ODD_NAME = "<b>=$x_1$/../%"


def words(task, optimizer="sgd", *more):
    own = ("optimizer=sgd", "optimizer.lr=1") if optimizer == "sgd" else (f"optimizer={FILE}:{optimizer}",)
    return merged(f"task={FILE}:{task}", *own, *HERE, *more)


def curve(results, name):
    return [row[name] for row in only_folder(results).read_history() if name in row]


def test_they_reach_the_history_the_export_the_figures_and_wandb(tmp_path):
    assert Command(tmp_path, *words("Watched", "Reports", "wandb.mode=offline")).wait() == 0
    expected = {
        "a": [-1, -2, -3, -4],
        "mean example": [3.5] * 4,
        ODD_NAME: [7] * 4,
        "first": [-1, -2, -3, -4],
    }
    assert {name: curve(tmp_path, name) for name in expected} == expected
    (logged,) = offline_runs(tmp_path)
    assert {name: [row[name] for row in logged.history] for name in expected} == expected

    assert main(["export", f"results={tmp_path}"]) == main(["report", f"results={tmp_path}"]) == 0
    assert pd.read_csv(tmp_path / "export" / "histories.csv")[list(expected)].to_dict("list") == expected
    figures = {path.name for path in (tmp_path / "report").rglob("*diagnostic*.png")}
    assert figures == {f"watched-diagnostic-{name}.png" for name in ("a", "mean-example", "b-x_1", "first")}
    page = (tmp_path / "report" / "index.html").read_text()
    assert "&lt;b&gt;=$x_1$/../%" in page
    assert ODD_NAME not in page


def test_a_long_run_has_them_at_its_first_step_and_the_curves_points(tmp_path):
    run(tmp_path, *words("Slope", "Reports", "steps=400", "probes.strata=0"))
    assert curve(tmp_path, "first") == [-1, *range(-2, -401, -2)]


def test_ranks_are_averaged(tmp_path):
    assert statuses(launch(2, tmp_path, *words("Watched", "Reports"))) == [0, 0]
    assert curve(tmp_path, "mean example") == [3.5] * 4
    assert curve(tmp_path, "first") == [-1, -2, -3, -4]


def test_they_leave_no_trace_and_resume_exactly(tmp_path):
    run(tmp_path / "plain", *words("Dropping", "Jittery"))
    run(tmp_path / "watched", *words("Meddling", "JitteryMeddling"))
    one_step_at_a_time(tmp_path / "broken", *words("Meddling", "JitteryMeddling"))
    watched = stored(tmp_path / "watched")
    assert stored(tmp_path / "broken") == watched
    assert len(set(curve(tmp_path / "watched", "drawn"))) == 5
    for row in watched["history"]:
        for name in ("output", "drawn", "energy", "jitter"):
            del row[name]
    assert watched == stored(tmp_path / "plain")


@pytest.mark.parametrize(
    ("optimizer", "last"),
    [
        ("Wraps", {"outer": 3, "first": -4}),
        ("side_by_side", {"first/1": -4, "first/2": -8}),
        ("Sums", {"f": 16, "sum": 8, "mean square": 2, "rate": 1}),
    ],
)
def test_wrappers_and_rules(tmp_path, optimizer, last):
    assert run(tmp_path, *words("Slope", optimizer))["diagnostics"] == list(last)
    assert {name: curve(tmp_path, name)[-1] for name in last} == last


def test_a_rule_whose_step_is_replayed(tmp_path, tiny_gpt, monkeypatch):
    arguments = (*tiny_gpt, f"optimizer={FILE}:Sums", "optimizer.lr=0.01", "steps=4", "schedule=cosine")
    run(tmp_path / "plain", *arguments)
    emulate(monkeypatch)
    assert "update" in run(tmp_path / "graphs", *arguments)["plan"]["graphs"]
    for name in ("f", "mean square"):
        assert curve(tmp_path / "graphs", name) == pytest.approx(curve(tmp_path / "plain", name), rel=1e-4)
    assert curve(tmp_path / "graphs", "rate") == curve(tmp_path / "graphs", "lr")


def test_a_task_that_has_them_is_not_replayed(tmp_path, tiny_gpt, monkeypatch):
    emulate(monkeypatch)
    monkeypatch.setattr(NextToken, "diagnostics", lambda _: {"one": 1}, raising=False)
    assert run(tmp_path, *tiny_gpt, "steps=2")["plan"]["graphs"] == []


def test_a_layer_may_have_that_name(tmp_path):
    assert "diagnostics" not in run(tmp_path, *words("NamesALayerSo"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (words("Faulty", "sgd", "task.name=lr"), "task's diagnostic 'lr' has a name that adabench uses"),
        (words("Faulty", "sgd", "task.name=val_loss"), "'val_loss' has a name that adabench uses"),
        (words("Faulty", "sgd", "task.name=seed"), "'seed' has a name that adabench uses"),
        (
            words("Faulty", "Reports", "task.name=first", "task.value=1"),
            "'first' has the name of one of the task's",
        ),
        (words("Faulty", "sgd", "task.value=[1,2]"), "'x' is a list. Return one real number"),
        (words("Slope", "Misspells"), "takes 'totl'.*did you mean 'total'"),
        (words("Slope", "Misspells", "task=quadratic"), "takes 'totl'.*did you mean 'total'"),
    ],
)
def test_a_fault_at_the_first_step_is_refused(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message) as raised:
        run(tmp_path, *arguments)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("fault", "message", "kept"),
    [
        (
            "task.value=5",
            "keys of diagnostics() changed at step 3, in 'x'",
            {"x": [5, 5], "a": [-1, -2, -3, -4]},
        ),
        ("task.value=[1]", "At step 3: The task's diagnostic 'x' is a", {"x": [], "a": [-1, -2, -3, -4]}),
        ("task.raises=true", "raised ZeroDivisionError", {"x": [], "a": [-1, -2]}),
    ],
)
def test_a_later_fault_is_one_line_and_loses_no_run(tmp_path, capsys, fault, message, kept):
    with warnings.catch_warnings():
        warnings.simplefilter("always", RunWarning)
        assert run(tmp_path, *words("Faulty", "sgd", "task.since=3", fault))["status"] == "finished"
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {name: curve(tmp_path, name) for name in kept} == kept


class WritesFirst(Measurement):
    def history(self, t, is_curve_point, is_last):
        return {"first": 9} if is_last else {}

    def results(self, t):
        return {}


def test_one_that_a_measurement_also_writes_is_kept_apart(tmp_path, capsys):
    run(tmp_path, *words("Slope", "Reports", f"measure=[{__file__}:WritesFirst]"))
    assert "A measurement also writes 'first'" in capsys.readouterr().err
    assert (curve(tmp_path, "first"), curve(tmp_path, "diagnostics/first")) == ([9], [-1, -2, -3, -4])


KNOWN = ("task=quadratic", "task.dim=3", "task.condition=1", "steps=6", "optimizer.lr=0.3", *HERE)


def batch_history(results, *arguments):
    assert main(["sweep", f"results={results}", *merged(*KNOWN, "seeds=11", *arguments)]) == 0
    return pd.DataFrame(only_folder(results).read_history())


@pytest.mark.usefixtures("in_this_process")
@pytest.mark.parametrize(
    ("optimizer", "fast"), [("Sums", True), ("Sums", False), ("ReadsItsSums", True), ("ReportsF", True)]
)
def test_each_seed_of_a_batch_has_its_own_value(tmp_path, optimizer, fast, monkeypatch):
    """This quadratic is ‖x‖²/2, so each diagnostic is the training loss of its seed."""
    monkeypatch.setattr(Quadratic, "diagnostics", lambda _, x: {"own": x.square().sum() / 2}, raising=False)
    history = batch_history(tmp_path, f"optimizer={FILE}:{optimizer}", f"fast={fast}")
    assert (history["f_q10"] < history["f_q90"]).all()
    for name in ("f", "own"):
        for end in ("", "_q10", "_q90"):
            assert history[name + end].tolist() == pytest.approx(
                history[f"train_loss{end}"].tolist(), rel=1e-5
            )


@pytest.mark.usefixtures("in_this_process")
def test_seeds_do_not_share_a_random_number(tmp_path):
    history = batch_history(tmp_path, f"optimizer={FILE}:DrawsInPython")
    assert (history["drawn_q10"] < history["drawn_q90"]).all()


def test_on_a_problem_with_known_answers_they_leave_no_trace_and_resume(tmp_path):
    plain = run(tmp_path / "plain", *KNOWN, f"optimizer={FILE}:Jittery")
    assert (
        run(tmp_path / "watched", *KNOWN, f"optimizer={FILE}:JitteryMeddling")["metrics"] == plain["metrics"]
    )
    one_step_at_a_time(tmp_path / "broken", *KNOWN, f"optimizer={FILE}:JitteryMeddling")
    assert curve(tmp_path / "broken", "jitter") == curve(tmp_path / "watched", "jitter") != []

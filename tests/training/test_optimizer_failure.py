"""An exception of the optimizer's own code is a result, and its state is its memory."""

import signal
from dataclasses import replace
from pathlib import Path

import pytest

from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import WorkError
from bench.launch.execute import execute
from bench.launch.signals import Stop
from bench.results.folder import folder_of
from tests.running import PLUGINS, custom, launch, only_folder, run, statuses

pytestmark = pytest.mark.usefixtures("quick_plugins")
FAILING = Path(__file__).with_name("failing.py")
RAISES = custom("Linear", f"optimizer={FAILING}:Raises")
CAUSE = "the optimizer raised an exception at step 3: AssertionError: exploded"


def batch(results, *arguments, seeds=12):
    place = (f"results={results}", "accelerator=cpu", "wandb.mode=disabled")
    return replace(resolve(parse_single(["task=quadratic", *place, *arguments])), seeds=seeds)


@pytest.mark.parametrize("where", ["step", "hook"])
def test_the_optimizers_exception_ends_the_run_as_diverged(tmp_path, where):
    summary = run(tmp_path, *RAISES, f"optimizer.where={where}")
    assert (summary["status"], summary["steps"]) == ("diverged", 2)
    assert summary["cause"].startswith(CAUSE) and "failing.py, line" in summary["cause"]
    log = only_folder(tmp_path).log.read_text()
    assert "Traceback" in log
    assert run(tmp_path, *RAISES, f"optimizer.where={where}")["cause"] == summary["cause"]
    assert only_folder(tmp_path).log.read_text() == log  # it was not made again


@pytest.mark.parametrize("error", ["memory", "disk"])
def test_a_fault_of_the_machine_inside_the_step_is_no_result(tmp_path, error):
    with pytest.raises(WorkError, match="exploded"):
        run(tmp_path, *RAISES, f"optimizer.error={error}")


def test_a_fault_of_the_task_inside_a_closure_is_no_result(tmp_path):
    with pytest.raises(WorkError, match="the task's own fault"):
        run(tmp_path, *custom("Linear", f"task={FAILING}:Fragile", f"optimizer={PLUGINS}:LooksAhead"))
    assert only_folder(tmp_path).read_summary()["steps"] == 0


def test_an_exception_on_one_rank_is_the_result_of_all(tmp_path):
    ranks = launch(2, tmp_path, *RAISES, "optimizer.only_rank=1")
    assert statuses(ranks) == [0, 0]
    summary = only_folder(tmp_path).read_summary()
    assert summary["status"] == "diverged" and summary["cause"].startswith(CAUSE)


@pytest.mark.parametrize(
    ("optimizer", "is_stopped"), [("Guard", False), ("Guard", True), ("GuardRule", False)]
)
def test_in_a_batch_only_the_seeds_that_raise_diverge(tmp_path, optimizer, is_stopped):
    """Plain SGD tells which seeds meet a gradient above the limit, and where the others end."""
    common = ("task.dim=1", "task.distance=0", "steps=6", "optimizer.lr=0.1")
    plain = batch(tmp_path, *common, "optimizer=sgd")
    execute(plain)
    expected = folder_of(plain).read_seeds()
    limit = expected["g_inf"].median()
    raised = expected["g_inf"] > limit

    guarded = batch(tmp_path, *common, f"optimizer={FAILING}:{optimizer}", f"optimizer.limit={limit}")
    if is_stopped:
        stop = Stop()
        summary = execute(guarded, stop, lambda steps, _: steps == 5 and stop.request(signal.SIGTERM))
        assert summary["status"] == "interrupted"
    summary, seeds = execute(guarded), folder_of(guarded).read_seeds()
    assert (summary["status"], summary["diverged"], summary["plan"]["stacked"]) == ("finished", 6, False)
    assert (seeds["status"] == "diverged").tolist() == raised.tolist() == seeds["cause"].notna().tolist()
    assert seeds["cause"][raised].str.contains("AssertionError: exploded").all()
    assert seeds["test_loss"][~raised].tolist() == pytest.approx(expected["test_loss"][~raised].tolist())


def test_one_seed_of_a_problem_keeps_its_cause(tmp_path):
    summary = execute(batch(tmp_path, f"optimizer={FAILING}:Guard", "optimizer.limit=0", seeds=1))
    assert summary["status"] == "diverged" and "at step 1: AssertionError: exploded" in summary["cause"]


@pytest.mark.parametrize(
    ("optimizer", "bytes_a_weight"), [("sgd", 0), ("sgdm", 4), ("amsgrad", 12), (f"{FAILING}:Hoards", 20)]
)
def test_the_state_is_counted_exactly(tmp_path, optimizer, bytes_a_weight):
    """The network has (4 + 1)·16 + 2·16 + 17 = 129 weights."""
    summary = run(tmp_path, *custom("Regression", f"optimizer={optimizer}", "steps=2"))
    assert summary["optimizer_memory"] == 129 * bytes_a_weight
    for fast in ("true", "false"):
        arguments = (f"optimizer={optimizer}", "task.dim=5", "steps=2", f"fast={fast}")
        assert execute(batch(tmp_path / fast, *arguments, seeds=2))["optimizer_memory"] == 5 * bytes_a_weight

"""A resumed optimizer takes the unbroken run's steps, or refuses to go on."""

import pytest
import torch

from bench.errors import InputError
from optimizers import OptimizerError
from optimizers.toy_run import ToyRun, kept_generators
from tests.optimizers import stateful
from tests.running import custom, run
from tests.training.test_resume import one_step_at_a_time


@pytest.fixture(autouse=True)
def _keep_generators():
    with kept_generators():
        yield


def resumed_twice(name, path):
    """Earlier runs stay alive, so that no later one gets their addresses."""
    runs = [ToyRun(f"{stateful.__name__}:{name}", {}) for _ in range(3)]
    for before, after in zip(runs, runs[1:], strict=False):  # noqa: RUF007
        before.run(3)
        before.save(path)
        after.load(path)
    return runs[-1].run(3)


@pytest.mark.parametrize(
    "name",
    [
        *("ById", "ByAddressInText", "SavesById", "SavesByRandomKey", "MissesCounter", "SavesLossily"),
        *("SavesTheTime", "Wraps", "Draws", "KeepsOddObjects", "SharesWithAHook", "HasAScheduler"),
        *("RebuildsItsCounter", "stock_with_a_counter", "MakesThingsLate", "CachesAnIterator"),
    ],
)
def test_it_resumes_to_the_unbroken_runs_bits(tmp_path, name):
    unbroken = ToyRun(f"{stateful.__name__}:{name}", {}).run(9)
    assert torch.equal(resumed_twice(name, tmp_path / "checkpoint.pt"), unbroken)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Counts", "holds a range_iterator in optimizer.counter, .* not_saved"),
        ("ForgetsItsCounter", "holds a range_iterator in optimizer.counter"),
        ("SavesMoreThanItLoads", "does not get 'count' of its state_dict back"),
    ],
)
def test_what_would_be_lost_is_named(tmp_path, name, cause):
    with pytest.raises(OptimizerError, match=cause):
        resumed_twice(name, tmp_path / "checkpoint.pt")


@pytest.mark.parametrize("name", ["SavesById", "MissesCounter"])
@pytest.mark.parametrize("task", [custom("Regression", "steps=4"), ["task=quadratic", "steps=4"]])
def test_a_real_run_trusts_an_own_state_dict(tmp_path, quick_plugins, name, task):
    arguments = [*task, f"optimizer={stateful.__file__}:{name}", "wandb.mode=disabled"]
    unbroken = run(tmp_path / "unbroken", *arguments)
    assert one_step_at_a_time(tmp_path / "broken", *arguments) > 1
    assert run(tmp_path / "broken", *arguments)["metrics"] == unbroken["metrics"]


def test_a_real_run_is_refused_in_one_line(tmp_path, quick_plugins):
    arguments = custom("Linear", f"optimizer={stateful.__file__}:SavesMoreThanItLoads")
    with pytest.raises(InputError, match=r"^The optimizer does not get 'count' .* afresh\.$"):
        one_step_at_a_time(tmp_path, *arguments)

"""What an optimizer's hooks see, and what a second pass moves."""

from pathlib import Path

import pytest
from torch.optim.optimizer import register_optimizer_step_post_hook

from tests.running import custom, only_folder, run, stored
from tests.training.test_resume import DROPOUT, one_step_at_a_time

pytestmark = pytest.mark.usefixtures("quick_plugins")
WATCHERS = Path(__file__).with_name("watchers.py")


@pytest.mark.parametrize(("late", "steps_seen"), [("false", 24), ("true", 23)])
def test_hooks_see_each_training_batch_and_nothing_else(tmp_path, late, steps_seen):
    arguments = custom("Regression", f"optimizer={WATCHERS}:CountsPasses", f"optimizer.late={late}")
    run(tmp_path / "bare", *arguments, "probes.strata=0", "evaluations=1")
    seen = []
    note = lambda optimizer, *_: seen.append(optimizer.param_groups[0].get("seen"))  # noqa: E731
    with register_optimizer_step_post_hook(note):
        run(tmp_path / "measured", *arguments, "probes.strata=6", "evaluations=8")
    assert seen[-1] == 1 + 2 * steps_seen  # a forward and a backward hook
    assert stored(tmp_path / "measured")["weights"] == stored(tmp_path / "bare")["weights"]


@pytest.mark.parametrize("more", ["accumulate=1", "accumulate=2", "precision=fp16"])
@pytest.mark.parametrize("family", ["batch_norm", "carried_state"])
def test_a_second_pass_moves_no_state_and_is_counted(tmp_path, tiny_text, family, more):
    arguments = custom("Regression") if family == "batch_norm" else [*tiny_text, *DROPOUT]
    arguments += [more, "optimizer.lr=0.1", "steps=6", "evaluations=2"]
    once = run(tmp_path / "once", *arguments, "optimizer=torch.optim:SGD")
    one_step_at_a_time(tmp_path / "twice", *arguments, f"optimizer={WATCHERS}:TwoPasses")
    assert stored(tmp_path / "twice") == stored(tmp_path / "once")
    batches = 6 + once["metrics"].get("skipped_steps", 0)
    twice = only_folder(tmp_path / "twice").read_summary()
    assert (once["gradient_evaluations"], twice["gradient_evaluations"]) == (batches, batches + 6)


def test_a_closures_gradients_are_counted_on_a_problem_with_known_answers(tmp_path):
    arguments = ("task=quadratic", "steps=6", "evaluations=2", "wandb.mode=disabled")
    assert run(tmp_path, *arguments)["gradient_evaluations_at"] == [[3, 3], [6, 6]]
    twice = run(tmp_path, *arguments, "optimizer=tests.lab.plugins:Extragradient")
    assert (twice["gradient_evaluations_at"], twice["gradient_evaluations"]) == ([[3, 6], [6, 12]], 12)

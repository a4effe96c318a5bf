"""Problems with known answers as runs: their folders, resuming, compiling and refusals."""

import json
import math
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bench
from bench.errors import InputError
from bench.lab import chunk
from bench.launch.execute import execute
from bench.launch.signals import Stop
from bench.results.folder import folder_of
from optimizers.compiled import can_compile
from tests.lab.test_batch import HALVING
from tests.running import PLUGINS

OVERFLOWING = ("task.dim=1", "task.distance=0", "optimizer=sgd", "optimizer.lr=3", "steps=64")


def test_one_seed_has_its_own_metrics_and_history(plan):
    run = plan(*HALVING, "evaluations=2")
    summary = execute(run)
    assert (summary["status"], summary["steps"], summary["iterate_step"]) == ("finished", 4, 4)
    assert summary["metrics"]["avg_sq_grad_norm"] == 7
    assert [step for step, _ in summary["training_seconds_at"]] == [2, 4]
    assert folder_of(run).read_history()[1] == {
        "step": 2,
        "lr": 0.5,
        "train_loss": 2,
        "val_loss": 2,
        "sq_grad_norm": 16,
        "sq_minibatch_grad_norm": 16,
        "growth": math.sqrt(80),
    }
    assert {path.name for path in folder_of(run).path.iterdir()} == {
        "summary.json",
        "history.jsonl",
        "log.txt",
        "metrics.json",
    }


def test_divergence_is_a_result(plan):
    """|x_t| = 8·2^(t−1), and ‖∇f‖² + ‖g‖² passes float32's 2¹²⁸ at t = 62."""
    summary = execute(plan(*HALVING[:4], "optimizer.lr=3", "steps=1000"))
    assert (summary["status"], summary["steps"], summary["metrics"]) == ("diverged", 61, {})
    assert "step 62" in summary["cause"]


def test_a_batch_is_a_row_a_seed_and_counts_the_diverged_as_worst(plan, tmp_path, monkeypatch):
    monkeypatch.setattr(chunk, "MOST_SEEDS", 2)  # so that whole chunks diverge
    run = plan(*OVERFLOWING, "seed=5", seeds=21)
    summary, table = execute(run), bench.load(tmp_path)
    assert (summary["status"], summary["steps"]) == ("finished", 64)
    assert table["seed"].tolist() == list(range(5, 26))
    assert 0 < summary["diverged"] == (table["status"] == "diverged").sum() == table["test_loss"].isna().sum()
    ordered = [None if math.isnan(value) else value for value in np.sort(table["test_loss"])]
    last = folder_of(run).read_history()[-1]
    assert [last["val_loss_q10"], last["val_loss"], last["val_loss_q90"]] == [ordered[k] for k in (2, 10, 18)]
    assert summary["metrics"]["test_loss"] == ordered[10]


def test_the_history_does_not_grow_with_the_steps(plan):
    run = plan("steps=3000")
    execute(run)
    assert len(folder_of(run).read_history()) < 100


def stopped_after(run, calls):
    stop, seen = Stop(), []

    def on_progress(done, total):
        seen.append(done)
        if len(seen) > calls:
            stop.request(signal.SIGTERM)

    return execute(run, stop, on_progress)


@pytest.mark.parametrize(
    "arguments",
    [
        ("optimizer=amsgrad", "iterate=average", "schedule=cosine", "batch_size=3", "clip=2"),
        ("optimizer=adagrad_norm", "iterate=min_grad", "steps=270"),
        ("optimizer=schedule_free_adamw", "iterate=best"),
        ("optimizer=soap", "iterate=random", "schedule=step"),
        (f"optimizer={PLUGINS}:Forgetful",),
        (f"optimizer={PLUGINS}:Wrapper",),
    ],
)
def test_a_stopped_batch_resumes_bit_for_bit(plan, tmp_path, monkeypatch, quick_plugins, arguments):
    monkeypatch.setattr(chunk, "MOST_SEEDS", 2)
    monkeypatch.setattr(chunk, "MOST_OPTIMIZERS", 2)
    unbroken, broken = (plan(*arguments, f"results={tmp_path / name}", seeds=3) for name in "ab")
    expected, steps = execute(unbroken), unbroken.config.steps
    for calls in (1, steps - 3, 2, 7):  # the third ends on the first chunk's last step
        assert stopped_after(broken, calls)["status"] == "interrupted"
        monkeypatch.setattr(chunk, "MOST_SEEDS", 3)  # as on a machine with more threads
    assert execute(broken)["metrics"] == expected["metrics"]
    assert folder_of(broken).read_history() == folder_of(unbroken).read_history()
    pd.testing.assert_frame_equal(
        folder_of(broken).read_seeds(), folder_of(unbroken).read_seeds(), check_exact=True
    )
    assert not folder_of(broken).checkpoint.exists()


def test_a_kept_checkpoint_is_that_of_the_last_step(plan):
    run = plan("checkpoint.keep=true")
    execute(run)
    assert torch.load(folder_of(run).checkpoint)["session"]["steps"] == 20


def test_compiling_changes_a_batch_only_by_rounding_and_is_timed_apart(plan, tmp_path, monkeypatch):
    monkeypatch.setattr(chunk, "MOST_SEEDS", 4)
    arguments = ("optimizer=amsgrad", "task.dim=21", "schedule=cosine", "clip=3", "iterate=min_grad")
    eager, compiled = (
        plan(*arguments, f"compile={flag}", f"results={tmp_path / flag}", seeds=7)
        for flag in ("false", "true")
    )
    assert can_compile("cpu")  # which builds a kernel of its own
    torch._dynamo.utils.counters.clear()
    assert execute(eager)["timing"]["compilation"] == 0 < execute(compiled)["timing"]["compilation"]
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 1
    pd.testing.assert_frame_equal(folder_of(compiled).read_seeds(), folder_of(eager).read_seeds(), rtol=1e-4)


def test_a_run_needs_neither_a_compiler_nor_lightning(tmp_path):
    arguments = ["task=quadratic", "steps=5", "compile=true", "wandb.mode=disabled", f"results={tmp_path}"]
    code = f"import sys; from bench.cli import main; main([*{arguments}, '--json']);"
    code += "print('lightning' in sys.modules)"
    variables = os.environ | {"CXX": str(tmp_path / "no-compiler")}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=Path(bench.__file__).parents[1],
        env=variables,
        capture_output=True,
        check=True,
    )
    document, _, last = done.stdout.decode().rstrip().rpartition("\n")
    summary, has_lightning = json.loads(document), last == "True"
    assert (summary["status"], summary["timing"]["compilation"], has_lightning) == ("finished", 0, False)
    assert not summary["plan"]["compiled"]


@pytest.mark.parametrize(
    "argument",
    [
        *("epochs=2", "devices=2", "nodes=2", "accumulate=2", "precision=bf16", "precision=fp16", "data=."),
        *("probes.strata=0", "probes.draws=2", "batch_size=5000", "batch_size=0", "steps=0"),
        *("task.dim=0", "task.dim=-3", "task.dim=1.5", "task.noise=-1", "task.condition=0.5"),
        "task.distribution=cauchy",
    ],
)
def test_what_could_have_no_effect_is_refused_in_one_line_that_names_it(plan, argument):
    with pytest.raises(InputError, match=argument.partition("=")[0].partition(".")[0]) as refusal:
        plan(argument)
    assert "\n" not in str(refusal.value)

"""DDP over gloo, with real processes."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
import torch

from bench.errors import InputError
from tests.running import (
    PLUGINS,
    ROOT,
    Command,
    custom,
    free_port,
    launch,
    merged,
    only_folder,
    run,
    statuses,
    stored,
    weights,
)
from tests.waiting import wait_until

pytestmark = pytest.mark.usefixtures("quick_plugins")
REGRESSION = custom("Regression")
DESCENT = ("optimizer=sgdm", "optimizer.lr=1")


def assert_agree(first, second):
    assert only_folder(first).path.name == only_folder(second).path.name
    torch.testing.assert_close(weights(first), weights(second), rtol=1e-3, atol=1e-5)
    assert stored(first)["metrics"] == pytest.approx(stored(second)["metrics"], rel=1e-3)


def test_devices_2_agrees_with_one_device_and_logs_one_wandb_run(tmp_path, tiny_text):
    arguments = (*tiny_text, *DESCENT, "task.weight_drop=0.3")
    run(tmp_path / "one", *arguments)
    summary = run(tmp_path / "two", *arguments, "devices=2", "wandb.mode=offline")
    assert summary["environment"]["world_size"] == 2
    assert_agree(tmp_path / "one", tmp_path / "two")
    assert len(list((tmp_path / "two").rglob("*.wandb"))) == 1


def test_sam_on_two_devices_ascends_along_the_whole_batchs_gradient(tmp_path, tiny_text):
    arguments = (
        *tiny_text,
        "optimizer=sam",
        "optimizer.eps=1e-3",
        "optimizer.lr=0.05",
        "optimizer.rho=1",
        "steps=6",
    )
    run(tmp_path / "one", *arguments)
    run(tmp_path / "two", *arguments, "devices=2")
    assert_agree(tmp_path / "one", tmp_path / "two")


def test_two_nodes_as_two_torchrun_launchers(tmp_path, tiny_text):
    run(tmp_path / "one", *tiny_text, *DESCENT)
    arguments = merged(*tiny_text, *DESCENT, f"results={tmp_path / 'two'}", "checkpoint.keep=true", "nodes=2")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    torchrun += [f"--master-port={free_port()}", "--local-addr=127.0.0.1"]
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={node}", ROOT / "bench.py", *arguments, "--json"],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
        )
        for node in (0, 1)
    ]
    first, second = (node.communicate(timeout=240)[0] for node in nodes)
    assert [node.returncode for node in nodes] == [0, 0]
    assert (json.loads(first)["environment"]["world_size"], second) == (2, b"")
    assert_agree(tmp_path / "one", tmp_path / "two")


def test_with_batch_norm_the_split_is_another_run(tmp_path, tiny_images):
    whole = run(tmp_path / "whole", *tiny_images)
    accumulated = run(tmp_path / "accumulated", *tiny_images, "accumulate=2")
    ranks = launch(2, tmp_path / "shared", *tiny_images)
    assert statuses(ranks) == [0, 0]
    shared = ranks[0].summary
    assert shared["id"] != whole["id"]
    assert (whole["config"]["device_batch"], shared["config"]["device_batch"]) == (8, 4)
    for name in ("train_loss", "s", "avg_sq_grad_norm"):  # two parts of 4 are the same objective
        assert shared["metrics"][name] == pytest.approx(accumulated["metrics"][name], rel=1e-3)


def test_the_averaged_gradient_is_measured(tmp_path):
    ranks = launch(
        2, tmp_path, *custom("Linear", "task.slope=[2,0]", "task.other_rank=[0,2]", "optimizer.lr=1")
    )
    assert statuses(ranks) == [0, 0]
    metrics = ranks[0].summary["metrics"]
    assert (metrics["avg_sq_minibatch_grad_norm"], metrics["avg_sq_grad_norm"], metrics["g_inf"]) == (2, 2, 1)


def test_evaluation_pads_nothing(tmp_path):
    ranks = launch(2, tmp_path, *custom("OneInFive"))
    assert statuses(ranks) == [0, 0]
    assert ranks[0].summary["metrics"]["test_accuracy"] == pytest.approx(0.2)


@pytest.mark.parametrize("optimizer", [f"{PLUGINS}:Noisy", "torch.optim:LBFGS"])
def test_ranks_keep_equal_weights_and_draw_different_masks(tmp_path, optimizer):
    assert statuses(launch(2, tmp_path, *custom("Witness", f"optimizer={optimizer}"), NOTES=tmp_path)) == [
        0,
        0,
    ]
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in (0, 1))
    assert len(first) > 4
    for (x, mask), (other_x, other_mask) in zip(first, second, strict=True):
        assert torch.equal(x, other_x)
        assert not torch.equal(mask, other_mask)


def test_a_signal_to_one_of_three_ranks_stops_all_and_they_resume_bitwise(tmp_path):
    assert statuses(launch(3, tmp_path / "unbroken", *REGRESSION)) == [0] * 3
    for fault in ("2,step,5,SIGTERM", "1,probe,1,SIGTERM+SIGTERM"):
        assert (
            statuses(launch(3, tmp_path / "broken", *REGRESSION, FAULT=fault)) == [128 + signal.SIGTERM] * 3
        )
    assert statuses(launch(3, tmp_path / "broken", *REGRESSION)) == [0] * 3
    assert stored(tmp_path / "broken") == stored(tmp_path / "unbroken")


def stop_after_seven_steps():
    from bench.training.session import Session

    advance = Session.advance

    def stopping(session, steps, total):
        advance(session, steps, total)
        if steps == 7:
            signal.raise_signal(signal.SIGTERM)

    Session.advance = stopping


def test_a_run_goes_on_with_another_number_of_ranks(tmp_path, tiny_text):
    run(tmp_path / "unbroken", *tiny_text, *DESCENT)
    ranks = launch(2, tmp_path / "moved", *tiny_text, *DESCENT, before=stop_after_seven_steps)
    assert (statuses(ranks), ranks[0].summary["steps"]) == ([128 + signal.SIGTERM] * 2, 7)
    assert statuses(launch(3, tmp_path / "moved", *tiny_text, *DESCENT)) == [0] * 3
    assert_agree(tmp_path / "unbroken", tmp_path / "moved")


def test_processes_with_different_seeds_are_not_taken_for_one_run(tmp_path):
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": 1}
    tasks = [
        Command(tmp_path, *REGRESSION, f"seed={n}", SLURM_PROCID=n, SLURM_LOCALID=n, **shared) for n in (0, 1)
    ]
    assert statuses(tasks) == [2, 2]
    assert "independent runs" in tasks[0].stderr


def test_nan_on_one_rank_stops_all(tmp_path):
    ranks = launch(2, tmp_path, *REGRESSION, FAULT="1,step,5,nan")
    assert statuses(ranks) == [0, 0]
    assert (ranks[0].summary["status"], ranks[0].summary["cause"]) == (
        "diverged",
        "the loss was nan at step 5",
    )


def test_a_rank_that_runs_out_of_memory_ends_the_others_with_its_cause(tmp_path):
    ranks = launch(2, tmp_path, *REGRESSION, FAULT="1,step,5,memory")
    assert statuses(ranks) == [1, 1]
    summary = only_folder(tmp_path).read_summary()
    assert summary["status"] == "crashed"
    assert summary["cause"].startswith("rank 1:") and "allocate" in summary["cause"]


def test_our_launcher_passes_signals_on_reports_a_killed_rank_and_leaves_no_orphan(tmp_path):
    gate = tmp_path / "gate"

    def start():
        gate.unlink(missing_ok=True)
        command = Command(tmp_path, *REGRESSION, "steps=2000", "devices=2", FAULT="1,step,3,wait", GATE=gate)
        rank_1 = int(wait_until(lambda: gate.exists() and gate.read_text()))
        return command, rank_1, psutil.Process(command.process.pid).children()

    command, _, _ = start()
    command.process.terminate()
    gate.unlink()
    assert (command.wait(), command.summary["status"]) == (128 + signal.SIGTERM, "interrupted")

    command, rank_1, ranks = start()
    os.kill(rank_1, signal.SIGKILL)
    assert command.wait() == 1
    assert only_folder(tmp_path).read_summary()["cause"].startswith("rank 1 was killed by SIGKILL")
    assert not any(rank.is_running() for rank in ranks)

    command, _, ranks = start()
    command.process.kill()
    wait_until(lambda: only_folder(tmp_path).read_summary()["status"] == "crashed")
    wait_until(lambda: all(not rank.is_running() or rank.status() == "zombie" for rank in ranks))


def test_ranks_agree_that_a_finished_run_needs_no_work_and_that_input_is_wrong(tmp_path, tiny_text):
    summary = run(tmp_path, *tiny_text)
    ranks = launch(2, tmp_path, *tiny_text)
    assert (statuses(ranks), ranks[0].summary) == ([0, 0], summary)
    assert statuses(launch(2, tmp_path, *tiny_text, "batch_size=100000")) == [2, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["devices=3"], "Use batch_size=18 or 21"),
        (["nodes=2"], "torchrun or srun"),
        (["accumulate=8"], "16 or 24"),
    ],
)
def test_what_cannot_be_shared_is_refused(tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, "accelerator=cpu", *arguments)


def test_a_plug_in_that_knows_its_rank_still_does_after_resuming(tmp_path):
    arguments = custom("Regression", f"optimizer={PLUGINS}:Forgetful", "steps=6")
    assert statuses(launch(2, tmp_path, *arguments, FAULT="0,step,3,SIGTERM")) == [143, 143]
    assert statuses(launch(2, tmp_path, *arguments)) == [0, 0]


def test_each_rank_resumes_its_own_variables(tmp_path):
    arguments = custom("Drifts", "steps=6", "clip=null", "optimizer.lr=0.01", "probes.strata=0")
    assert statuses(launch(2, tmp_path / "unbroken", *arguments)) == [0, 0]
    assert statuses(launch(2, tmp_path / "broken", *arguments, FAULT="0,step,3,SIGTERM")) == [143, 143]
    assert statuses(launch(2, tmp_path / "broken", *arguments)) == [0, 0]
    assert stored(tmp_path / "broken") == stored(tmp_path / "unbroken")

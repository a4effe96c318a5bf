"""A failing rank ends the run with its own cause, and a slow one does not."""

import ctypes
import os
import re
import shutil
import subprocess

import pytest

from bench.launch import meeting, supervisor
from bench.launch.failures import Failure, first_cause
from bench.training.session import Session
from tests.running import ROOT, Command, custom, launch, only_folder, statuses
from tests.training.test_optimizer_failure import CAUSE, RAISES
from tests.waiting import wait_until

pytestmark = pytest.mark.usefixtures("quick_plugins")
REGRESSION = custom("Regression", "steps=6", "probes.strata=0")
CLONE_NEWNET = 0x40000000


def block(seconds=3600):
    """Keeps the interpreter's lock, so that no thread or signal handler of this process runs."""
    ctypes.PyDLL(None).sleep(seconds)


def leader_never_notices():
    """As under NCCL, rank 0 stays in a collective whose peer has gone."""
    supervisor.GRACE_SECONDS = 1
    if os.environ["RANK"] == "0":
        Session.share_failure = lambda *_: block()


@pytest.mark.parametrize(
    ("action", "cause"),
    [("memory", "rank 1: RuntimeError"), ("SIGKILL", "rank 1 was killed by SIGKILL, as when memory")],
)
def test_a_failing_rank_ends_a_peer_that_cannot_notice(tmp_path, action, cause):
    ranks = launch(2, tmp_path, *REGRESSION, FAULT=f"1,step,3,{action}", before=leader_never_notices)
    assert statuses(ranks) == [1, 1]
    summary = only_folder(tmp_path).read_summary()
    assert summary["status"] == "crashed" and summary["cause"].startswith(cause)
    assert f"error: {summary['cause']}" in ranks[0].stderr
    assert "Traceback" not in ranks[0].stderr + ranks[1].stderr


def test_an_optimizers_exception_is_still_a_result_if_the_leader_cannot_notice(tmp_path):
    ranks = launch(2, tmp_path, *RAISES, "optimizer.only_rank=1", before=leader_never_notices)
    assert statuses(ranks) == [0, 0]
    summary = only_folder(tmp_path).read_summary()
    assert summary["status"] == "diverged" and summary["cause"].startswith(CAUSE)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_task_that_is_killed_whole_is_named_by_the_other(tmp_path, victim):
    gate = tmp_path / "gate"
    ranks = launch(2, tmp_path, *REGRESSION, FAULT="1,step,3,wait", GATE=gate, before=leader_never_notices)
    wait_until(gate.exists)
    ranks[victim].process.kill()
    assert ranks[1 - victim].wait() == 1
    wait_until(lambda: only_folder(tmp_path).read_summary()["status"] == "crashed")
    assert re.search(f"error: rank {victim} .* died without a word", ranks[1 - victim].stderr)


def rank_1_cannot_load():
    from bench.launch import rank_process

    supervisor.GRACE_SECONDS = 1
    if os.environ["RANK"] == "0":
        rank_process.check_packages = lambda _: block()
    else:
        rank_process.check_packages = lambda _: bytearray(2**60)


def test_a_rank_that_fails_before_training_ends_the_others_and_leaves_no_folder(tmp_path):
    ranks = launch(2, tmp_path, *REGRESSION, before=rank_1_cannot_load)
    assert statuses(ranks) == [1, 1]
    assert ranks[0].stderr.startswith("error: rank 1: MemoryError")
    assert not (tmp_path / "runs").exists()


def slow_leader():
    meeting.SILENCE_SECONDS, supervisor.GRACE_SECONDS = 2, 0.1
    save = Session.save
    Session.save = lambda session, state: (session.ranks.leads and block(4), save(session, state))


def test_a_leader_that_is_silent_for_longer_than_every_limit_finishes(tmp_path):
    ranks = launch(2, tmp_path, *REGRESSION, before=slow_leader)
    assert (statuses(ranks), ranks[0].summary["status"]) == ([0, 0], "finished")


def test_what_another_ranks_failure_brought_about_is_not_the_cause():
    echo, abort = Failure("crashed", "reset by peer", 0, may_be_echo=True), Failure.of_exit(-6, 2)
    own, kill = Failure("crashed", "out of memory", 3), Failure.of_exit(-9, 1)
    assert str(first_cause([echo, abort, own])) == "rank 3: out of memory"
    assert first_cause([echo, own, kill]) == kill
    assert first_cause([echo, abort]) == abort


def ip(node, command):
    subprocess.run(["nsenter", f"--net=/proc/{node.pid}/ns/net", "ip", *command.split()], check=True)


@pytest.fixture
def nodes():
    """Two network namespaces, with one cable that leads nowhere on each and then one between them."""
    if os.geteuid() or not all(map(shutil.which, ("ip", "nsenter", "unshare"))):
        pytest.skip("needs root and iproute2")
    hold, pipes = ["unshare", "--net", "sh", "-c", "echo; cat"], {"stdin": -1, "stdout": -1}
    with subprocess.Popen(hold, **pipes) as first, subprocess.Popen(hold, **pipes) as second:
        for node in (first, second):
            assert node.stdout.readline()
            ip(node, "link add astray type veth peer name nowhere")
            ip(node, "address add 10.9.0.1/24 dev astray")
        ip(first, f"link add cable type veth peer name cable netns {second.pid}")
        for number, node in enumerate((first, second), start=1):
            ip(node, f"address add 10.8.0.{number}/24 dev cable")
            for name in ("lo", "astray", "nowhere", "cable"):
                ip(node, f"link set {name} up")
        yield first, second


def enter_node():
    assert ctypes.CDLL(None).setns(os.open(os.environ["NETWORK"], os.O_RDONLY), CLONE_NEWNET) == 0
    meeting.SILENCE_SECONDS, supervisor.GRACE_SECONDS = 3, 0.1


def test_ranks_meet_at_the_nodes_address_and_a_run_that_is_cut_off_crashes_and_resumes(tmp_path, nodes):
    gate, results = tmp_path / "gate", tmp_path / "results"
    step = {"SLURM_STEP_NUM_TASKS": 2, "SLURM_STEP_NUM_NODES": 2, "SLURM_STEP_NODELIST": "n[0-1]"}
    step |= {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_LOCALID": 0}
    step["PATH"] = f"{ROOT / 'tests/launch/recorded'}:{os.environ['PATH']}"

    def srun(**variables):
        arguments, shared = (
            [*REGRESSION, "checkpoint.seconds=1e-9"],
            step | variables | {"before": enter_node},
        )
        return [
            Command(results, *arguments, SLURM_PROCID=rank, NETWORK=f"/proc/{node.pid}/ns/net", **shared)
            for rank, node in enumerate(nodes)
        ]

    ranks = srun(FAULT="0,step,4,wait", GATE=gate)
    wait_until(lambda: gate.exists() or not ranks[0].process.is_alive())
    ip(nodes[1], "link set cable down")
    gate.unlink()
    assert statuses(ranks) == [1, 1]
    summary = only_folder(results).read_summary()
    assert summary["status"] == "crashed" and "cut off from the network" in summary["cause"]
    assert "error: rank 1 on " in ranks[0].stderr and "error: rank 0 at 10.8.0.1 stopped" in ranks[1].stderr

    ip(nodes[1], "link set cable up")
    ranks = srun(FAULT="0,step,4,memory")  # only three steps are left, unless it starts afresh
    assert (statuses(ranks), ranks[0].summary["status"]) == ([0, 0], "finished")

"""Which process is which rank, where the ranks meet, and which GPU each takes."""

import contextlib
import os
import pty
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bench.config.process_layout import ProcessLayout, launched_shape
from bench.config.resolve import resolve
from bench.errors import InputError, WorkError
from bench.launch import meeting
from bench.launch.meeting_point import MeetingPoint, meeting_point
from bench.launch.pool import Pool, Slot
from bench.launch.process_setup import own_gpu
from bench.launch.signals import Stop

STEP = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NODELIST": "n[0-1]"}
STEP |= {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}


@pytest.fixture
def step(monkeypatch):
    for name, value in (STEP | {"PATH": f"{Path(__file__).with_name('recorded')}:/usr/bin:/bin"}).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(("has_terminal", "shape"), [(True, {}), (False, {"devices": 2, "nodes": 2})])
def test_sruns_shell_is_no_rank_but_a_step_started_from_it_is(step, monkeypatch, has_terminal, shape):
    monkeypatch.setenv("SLURM_PTY_PORT", "40405")
    assert launched_shape() == {}
    ours, theirs = pty.openpty()
    command = ["setsid", *["--ctty"] * has_terminal, "sh", "-c", "echo; read line"]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE) as task:
        task.stdout.readline()
        monkeypatch.setenv("SLURM_TASK_PID", str(task.pid))
        found = launched_shape()
        task.kill()
    os.close(ours), os.close(theirs)
    assert found == shape


def test_nodes_with_unequal_numbers_of_tasks_are_refused(step, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_TASKS_PER_NODE", "3,1")
    with pytest.raises(InputError, match="--ntasks-per-node"):
        launched_shape()


def test_the_address_is_loopback_or_the_users_or_the_first_nodes(step, monkeypatch):
    two_nodes = ProcessLayout(0, 4, 0, 2)
    assert meeting_point(two_nodes).address == "10.8.0.1"
    monkeypatch.setenv("SLURM_STEP_NODELIST", "private")
    assert meeting_point(two_nodes).address == "private"
    monkeypatch.setenv("SLURM_STEP_NODELIST", "unknown")
    with pytest.raises(WorkError, match=r"Unable to contact .* MASTER_ADDR"):
        meeting_point(two_nodes)
    assert meeting_point(ProcessLayout(0, 4, 0, 4)).address == "127.0.0.1"
    monkeypatch.setenv("MASTER_ADDR", "10.8.0.9")
    assert meeting_point(two_nodes).address == "10.8.0.9"


def meet_all(monkeypatch, ports, *ranks):
    """Returns a future for the meeting of each rank, which is given with the size that it believes in."""
    monkeypatch.setattr(meeting, "meeting_point", lambda _: MeetingPoint("127.0.0.1", ports, "ours"))
    with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
        return [pool.submit(meeting.meet, ProcessLayout(rank, size), 1, stack) for rank, size in ranks]


@pytest.fixture
def ports():
    """One on which a silent stranger listens, and a free one."""
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        with socket.create_server(("127.0.0.1", 0)) as free:
            found = [stranger.getsockname()[1], free.getsockname()[1]]
        yield found


def test_a_busy_port_is_passed_over_or_named(monkeypatch, ports):
    leader, other = (each.result().rendezvous for each in meet_all(monkeypatch, ports, (0, 2), (1, 2)))
    assert (other.address, other.port, other.interface) == ("127.0.0.1", leader.port, "lo")
    with pytest.raises(WorkError, match=f"Port {ports[0]} .* MASTER_PORT"):
        meet_all(monkeypatch, ports[:1], (0, 2))[0].result()


def test_ranks_that_disagree_on_their_number_are_both_refused(monkeypatch, ports):
    for future in meet_all(monkeypatch, ports[1:], (0, 2), (1, 3)):
        assert isinstance(future.exception(), InputError) and "same devices" in str(future.exception())


def test_a_rank_that_never_comes_is_named(monkeypatch, ports):
    monkeypatch.setattr(meeting, "ARRIVAL_SECONDS", 0)
    with pytest.raises(WorkError, match=r"ranks 1, 2 did not reach 127\.0\.0\.1"):
        meet_all(monkeypatch, ports[1:], (0, 3))[0].result()


def test_each_rank_takes_a_gpu_of_its_own_and_must_see_those_of_its_node():
    layouts = [ProcessLayout(4 + own, 8, own, 4) for own in range(4)]
    assert [own_gpu(layout, visible=4) for layout in layouts] == [0, 1, 2, 3]
    with pytest.raises(InputError, match=r"4 ranks, but rank 4 sees 1 GPU\. .* --gpus-per-node=4 in place"):
        own_gpu(layouts[0], visible=1)
    with pytest.raises(InputError, match="finds no GPU"):
        own_gpu(ProcessLayout(), visible=0)


def test_a_job_does_not_wait_for_an_srun_that_waits_for_a_lost_node(tmp_path, monkeypatch):
    monkeypatch.setattr("bench.launch.pool.LEAVING_SECONDS", 0)
    run = resolve({"task": "quadratic", "results": str(tmp_path), "accelerator": "cpu"})
    ready, crashed = '{"kind": "ready"}', '{"kind": "crashed", "cause": "cut off", "signal": 0}'
    script = f"echo 'adabench-worker {ready}'; read run; echo 'adabench-worker {crashed}'; exec sleep 3600"
    pool = Pool([run], [Slot(prefix=("sh", "-c", script), is_reused=False)], Stop())
    pool.drain(lambda _: None, is_strict=False)
    assert pool.crashes == {run.id: "cut off"}

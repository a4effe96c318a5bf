import getpass
import math
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import bench
from bench import tracking
from bench.config.identity import Run
from bench.config.resolve import resolve
from bench.config.settings import WandbSettings
from bench.results.folder import TRIAL_SEEDS, RunFolder
from bench.results.lease import Lease
from bench.results.manifest import pending
from bench.sweeps.plan import Plan
from bench.sweeps.result import Launch, SweepResult
from bench.tracking import logs
from tests.tracking.folders import GROUP, folder_of, offline_runs, write_run
from tests.waiting import wait_until

AUTO, ONLINE, OFFLINE = (WandbSettings(mode=mode) for mode in ("auto", "online", "offline"))
ROOT = Path(bench.__file__).parent.parent


def make(results, settings, seed=0, **run):
    with tracking.follow(folder_of(results, seed), settings):
        return write_run(results, seed, **run)


def children():
    return [child for child in psutil.Process().children() if "bench.tracking.serve" in child.cmdline()]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_offline_run_has_config_curves_and_summary(tmp_path, server, capfd):
    make(tmp_path, OFFLINE)
    (logged,) = offline_runs(tmp_path)
    assert (logged.run.project, logged.run.display_name) == ("adabench", "toy rules.py:Mine seed 0")
    assert logged.config["optimizer"] == {"name": "rules.py:Mine", "lr": 0.5}
    assert [(row["_step"], row["val_loss"]) for row in logged.history] == [(1, 10), (2, 5), (5, 2)]
    assert (logged.summary["val_loss"], logged.summary["status"]) == (1.5, "finished")  # not the curve's end
    assert server.requests == []
    assert capfd.readouterr() == ("", "")


def test_five_seeds_are_five_runs_in_one_group_through_one_child(tmp_path):
    pids = set()
    for seed in range(5):
        make(tmp_path, OFFLINE, seed)
        pids |= {child.pid for child in children()}
    logged = offline_runs(tmp_path)
    assert len({run.run.run_id for run in logged}) == 5
    assert {run.run.run_group for run in logged} == {f"toy-Mine-{GROUP}"}
    assert [run.summary["test_loss"] for run in logged] == [1, 2, 3, 4, 5]
    assert len(pids) == 1


def test_a_batch_of_seeds_is_one_run(tmp_path):
    make(tmp_path, OFFLINE, seed=10, seeds=1000)
    assert [run.run.display_name for run in offline_runs(tmp_path)] == ["toy rules.py:Mine seeds 10-1009"]


def test_resuming_offline_leaves_one_run_with_each_step_once(tmp_path):
    make(tmp_path, OFFLINE, steps=range(1, 4), status="interrupted")
    (first,) = offline_runs(tmp_path)
    make(tmp_path, OFFLINE, steps=range(1, 3), status="interrupted")
    make(tmp_path, OFFLINE, steps=range(1, 400))
    (last,) = offline_runs(tmp_path)
    assert last.run.run_id == first.run.run_id
    assert [row["_step"] for row in last.history] == list(range(1, 400))


def test_resuming_online_continues_the_run_though_the_history_shrank(tmp_path, server):
    for steps, status in [
        ((0, 1, 2, 5), "interrupted"),
        ((0, 1), "interrupted"),
        ((0, 1, 2, 5, 9), "finished"),
    ]:
        make(tmp_path, AUTO, steps=steps, status=status)
    (run,) = server.runs().values()
    assert run.steps == [0, 1, 2, 5, 9]
    assert (run.state, run.summary["val_loss"], run.summary["steps"]) == ("finished", 1.5, 9)
    assert offline_runs(tmp_path) == []


def test_a_run_made_again_does_not_continue_the_deleted_ones_curves(tmp_path, server):
    shutil.rmtree(make(tmp_path, AUTO, steps=(1, 2)).path)
    make(tmp_path, AUTO, steps=(1, 3))
    assert [run.steps for run in server.runs().values()] == [[1, 2], [1, 3]]


def test_a_diverged_run_has_no_score(tmp_path, server):
    with tracking.follow(folder_of(tmp_path), AUTO):
        folder = write_run(tmp_path, status="diverged")
        folder.write_history([{"step": 1, "val_loss": 3.0}, {"step": 2, "train_loss": math.inf}])
    (run,) = server.runs().values()
    assert (run.summary["status"], run.summary.get("val_loss")) == ("diverged", None)
    assert math.isnan(float(run.history[1]["train_loss"]))


def test_a_crash_is_logged_and_still_raised(tmp_path, server):
    with pytest.raises(ZeroDivisionError), tracking.follow(folder_of(tmp_path), AUTO):
        write_run(tmp_path, status="crashed")
        raise ZeroDivisionError
    assert [(run.state, run.steps) for run in server.runs().values()] == [("failed", [1, 2, 5])]


def test_a_run_that_wrote_nothing_logs_nothing(tmp_path, server, capfd):
    with tracking.follow(folder_of(tmp_path), AUTO):
        pass
    assert (server.runs(), capfd.readouterr().err) == ({}, "")


def test_nothing_private_is_logged(tmp_path, server):
    make(tmp_path, OFFLINE, 0)
    make(tmp_path, AUTO, 1)
    (logged,) = offline_runs(tmp_path)
    everything = b"".join([logged.bytes, *server.requests]).decode("latin1")
    names = [f'"{name}"' for name in (socket.gethostname(), getpass.getuser())]
    for private in ("secret", "node17", str(tmp_path), str(ROOT), sys.prefix, "numpy", *names):
        assert private not in everything
    assert (logged.run.host, logged.run.HasField("git")) == ("", False)
    kinds = {record.WhichOneof("record_type") for record in logged.records}
    assert kinds <= {"header", "run", "telemetry", "history", "summary", "exit"}
    assert [set(run.files) for run in server.runs().values()] == [{"config.yaml", "wandb-summary.json"}]
    assert {request.split(b"/")[1].split()[0] for request in server.requests} == {
        b"graphql",
        b"files",
        b"upload",
    }


def test_an_online_run_appears_while_it_trains_and_survives_its_clients_death(tmp_path, server, capfd):
    lease = Lease(folder_of(tmp_path).path)
    with tracking.follow(folder_of(tmp_path), AUTO):
        write_run(tmp_path, steps=(1, 2), status="running")
        wait_until(lambda: [run.steps for run in server.runs().values()] == [[1, 2]])
        (child,) = children()
        for process in [*child.children(), child]:  # as Slurm does to every process of a job
            process.send_signal(signal.SIGTERM)
        write_run(tmp_path, steps=(1, 2, 3), status="interrupted")
    lease.release()
    assert [(run.steps, run.summary["status"]) for run in server.runs().values()] == [
        ([1, 2, 3], "interrupted")
    ]
    assert capfd.readouterr().err == ""


def test_a_passing_rate_limit_loses_nothing(tmp_path, server, capfd):
    refusals = {b"UpsertBucket": 429, b"wandb-history.jsonl": 429}
    server.fault = lambda _, body: next((refusals.pop(key) for key in list(refusals) if key in body), None)
    make(tmp_path, AUTO)
    assert refusals == {}
    assert [run.steps for run in server.runs().values()] == [[1, 2, 5]]
    assert capfd.readouterr().err == ""


def test_a_server_that_is_slow_at_first_is_tried_again(tmp_path, server):
    faults = ["hang"]
    server.fault = lambda _, body: faults.pop() if faults and b"UpsertBucket" in body else None
    make(tmp_path, AUTO)
    assert [run.steps for run in server.runs().values()] == [[1, 2, 5]]


@pytest.mark.parametrize(
    ("fault", "where"), [("hang", "/"), ("hang", "file_stream"), (429, "/"), (400, "file_stream")]
)
def test_a_failing_server_costs_one_line_and_no_result(tmp_path, server, capfd, monkeypatch, fault, where):
    if fault != 400:
        monkeypatch.setattr(logs, "PATIENCE_SECONDS", 0.5)
    server.fault = lambda path, _: fault if where in path else None
    with tracking.follow(folder_of(tmp_path), AUTO):
        write_run(tmp_path)
        (child,) = children()
        wait_until(child.children)
        started = [child, *child.children()]
    assert all(map(is_gone, started))
    make(tmp_path, AUTO, seed=1)
    assert [run.config["seed"] for run in offline_runs(tmp_path)] == [1]  # the next run does not wait too
    out, err = capfd.readouterr()
    assert (out, err.count("\n"), f"sync results={tmp_path}" in err) == ("", 1, True)

    server.fault = lambda *_: None
    assert tracking.sync(tmp_path, AUTO)["uploaded"] == 2
    assert [(run.steps, run.state) for run in server.runs().values()] == [([1, 2, 5], "finished")] * 2


def test_a_folder_that_cannot_be_written_does_not_fail_the_run(tmp_path, capfd):
    folder_of(tmp_path).path.mkdir(parents=True)
    (folder_of(tmp_path).path / "wandb").touch()
    assert make(tmp_path, OFFLINE).read_summary()["status"] == "finished"
    assert capfd.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("settings", [OFFLINE, AUTO], ids=["offline", "online"])
def test_quantiles_are_one_run_in_their_group_however_often_logged(tmp_path, server, settings):
    for seeds in (3, 5, 5):
        for seed in range(seeds):
            write_run(tmp_path, seed, status="diverged" if seed == 4 else "finished")
        tracking.log_quantiles({GROUP}, tmp_path, settings)
    ((group, summary),) = [
        *((run.run.run_group, run.summary) for run in offline_runs(tmp_path)),
        *((run.fields["groupName"], run.summary) for run in server.runs("quantiles").values()),
    ]
    assert (group, summary["seeds"], summary["diverged"]) == (f"toy-Mine-{GROUP}", 5, 1)
    assert (summary["test_loss/q50"], float(summary["test_loss/q50_bound"])) == (3, math.inf)
    assert (summary.get("test_loss/q90_bound"), summary["test_loss/q90_more_seeds"]) == (None, 24)


def test_a_smaller_sweep_keeps_its_groups_other_seeds_in_the_quantiles(tmp_path):
    def publish(seeds):
        settings = {"task": "quadratic", "results": tmp_path, "wandb.mode": "offline"}
        plan = Plan([Run(resolve(settings).configuration, seed) for seed in seeds], seeds)
        for run in plan.runs:
            ending = {"status": "finished", "metrics": {"test_loss": run.seed + 1.0}}
            RunFolder.of(tmp_path, run.id).write_summary(pending(run.heading()) | ending)
        SweepResult(plan, Launch()).publish()

    write_run(tmp_path)  # of another group
    for seeds in ([0, 1, 2, 3, 4], [TRIAL_SEEDS[0]], [0]):
        publish(seeds)
    (logged,) = offline_runs(tmp_path)
    assert (logged.summary["seeds"], logged.summary["test_loss/q50"]) == (5, 3)


def test_without_a_login_nothing_goes_online_until_there_is_one(tmp_path, server, monkeypatch, capfd):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    make(tmp_path, AUTO, 0)
    assert capfd.readouterr().err == ""
    make(tmp_path, ONLINE, 1)
    assert "wandb login" in capfd.readouterr().err
    assert (len(offline_runs(tmp_path)), server.requests) == (2, [])

    (tmp_path / "netrc").write_text(f"machine 127.0.0.1:{server.server_port} login user password {'b' * 40}")
    make(tmp_path, AUTO, 2)
    assert len(server.runs()) == 1


def test_the_users_own_offline_setting_holds_for_runs_but_not_for_sync(tmp_path, server, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    make(tmp_path, AUTO)
    assert (len(offline_runs(tmp_path)), server.requests) == (1, [])
    assert tracking.sync(tmp_path, AUTO)["uploaded"] == 1


PROLOGUE = """
import json, os, pathlib, signal, sys, time
from bench import tracking
from bench.results.folder import RunFolder
from bench.config.settings import WandbSettings
folder = RunFolder(pathlib.Path(sys.argv[1]))
"""


def python(code, folder):
    return subprocess.Popen(
        [sys.executable, "-c", PROLOGUE + code, folder.path], cwd=ROOT, stdout=subprocess.PIPE
    )


def test_disabled_does_nothing_and_imports_nothing(tmp_path):
    code = """
import psutil
settings = WandbSettings(mode="disabled")
with tracking.follow(folder, settings):
    tracking.log_quantiles({"group"}, folder.path, settings)
    print(psutil.Process().children(), {"torch", "wandb", "pandas"} & set(sys.modules))
"""
    assert python(code, folder_of(tmp_path)).communicate()[0] == b"[] set()\n"
    assert list(tmp_path.iterdir()) == []


def test_the_users_own_run_and_signal_handlers_are_left_alone(tmp_path):
    code = """
os.environ.update(WANDB_RUN_ID="mine", WANDB_NAME="my run", WANDB_TAGS="private")
import wandb
quiet = {"silent": True, "x_disable_stats": True, "x_disable_machine_info": True, "x_disable_meta": True}
quiet["x_stats_coreweave_metadata_base_url"] = os.environ["WANDB_BASE_URL"]
with wandb.init(mode="offline", dir=folder.path.parent.parent / "mine", settings=quiet) as mine:
    state = lambda: ([signal.getsignal(n) for n in (2, 10, 15)], dict(os.environ), wandb.run, sys.stdout)
    before = state()
    with tracking.follow(folder, WandbSettings(mode="offline")):
        assert state() == before
    assert state() == before
    mine.log({"own": 1})
"""
    folder = write_run(tmp_path)
    process = python(code, folder)
    process.communicate()
    assert process.returncode == 0
    (ours,) = offline_runs(folder.path)
    assert (ours.run.run_id, list(ours.run.tags)) == (folder.path.name, [])
    (theirs,) = offline_runs(tmp_path / "mine")
    assert [row["own"] for row in theirs.history] == [1]


def test_kill_9_leaves_no_process_and_no_scratch_files(tmp_path, server, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    server.fault = lambda *_: "hang"
    with python(
        "with tracking.follow(folder, WandbSettings()): time.sleep(300)", write_run(tmp_path)
    ) as process:
        try:
            wait_until(lambda: server.requests)
            started = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    assert len(started) == 2
    wait_until(lambda: all(map(is_gone, started)))
    assert list((tmp_path / "scratch").iterdir()) == []

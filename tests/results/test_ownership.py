"""One process at a time has a run, and `status` knows whether it lives."""

import errno
import itertools
import json
import os
import signal
import time
from pathlib import Path

import psutil
import pytest

from bench.cli import main
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.results.lease import SILENCE_SECONDS, BusyError, Lease, live_owner
from bench.results.manifest import write_manifest
from tests.running import Command, custom, only_folder, run
from tests.tracking.folders import write_run
from tests.waiting import wait_until

pytestmark = pytest.mark.usefixtures("quick_plugins")
REGRESSION = custom("Regression")


def age(claim, seconds):
    os.utime(claim, (time.time() - seconds,) * 2)


def test_of_runs_started_at_once_one_trains_and_the_others_say_so(tmp_path):
    gate = tmp_path / "gate"
    commands = [Command(tmp_path, *REGRESSION, FAULT="0,step,3,wait", GATE=gate) for _ in range(3)]
    wait_until(lambda: gate.exists() and sum(command.process.is_alive() for command in commands) == 1)
    gate.unlink()
    assert sorted(command.wait() for command in commands) == [0, 1, 1]
    assert sum("is already running" in command.stderr for command in commands) == 2
    assert only_folder(tmp_path).log.read_text().count("started") == 1


def test_an_owner_on_another_host_is_trusted_until_it_falls_silent(tmp_path):
    Command(tmp_path, *REGRESSION, FAULT="0,step,3,SIGKILL").wait()
    folder = only_folder(tmp_path)
    (claim,) = folder.path.glob("owner.*")
    claim.write_text(json.dumps(json.loads(claim.read_text()) | {"host": "node17"}))
    assert folder.read_summary()["status"] == "running"
    with pytest.raises(BusyError, match="node17"):
        run(tmp_path, *REGRESSION)
    age(claim, SILENCE_SECONDS + 1)
    assert folder.read_summary()["status"] == "crashed"
    assert run(tmp_path, *REGRESSION)["status"] == "finished"


def test_an_owner_that_was_only_asleep_writes_nothing_more(tmp_path):
    sleeper = Command(tmp_path, *REGRESSION, FAULT="0,step,3,SIGSTOP")
    wait_until(lambda: psutil.Process(sleeper.process.pid).status() == "stopped")
    folder = only_folder(tmp_path)
    age(folder.path / "owner.1", SILENCE_SECONDS + 1)
    summary = run(tmp_path, *REGRESSION)
    os.kill(sleeper.process.pid, signal.SIGCONT)
    assert sleeper.wait() == 1
    assert "taken over" in sleeper.stderr
    assert folder.read_summary() == summary


def test_a_live_owner_keeps_its_claim_fresh(tmp_path, monkeypatch):
    monkeypatch.setattr("bench.results.lease.HEARTBEAT_SECONDS", 0.01)
    lease = Lease(tmp_path)
    age(tmp_path / "owner.1", SILENCE_SECONDS + 1)
    wait_until(lambda: time.time() - (tmp_path / "owner.1").stat().st_mtime < SILENCE_SECONDS)
    with pytest.raises(BusyError):
        Lease(tmp_path)
    lease.release()
    assert not list(tmp_path.iterdir())


def test_status_tells_all_six_apart(tmp_path, capsys):
    gate = tmp_path / "gate"
    faults = ["", "0,step,3,nan", "0,step,3,SIGTERM", "0,step,3,SIGKILL", "0,step,3,memory", "0,step,3,wait"]
    *ending, waiting = [
        Command(tmp_path, *REGRESSION, f"seed={seed}", FAULT=fault, GATE=gate)
        for seed, fault in enumerate(faults)
    ]
    write_manifest(tmp_path, [resolve(parse_single([*REGRESSION, f"seed={seed}"])) for seed in range(7)])
    assert [command.wait() for command in ending] == [0, 0, 128 + signal.SIGTERM, -signal.SIGKILL, 1]
    wait_until(gate.exists)
    main(["status", f"results={tmp_path}", "--json"])
    counts = json.loads(capsys.readouterr().out)["counts"]
    main(["status", f"results={tmp_path}"])
    gate.unlink()
    waiting.wait()
    assert counts == {
        "running": 1,
        "finished": 1,
        "diverged": 1,
        "paused": 0,
        "interrupted": 1,
        "crashed": 2,
        "pending": 1,
    }
    table = " ".join(capsys.readouterr().out.split())
    for words in (
        "the loss was nan at step 3",
        "stopped by SIGTERM",
        "died without a word",
        "3/24",
        "log.txt",
    ):
        assert words in table
    assert "torch.empty(2**50)" in ending[4].stderr  # the user's own line,
    assert "Traceback" not in ending[4].stderr  # and not our stack


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_this_hosts_clock_does_not_decide_whether_an_owner_lives(tmp_path, monkeypatch, skew):
    for name, silence in {"live": 0, "dead": SILENCE_SECONDS + 1}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "owner.1").write_text(json.dumps({"host": "node17", "pid": 1}))
        age(tmp_path / name / "owner.1", silence)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + skew)
    assert (live_owner(tmp_path / "live"), live_owner(tmp_path / "dead")) == ("process 1 on node17", None)


def test_a_stale_file_handle_is_opened_again(tmp_path, monkeypatch):
    folder = write_run(tmp_path, status="running")
    lease, is_stale, real_open = Lease(folder.path), itertools.cycle([True, False]), Path.open

    def open_on_nfs(path, *arguments, **options):
        if next(is_stale):
            raise OSError(errno.ESTALE, "Stale file handle")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_nfs)
    assert (folder.read_summary()["status"], len(folder.read_history())) == ("running", 3)
    lease.release()
    assert not list(folder.path.glob("owner.*"))

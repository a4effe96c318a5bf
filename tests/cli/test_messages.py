"""What the user is told of a full disk, of weights that are gone, and of a sweep's progress."""

import errno
import os
import re
import resource
import signal

import pytest

import bench
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.launch.execute import execute
from tests.running import custom, only_folder
from tests.sweeps.commands import QUADRATIC, call, document

pytestmark = pytest.mark.usefixtures("quick_plugins")


def test_status_after_a_full_disk_has_the_cause_and_the_checkpoints_step(tmp_path):
    arguments = custom("Linear", f"results={tmp_path}", "steps=9", "checkpoint.seconds=0")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)

    def fill_the_disk(steps, _):
        if steps == 5:
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))

    try:
        execute(resolve(parse_single(arguments)), on_progress=fill_the_disk)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    (row,) = document("status", tmp_path)["runs"]
    assert (row["status"], row["steps"], row["checkpoint_step"]) == ("crashed", 4, 4)
    assert os.strerror(errno.EFBIG) in row["cause"]
    assert "checkpoint at step 4" in call("status", tmp_path).text

    assert bench.run(*arguments)["status"] == "finished"
    assert not list(only_folder(tmp_path).path.glob("unwritten.*"))


def test_asking_a_finished_run_to_keep_its_checkpoint_says_how_to_get_one(tmp_path):
    arguments = custom("Linear")
    assert "warning" not in call("run", tmp_path, *arguments).errors
    for command in (["run", tmp_path], ["sweep", tmp_path, "seeds=1"]):
        errors = call(*command, *arguments, "checkpoint.keep=true").errors
        assert "There is no checkpoint" in errors
        assert f"delete {only_folder(tmp_path).path}" in errors
    assert "warning" not in call("run", tmp_path / "other", *arguments, "checkpoint.keep=true").errors


def test_a_piped_sweep_counts_runs_done_of_runs_planned(tmp_path):
    call("run", tmp_path, *QUADRATIC, "optimizer=sgdm", "optimizer.lr=0.1")
    sweep = call(
        "sweep", tmp_path, *QUADRATIC, "optimizer=sgdm", "optimizer.lr=0.1,0.2,0.3", "seeds=1", "workers=1"
    )
    counts = [int(done) for done in re.findall(r"sweep: (\d+)/3 runs", sweep.errors)]
    assert counts == sorted(counts)
    assert {2, 3} <= set(counts) <= {1, 2, 3}

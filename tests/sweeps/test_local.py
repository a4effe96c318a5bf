import json
import os
import signal
import subprocess
import sys

import pandas as pd
import psutil
import pytest

from bench.config.hardware import SHARERS, Hardware
from bench.config.identity import Run
from bench.results.folder import folder_of
from bench.results.lease import Lease
from bench.sweeps.local import Local
from tests.sweeps.commands import (
    QUADRATIC,
    ROOT,
    arrivals,
    call,
    document,
    gated_optimizer,
    refusal,
    spelled,
)
from tests.waiting import wait_until


def touched(results):
    return {path: path.stat().st_mtime_ns for path in (results / "runs").glob("*/*")}


def test_a_sweep_prints_bounds_and_divergence_and_never_repeats(tmp_path, tiny_text):
    arguments = [
        *tiny_text,
        "steps=5",
        "evaluations=1",
        "optimizer=sgdm,adagrad",
        "sgdm.lr=1e38",
        "workers=1",
    ]
    found = document("sweep", tmp_path, *arguments, "seeds=5")
    scores = sorted(
        run["metrics"]["test_perplexity"] for run in found["runs"] if run["optimizer"] == "adagrad"
    )
    assert len(set(scores)) == 5
    assert {run["environment"]["threads"] for run in found["runs"]} == {1}
    saved = json.loads((tmp_path / "quantiles" / f"{found['sweep']}.json").read_text())
    assert saved["quantiles"] == found["quantiles"]

    before, text = touched(tmp_path), call("sweep", tmp_path, *arguments).text
    assert f"median   {scores[2]:.5g} ≤ {scores[4]:.5g}" in text
    assert "sgdm lr=1e+38: 5 seeds, 5 of 5 diverged" in text
    assert all(f"needs {more} more seeds" in text for more in (24, 54, 294))
    assert max(map(len, text.splitlines())) <= 100
    assert {row["seeds"] for row in document("sweep", tmp_path, *arguments, "seeds=2")["quantiles"]} == {2}
    assert touched(tmp_path) == before
    bigger = document("sweep", tmp_path, *arguments, "seeds=6", "dry_run=true")
    assert (bigger["planned"], bigger["done"]) == (12, 10)


def test_batches_are_extended_and_reported_on_exactly_the_seeds_asked_for(tmp_path):
    document("sweep", tmp_path, *QUADRATIC, "seeds=100")
    runs = document("sweep", tmp_path, *QUADRATIC, "seeds=10000")["runs"]
    assert [(run["seed"], run["seeds"]) for run in runs] == [(0, 100), (100, 9900)]

    before, text = touched(tmp_path), call("sweep", tmp_path, *QUADRATIC, "seeds=10000").text
    bounded = [line.split()[0] for line in text.splitlines() if "≤" in line]
    assert bounded == ["median", "90%", "95%", "99%"]
    rows = document("sweep", tmp_path, *QUADRATIC, "seeds=151")["quantiles"]
    seeds = pd.concat(pd.read_parquet(path) for path in tmp_path.glob("runs/*/seeds.parquet"))
    (median,) = (row for row in rows if (row["metric"], row["delta"]) == ("avg_sq_grad_norm", 0.5))
    assert (median["seeds"], median["value"]) == (151, seeds[seeds.seed < 151].avg_sq_grad_norm.median())
    saved = [json.loads(path.read_text())["quantiles"] for path in tmp_path.glob("quantiles/*")]
    assert sorted(own[0]["seeds"] for own in saved) == [100, 151, 10000]
    assert touched(tmp_path) == before


def test_a_signal_a_killed_worker_and_a_crash_each_cost_only_their_run(tmp_path, tiny_text, monkeypatch):
    plugin, gates = gated_optimizer(tmp_path)
    monkeypatch.setenv("GATES", str(gates))
    arguments = [*tiny_text, "steps=6", f"optimizer={plugin}:Gated", "Gated.fails=false,true", "seeds=2"]
    command = [sys.executable, ROOT / "bench.py", *spelled("sweep", tmp_path / "r", *arguments, "workers=1")]
    (gates / "closed_3").touch()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as sweep:
        try:
            (first,) = wait_until(lambda: arrivals(gates, 3))
            os.kill(first, signal.SIGKILL)
            (second,) = wait_until(lambda: set(arrivals(gates, 3)) - {first})
            sweep.send_signal(signal.SIGINT)
            assert any(line.startswith("Stopping") for line in sweep.stderr)
        finally:
            (gates / "closed_3").unlink()
        text = sweep.communicate()[0]
    assert sweep.returncode == 130
    assert not psutil.pid_exists(second)
    assert "fails=false, seed 0 crashed: its process was killed by SIGKILL" in text
    assert "fails=true, seed 0 crashed: MemoryError: on purpose" in text
    assert "0 seeds, 2 missing" in text
    runs = document("status", tmp_path / "r")["runs"]
    assert [run["status"] for run in runs] == ["crashed", "crashed", "interrupted", "pending"]
    assert runs[0]["log"] in text
    assert (tmp_path / "r" / "runs" / runs[2]["id"] / "checkpoint.pt").exists()


def test_a_crash_gives_status_one_and_a_busy_run_is_waited_for(tmp_path, monkeypatch):
    overrides = {"task": "quadratic", "task.dim": 4, "steps": 20, "accelerator": "cpu", "results": tmp_path}
    busy, blocked = (Run(Local(1).configure(overrides), seed) for seed in (0, 2))
    lease = Lease(folder_of(busy).path)
    folder_of(blocked).path.write_text("a file where the run's folder belongs")
    monkeypatch.setattr("bench.launch.pool.print", lambda *_, **__: lease.release(), raising=False)
    answer = call("sweep", tmp_path, *QUADRATIC, "seed=0,2", "workers=1")
    assert answer.status == 1
    assert "1 seed, 1 missing" in answer.text
    assert f"seed 2 crashed: Cannot write {folder_of(blocked).path}" in answer.text
    assert folder_of(busy).read_summary()["status"] == "finished"


def test_data_that_only_a_worker_finds_wrong_stops_the_sweep(tmp_path, tiny_text):
    answer = call("sweep", tmp_path, *tiny_text, "batch_size=100000", "workers=1")
    assert (answer.status, answer.errors.count("error:")) == (2, 1)
    assert "There are no runs" in refusal("status", tmp_path)


def test_a_value_that_is_refused_after_the_first_result_costs_only_its_run(tmp_path, tiny_text):
    arguments = [*tiny_text, "steps=2", "evaluations=1", "batch_size=12,100000,6", "seeds=1", "workers=1"]
    answer = call("sweep", tmp_path, *arguments, "--json")
    assert answer.status == 1
    assert [run["status"] for run in answer.json["runs"]] == ["finished", "crashed", "finished"]


@pytest.mark.parametrize(
    ("devices", "gigabytes", "expected"),
    [(1, 99, ["4", "5", "6", "7"]), (2, 99, ["4,5", "6,7"]), (3, 99, ["4,5,6"]), (1, 5, ["4", "5"])],
)
def test_each_worker_has_its_own_gpus_as_far_as_memory_goes(monkeypatch, devices, gigabytes, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    monkeypatch.setattr("bench.sweeps.local.this_machine", lambda: Hardware(4, True, False))
    monkeypatch.setattr("bench.sweeps.local._free_memory", lambda: gigabytes * 2**30)
    local = Local(None)
    runs = [Run(local.configure({"devices": devices, "batch_size": 12}), seed) for seed in range(9)]
    assert [slot.variables["CUDA_VISIBLE_DEVICES"] for slot in local.slots(runs)] == expected


@pytest.mark.parametrize(("workers", "sharers"), [(2, None), (5, "3")])
def test_workers_that_share_a_gpu_are_told_so(monkeypatch, workers, sharers):
    monkeypatch.setattr("bench.sweeps.local.this_machine", lambda: Hardware(2, True, False))
    local = Local(workers)
    slots = local.slots([Run(local.configure({}), seed) for seed in range(9)])
    assert [slot.variables.get(SHARERS) for slot in slots] == [sharers] * workers

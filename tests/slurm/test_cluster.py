"""Against a real Slurm, whose MaxArraySize is 2. Jobs in the partition `closed` never start."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.plugin_code.test_isolation import ALONG_G, ALONG_SIGN, BOWL, optimizer
from tests.slurm.commands import ODD, queue, slurm, summaries, wait_for_report
from tests.sweeps.commands import (
    QUADRATIC,
    ROOT,
    arrivals,
    call,
    document,
    gated_optimizer,
    numbers,
    refusal,
    spelled,
)
from tests.waiting import wait_until

pytestmark = pytest.mark.usefixtures("cluster")

WAITING = ("launcher=slurm", "launcher.partition=closed")


def test_a_sweep_on_ptb_past_max_array_size_has_the_local_numbers(tmp_path, results):
    sizes = ["task.embedding=2", "task.hidden=4", "steps=5", "evaluations=1", "accelerator=cpu"]
    arguments = [*sizes, "optimizer=sgdm,adagrad", "wandb.mode=disabled"]
    submitted = document(
        "sweep", results, *arguments, "launcher=slurm", "launcher.pack=4", "launcher.time=30"
    )
    assert len(submitted["jobs"]) == 3
    local = document("sweep", tmp_path / "local", *arguments, "seed=4", "workers=1")["runs"]
    wait_for_report(results)
    assert len(numbers(summaries(results))) == 10
    commits = {str(run["environment"]["commit"]).removesuffix("-dirty") for run in summaries(results) + local}
    assert len(commits) == 1
    assert numbers(local).items() <= numbers(summaries(results)).items()
    again = document("sweep", results, *arguments, "launcher=slurm")
    saved = json.loads((results / "quantiles" / f"{submitted['sweep']}.json").read_text())
    assert (again["jobs"], again["quantiles"]) == ([], saved["quantiles"])
    assert {row["seeds"] for row in saved["quantiles"]} == {5}
    assert "needs 24 more seeds" in next(results.glob("slurm/*/logs/last_*")).read_text()


def test_a_run_survives_its_time_limit_preemption_and_edits(tmp_path, results, tiny_text, monkeypatch):
    plugin, gates = gated_optimizer(tmp_path / f"{ODD} code")
    monkeypatch.setenv("GATES", str(gates))
    arguments = [*tiny_text, "steps=9", f"optimizer={plugin}:Gated", "seeds=2"]
    local = document("sweep", tmp_path / "local", *arguments, "workers=1")["runs"]
    checkout = tmp_path / "checkout"
    for package in ("bench", "configs", "datamodules", "optimizers", "slurm"):
        shutil.copytree(ROOT / package, checkout / package)
    for step in (3, 6):
        (gates / f"closed_{step}").touch()
    command = spelled(
        "sweep", results, *arguments, "launcher=slurm", "launcher.directives.hold=true", "--json"
    )
    ended = subprocess.run(
        [sys.executable, "-m", "bench", *command], cwd=checkout, capture_output=True, check=True
    )
    array, last = json.loads(ended.stdout)["jobs"]
    plugin.write_text(plugin.read_text().replace("DIRECTION = -1", "DIRECTION = 1"))
    (checkout / "bench" / "__init__.py").write_text("raise SystemExit('edited after submission')")
    slurm("scontrol", "release", f"{array},{last}")

    def log(task):
        return next(results.glob(f"slurm/*/logs/{array}_{task}.txt")).read_text()

    wait_until(lambda: len(arrivals(gates, 3)) == 2)
    slurm("scancel", "--batch", "--signal=USR1", f"{array}_0")  # what --signal does near the time limit
    wait_until(lambda: "Stopping" in log(0))
    (gates / "closed_3").unlink()
    wait_until(lambda: queue(results) and len(arrivals(gates, 6)) == 2)
    assert "interrupted stopped by SIGUSR1" in log(0)
    assert "Restarts=0" in slurm("scontrol", "show", "job", f"{array}_1")

    slurm("sbatch", "--partition=urgent", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: "PREEMPTION" in log(0) + log(1))
    (gates / "closed_6").unlink()
    wait_for_report(results)
    assert numbers(summaries(results)) == numbers(local)
    assert "".join(path.read_text() for path in results.glob("runs/*/log.txt")).count("started on") == 4


def test_queued_plug_ins_run_their_own_late_imports_as_they_were_submitted(tmp_path, results):
    late = "from rules import direction"
    first = optimizer(tmp_path / "first", "rules.py", ALONG_G, in_step=late)
    second = optimizer(tmp_path / "second", "rules.py", ALONG_SIGN, in_step=late)
    held = "launcher=slurm", "launcher.pack=2", "launcher.directives.hold=true"
    jobs = document("sweep", results, *BOWL, f"optimizer={first},{second}", "seeds=1", *held)["jobs"]
    for folder in ("first", "second"):
        (tmp_path / folder / "rules.py").write_text("raise SystemExit('edited after submission')")
    slurm("scontrol", "release", ",".join(map(str, jobs)))
    wait_for_report(results)
    assert sorted(run["metrics"]["test_loss"] for run in summaries(results)) == [2, 24.5]


def test_two_tasks_under_srun_have_the_local_numbers(tmp_path, results, tiny_text):
    arguments = [*tiny_text, "steps=6", "devices=2", "seeds=1"]
    document("sweep", results, *arguments, "launcher=slurm")
    wait_for_report(results)
    assert summaries(results)[0]["environment"]["world_size"] == 2
    assert numbers(summaries(results)) == numbers(document("sweep", tmp_path / "local", *arguments)["runs"])


def test_the_rounds_of_halving_chain_by_themselves_and_choose_as_a_local_search_does(tmp_path, results):
    arguments = [*QUADRATIC, "optimizer=sgdm,adagrad", "trials=8", "seeds=8", "method=halving"]
    on_slurm = [*arguments, "launcher=slurm", "launcher.pack=8"]
    assert document("tune", results, *on_slurm)["runs"] == []
    wait_for_report(results)
    found, local = document("tune", results, *on_slurm), document("tune", tmp_path / "local", *arguments)
    assert found["jobs"] == []
    assert sorted(run["steps"] for run in found["trials"]) == [5] * 14 + [20] * 2
    assert found["tuning"] == local["tuning"]
    assert [run["group"] for run in found["runs"]] == [record["winner"] for record in found["tuning"]]
    assert numbers(found["runs"]) == numbers(local["runs"])


def test_what_is_queued_is_not_submitted_again(tmp_path, results, watched, monkeypatch):
    first = document("sweep", results, *WAITING, "seeds=3")["jobs"]
    monkeypatch.setenv("SQUEUE_PARTITION", "main")
    assert document("sweep", results, *WAITING, "seeds=3")["jobs"] == first
    assert document("sweep", results, *WAITING, "seeds=3", "dry_run=true")["scripts"] == []
    document("sweep", results, *WAITING, "seeds=5")
    watched("squeue", f"echo >> {tmp_path}/calls")
    status = document("status", results)
    assert (tmp_path / "calls").read_text() == "\n"
    assert sum(len(task["runs"]) for task in status["queue"]) == status["counts"]["pending"] == 5
    assert len({run["job"] for run in status["runs"]}) == 5
    assert f"{first[0]}_0 pending" in call("status", results).text
    assert queue(shutil.copytree(results, tmp_path / "copy")) == []


def test_cancel_takes_one_sweep_and_nothing_else(results):
    other = slurm("sbatch", "--parsable", "--partition=closed", "--output=/dev/null", "--wrap=true").strip()
    kept, doomed = (document("sweep", results, *WAITING, f"optimizer={name}") for name in ("sgdm", "adam"))
    assert kept["sweep"] in refusal("cancel", results)
    assert document("cancel", results, f"sweep={doomed['sweep'][:8]}")["cancelled"] == doomed["jobs"]
    assert {task["job"] for task in queue(results)} == set(kept["jobs"])
    assert document("cancel", results)["cancelled"] == kept["jobs"]
    assert slurm("squeue", "--noheader", "--format=%T", f"--jobs={other}") == "PENDING\n"
    slurm("scancel", other)


def test_a_cancelled_job_does_not_requeue_itself(results):
    (array, _) = document("sweep", results, *QUADRATIC, "steps=10000000", "seeds=2", "launcher=slurm")["jobs"]
    wait_until(lambda: document("status", results)["counts"]["running"])
    document("cancel", results)
    wait_until(lambda: "JobState=COMPLETING" not in slurm("scontrol", "show", "job", array))
    assert "JobState=CANCELLED" in slurm("scontrol", "show", "job", array)


def test_a_submission_that_fails_midway_is_completed_by_the_same_command(tmp_path, results, watched):
    second = f"echo >> {tmp_path}/calls && [ $(wc -l < {tmp_path}/calls) = 2 ]"
    watched("sbatch", f'[ "$1" = --parsable ] && {second} && set -- --reservation=gone "$@"')
    answer = call("sweep", results, *WAITING)
    assert answer.status == 1
    assert "1 of 4 jobs are queued; the same command submits the rest" in answer.errors
    document("sweep", results, *WAITING)
    runs = [run for task in queue(results) for run in task["runs"]]
    assert len(runs) == len(set(runs)) == 5
    assert len(queue(results)) == 6


def test_a_rejected_partition_gives_slurms_reason_and_leaves_no_runs(results):
    assert "Invalid partition name" in refusal("sweep", results, "launcher=slurm", "launcher.partition=nope")
    assert "There are no runs" in refusal("status", results)


def test_the_cluster_file_outranks_the_users_profile(results, monkeypatch):
    profile = {"PARTITION": "main", "TIMELIMIT": "7", "NO_REQUEUE": "1", "JOB_NAME": "x", "MEM_PER_CPU": "5"}
    for name, value in profile.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    jobs = document("sweep", results, *WAITING, "seeds=1", "launcher.time=30", "launcher.memory=1G")["jobs"]
    assert {task["job"] for task in queue(results)} == set(jobs)
    for job in jobs:
        facts = set(slurm("scontrol", "show", "job", job).split())
        assert {"Partition=closed", "TimeLimit=00:30:00", "Requeue=1", "MinMemoryNode=1G"} <= facts


def test_a_directive_reaches_slurm_unchanged(results):
    comment = f"{ODD} back\\slash"
    array, _ = document("sweep", results, *WAITING, "seeds=1", f"launcher.directives.comment={comment}")[
        "jobs"
    ]
    assert slurm("squeue", "--noheader", "--format=%k", f"--jobs={array}") == f"{comment}\n"

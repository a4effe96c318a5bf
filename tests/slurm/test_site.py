"""Against the site's two GPU nodes, whose names do not resolve and whose first interfaces lead nowhere.

The default partition refuses a job with no GPU, and a fifth job in the queue. The GPUs are stand-ins, so runs
train on CPUs.
"""

import json
import shutil
import socket
import subprocess
import time

import pytest

from tests.slurm.commands import SCRIPT, queue, slurm, summaries, wait_for_report
from tests.sweeps.commands import QUADRATIC, arrivals, call, document, gated_optimizer, numbers, refusal
from tests.waiting import wait_until

pytestmark = pytest.mark.usefixtures("site")

HELD = ("launcher=slurm_gpu", "launcher.directives.hold=true")
TWO_NODES = ("launcher=slurm_gpu", "launcher.nodes=2")


def on_any_accelerator(arguments):
    return [argument for argument in arguments if not argument.startswith("accelerator=")]


def facts(job):
    return set(slurm("scontrol", "show", "job", job).split())


def packs(results):
    return [len(task["runs"]) for task in queue(results) if task["runs"]]


def lingering(mark):
    """Has a job ignore SIGTERM and stay, until the file `mark`, which it makes, is removed."""
    return f"launcher.setup=trap '' TERM; touch {mark}; while [ -e {mark} ]; do sleep .1; done; exit"


def checks(answer):
    assert "checks" in answer.json, answer
    return {(each["check"], each["where"]): each for each in answer.json["checks"]}


def test_tune_with_the_stock_gpu_file_ends_in_a_report_under_both_limits(tmp_path, results):
    arguments = [*QUADRATIC, "optimizer=sgdm", "trials=6", "seeds=8"]
    on_slurm = [*on_any_accelerator(arguments), "launcher=slurm_gpu"]
    said = call("tune", results, *on_slurm).text
    assert "would not start the last job without a GPU, so it asks for 1" in said
    assert "up to 2 runs in turn, since MaxSubmitJobs of QOS gpu allows 4 jobs" in said
    local = document("tune", tmp_path / "local", *arguments, "workers=1")
    wait_for_report(results)
    found = document("tune", results, *on_slurm)
    assert (found["jobs"], found["tuning"]) == ([], local["tuning"])
    assert numbers(found["runs"]) == numbers(local["runs"])
    assert {run["environment"]["accelerator"] for run in summaries(results)} == {"cpu"}
    assert "has no GPU and no driver for one, so its runs train on CPUs" in call("status", results).text


def test_a_two_node_run_survives_a_requeue_and_a_node_that_is_cut_off(
    tmp_path, results, tiny_text, site, monkeypatch
):
    plugin, gates = gated_optimizer(tmp_path / "code")
    monkeypatch.setenv("GATES", str(gates))
    arguments = [*tiny_text, "steps=9", f"optimizer={plugin}:Gated", "seeds=1"]
    on_slurm = [*on_any_accelerator(arguments), *TWO_NODES]
    for step in (3, 6):
        (gates / f"closed_{step}").touch()
    array, _ = document("sweep", results, *on_slurm)["jobs"]

    wait_until(lambda: len(arrivals(gates, 3)) == 2)
    slurm("scancel", "--batch", "--signal=USR1", f"{array}_0")
    wait_until(lambda: "Stopping" in next(results.glob(f"slurm/*/logs/{array}_0.txt")).read_text())
    (gates / "closed_3").unlink()

    wait_until(lambda: len(arrivals(gates, 6)) == 2)
    assert "Restarts=1" in facts(f"{array}_0")
    site("login", "ip", "link", "set", "n1", "nomaster")
    try:
        cut = time.time()
        (gates / "closed_6").unlink()
        unbroken = document("sweep", tmp_path / "local", *arguments, "devices=2")["runs"]
        wait_until(lambda: summaries(results)[0]["status"] == "crashed")
    finally:
        site("login", "ip", "link", "set", "n1", "master", "switch")
    assert next(results.glob("runs/*/summary.json")).stat().st_mtime - cut < 120
    (crashed,) = document("status", results)["runs"]
    assert "rank 1 on n1 stopped answering" in crashed["cause"]
    assert 3 <= crashed["checkpoint_step"] < 6

    wait_until(lambda: not packs(results))
    document("sweep", results, *on_slurm)
    wait_until(lambda: summaries(results)[0]["status"] == "finished")
    assert summaries(results)[0]["environment"]["world_size"] == 2
    assert numbers(summaries(results)) == numbers(unbroken)


@pytest.mark.parametrize("has_card", [True, False], ids=["auto with a card", "cuda with none"])
def test_a_run_for_a_gpu_that_torch_cannot_use_fails(tmp_path, results, site, has_card):
    (tmp_path / "pci").mkdir()
    if has_card:
        (card := tmp_path / "pci" / "0000:17:00.0").mkdir()
        (card / "class").write_text("0x030200\n")
        (card / "vendor").write_text("0x10de\n")
    site("n0", "mount", "--bind", tmp_path / "pci", "/sys/bus/pci/devices")  # in the site's own mounts
    try:
        wanted = f"accelerator={'auto' if has_card else 'cuda'}"
        document("sweep", results, *QUADRATIC, wanted, "seeds=1", "launcher=slurm_gpu")
        wait_until(lambda: summaries(results))
    finally:
        site("n0", "umount", "/sys/bus/pci/devices")
    assert "torch finds no GPU" in summaries(results)[0]["cause"]


def test_doctor_reports_what_each_rank_is_given(results, tiny_text, site):
    for name in ("n0", "n1"):
        with pytest.raises(subprocess.CalledProcessError):
            site("n1", "getent", "hosts", name)
    bound = "launcher.gpus=2", "launcher.directives.gpus-per-task=1"
    answer = call("doctor", results, *TWO_NODES, *bound, tiny_text[0], "--json")
    found = checks(answer)
    for rank, node in enumerate(["n0", "n0", "n1", "n1"]):
        gpu = found["GPU", f"rank {rank} on {node}"]
        assert gpu["detail"] == "CUDA_VISIBLE_DEVICES=0,1, but the node has no GPU and no driver for one"
        assert "`partition`" in gpu["fix"]
        for check in ("environment", "shared folder", "data"):
            assert found[check, node]["result"] == "passed"
    assert "gloo on eth1, meeting at 192.0.2.10" in found["all-reduce", "4 ranks"]["detail"]
    assert found["sbatch in a job", "n0"]["result"] == "passed"
    assert {check for (check, _), each in found.items() if each["result"] == "FAILED"} == {"GPU"}
    assert answer.status == 1


def test_doctor_passes_a_cluster_that_works_and_leaves_nothing(results):
    anywhere = "launcher.partition=anything", "task=quadratic"
    answer = call("doctor", results, "launcher=slurm", *anywhere)
    assert (answer.status, answer.text.splitlines()[-1]) == (0, "No check has failed.")
    assert "Slurm 22.05" in answer.text
    assert not list(results.glob("slurm/*"))


def test_doctor_names_a_line_of_setup_that_fails(results):
    answer = call("doctor", results, "launcher=slurm_gpu", "launcher.setup=modul load cuda", "--json")
    environment = checks(answer)["environment", ""]
    assert (answer.status, environment["result"]) == (1, "FAILED")
    assert "modul: command not found" in environment["detail"]
    assert "`setup`" in environment["fix"]


def test_doctor_finds_a_folder_that_the_nodes_do_not_share(results, site):
    results.mkdir()
    site("n0", "mount", "-t", "tmpfs", "none", results)
    try:
        answer = call("doctor", results, "launcher=slurm_gpu", "task=quadratic", "--json")
    finally:
        site("n0", "umount", results)
    assert "results=" in checks(answer)["shared folder", ""]["fix"]
    assert answer.status == 1


@pytest.mark.parametrize(
    ("entry", "fix"),
    [
        ("last_job.partition=nope", "Change launcher.last_job.partition."),
        ("last_job.constraint=fast", "Change launcher.last_job.constraint."),
        ("account=nope", "Change launcher.account."),
        ("memory=1T", "Change launcher.memory."),
        ("cpus=64", "Change launcher.cpus."),
        ("gpu_type=a100", "Change launcher.gpus or gpu_type."),
        ("directives.no-such=1", "Change launcher.directives.no-such."),
        ("gpus=0", "QOS gpu takes jobs of at least 1. Change launcher.gpus or launcher.partition."),
        ("qos=short gpus=4", "QOS short takes jobs of at most 2. Change launcher.gpus"),
    ],
)
def test_nothing_is_queued_unless_all_would_be_accepted(results, watched, tmp_path, entry, fix):
    watched("sbatch", f'[ "$1" = --test-only ] || touch {tmp_path}/queued')
    assert fix in refusal("sweep", results, *HELD, *(f"launcher.{word}" for word in entry.split()))
    assert not results.exists()
    assert not (tmp_path / "queued").exists()


def test_limits_that_would_keep_a_job_pending_for_ever_are_met(results):
    arguments = *HELD, "launcher.partition=lenient", "launcher.account=course"  # its default QOS is `short`
    said = call("sweep", results, *arguments, "dry_run=true").text
    assert "cut to 60 minutes, the most that QOS short allows" in said
    for job in document("sweep", results, *arguments)["jobs"]:
        assert {"TresPerNode=gres:gpu:1", "TimeLimit=01:00:00"} <= facts(job)
    assert packs(results) == [5]


def test_a_time_limit_is_cut_to_the_partitions(results):
    array, _ = document("sweep", results, *HELD, "seeds=1", "launcher.time=3-0")["jobs"]
    assert "TimeLimit=1-00:00:00" in facts(array)


def test_a_gpu_is_added_where_only_the_sites_own_filter_demands_it(results, watched):
    watched("sbatch", 'case "$*" in *gres=gpu*) ;; *) echo "sbatch: error: GPU jobs only" >&2; exit 1; esac')
    _, last = document("sweep", results, *HELD, "seeds=1", "launcher.partition=closed")["jobs"]
    assert "TresPerNode=gres:gpu:1" in facts(last)


def test_an_associations_submit_limit_is_met(results):
    document("sweep", results, *HELD, "seeds=9", "launcher.partition=lenient", "launcher.account=lab")
    assert packs(results) == [5, 4]


def test_jobs_that_are_already_queued_count_against_the_submit_limit(results):
    document("sweep", results, *HELD, "seeds=1")
    assert "and has 2 there" in call("sweep", results, *HELD, "seeds=7", "optimizer=adam").text
    assert sorted(packs(results)) == [1, 7]
    assert "Wait for some to end" in refusal("sweep", results, *HELD, "optimizer=adagrad")


def test_a_last_job_with_no_room_for_the_next_round_requeues_itself(results):
    arguments = [*on_any_accelerator(QUADRATIC), "optimizer=sgdm", "trials=6", "launcher.pack=6"]
    array, last = document("tune", results, *arguments, *HELD)["jobs"]
    other = slurm("sbatch", "--parsable", "--hold", "--gpus=1", "--array=0-1", "--wrap=true").strip()
    try:
        slurm("scontrol", "release", f"{array},{last}")
        wait_until(lambda: "Restarts=0" not in facts(last))
    finally:
        slurm("scancel", other)
    assert "requeues itself to try again" in next(results.glob("slurm/*/logs/last_*")).read_text()
    wait_until(lambda: packs(results))


def test_drained_nodes_are_waited_for(results):
    slurm("scontrol", "update", "NodeName=n[0-1]", "State=DRAIN", "Reason=maintenance")
    try:
        assert "Change launcher." in refusal("sweep", results, "launcher=slurm_gpu", "launcher.cpus=64")
        assert "down or drained" in call("sweep", results, *HELD, "seeds=1").text
        assert len(slurm("squeue", "--noheader", "--partition=gpu").splitlines()) == len(queue(results)) == 2
    finally:
        slurm("scontrol", "update", "NodeName=n[0-1]", "State=RESUME")


def test_nodes_that_come_back_during_the_checks_cause_no_refusal(tmp_path, results, watched):
    refuse = "echo 'allocation failure: Requested node configuration is not available' >&2; exit 1"
    watched("sbatch", f"if mkdir {tmp_path}/once 2> /dev/null; then {refuse}; fi")
    assert len(document("sweep", results, *HELD, "seeds=1")["jobs"]) == 2


def test_a_requeued_task_is_still_queued_while_it_completes(tmp_path, results):
    # Slurm 22.05 goes on counting a job that is cancelled in this state, so it must be under no limit.
    arguments = "launcher=slurm_gpu", "launcher.partition=anything", "seeds=1", lingering(tmp_path / "up")
    array, last = document("sweep", results, *arguments)["jobs"]
    wait_until((tmp_path / "up").exists)
    slurm("scontrol", "requeue", f"{array}_0")
    assert document("sweep", results, *arguments)["jobs"] == [array, last]
    assert document("cancel", results)["cancelled"] == [array, last]
    assert "JobState=COMPLETING" in facts(array)
    (tmp_path / "up").unlink()
    wait_until(lambda: "JobState=CANCELLED" in facts(array))


def test_a_cancelled_task_is_not_queued_while_it_completes(tmp_path, results):
    array, _ = document("sweep", results, "launcher=slurm_gpu", "seeds=1", lingering(tmp_path / "up"))["jobs"]
    wait_until((tmp_path / "up").exists)
    document("cancel", results)
    assert queue(results) == []
    assert "JobState=COMPLETING" in facts(array)
    (tmp_path / "up").unlink()


def test_jobs_sent_to_another_cluster_are_followed_there(results, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("SBATCH_CLUSTERS", "other")
        jobs = document("sweep", results, *HELD, "seeds=2")["jobs"]
    assert {task["job"] for task in queue(results)} == set(jobs)
    assert "adabench" not in slurm("squeue", "--partition=gpu")
    assert "Set SBATCH_CLUSTERS=other" in refusal("sweep", results, *HELD, "seeds=3")
    assert document("cancel", results)["cancelled"] == jobs
    assert "adabench" not in slurm("squeue", "--clusters=other")


def test_the_site_has_no_route_out(site):
    for host in ("login", "n0", "n1"):
        routes = json.loads(site(host, "ip", "--json", "route"))
        assert [route["dst"] for route in routes] == ["192.0.2.0/24"]
    assert "switch" not in dict(socket.if_nameindex()).values()


def test_a_site_that_fails_to_start_leaves_only_its_logs(tmp_path, watched):
    watched("mariadb-install-db", "sleep 600 & readlink /proc/self/ns/pid; exit 1")
    started = subprocess.run(
        [SCRIPT, "start", tmp_path / "site"], capture_output=True, text=True, check=False
    )
    assert (started.returncode, started.stderr.count("\n")) == (1, 1)
    assert sorted(path.name for path in (tmp_path / "site").iterdir()) == ["mariadb.log", "site.log"]
    namespace = (tmp_path / "site" / "mariadb.log").read_text().strip("pid:[]\n")
    assert namespace not in slurm("ps", "-e", "-o", "pidns=").split()


# The site's commands are made to answer as those of other clusters do.

DRY = (*(each for each in QUADRATIC if not each.startswith("accelerator=")), "dry_run=true")
DENIED = 'echo "slurm_load error: Access/permission denied" >&2; exit 1'


def said_in_a_dry_run(results, *arguments):
    answer = call("sweep", results, *DRY, "launcher=slurm_gpu", "seeds=1", *arguments)
    assert answer.status == 0, answer
    assert "Slurm does not answer" not in answer.text
    return answer.text


def rewritten(pattern):
    return f"{shutil.which('scontrol')} \"$@\" | sed -E '{pattern}'; exit"


@pytest.mark.parametrize(
    "lines",
    [
        DENIED,
        f'case "$*" in *partition*) {DENIED};; esac',
        f'case "$*" in *assoc_mgr*) {DENIED};; esac',
        r"printf 'MaxJobCount = UNLIMITED\nMaxArraySize = \nPartitionName=gpu Comment=\351\n'; exit",
        rewritten("s/MaxTime=[^ ]*/MaxTime=1d/"),
        rewritten("s/DefAssoc=[^ ]*//"),
    ],
    ids=["all hidden", "partitions hidden", "limits hidden", "no fields", "a new format", "a field fewer"],
)
def test_limits_that_cannot_be_read_are_left_to_slurms_own_test(results, watched, lines):
    watched("scontrol", lines)
    assert "would not start the last job without a GPU, so it asks for 1" in said_in_a_dry_run(results)


def test_with_no_limits_to_read_a_refusal_still_names_its_entry(results, watched):
    watched("scontrol", DENIED)
    arguments = "sweep", results, "launcher=slurm_gpu", "dry_run=true", "launcher.partition=anything"
    assert "Change launcher.cpus." in refusal(*arguments, "launcher.cpus=64")
    assert "Change launcher.pack." in refusal(*arguments)


@pytest.mark.parametrize("lines", ["exit 1", "echo 'Welcome to the cluster'; exit"])
def test_a_qos_is_not_guessed_where_the_database_does_not_answer(results, watched, lines):
    watched("sacctmgr", lines)
    watched("scontrol", rewritten(r"/^QOS=normal/s/MaxTRESPJ=/&gres\/gpu=0/"))
    said_in_a_dry_run(results, "launcher.partition=anything", "launcher.account=course")


def test_the_limits_are_those_of_the_partition_that_the_sites_filter_chooses(results, watched):
    watched("sbatch", 'set -- "$@" --partition=anything')
    text = said_in_a_dry_run(results, "launcher.time=3-0")
    assert "is cut" not in text
    assert "without a GPU" not in text


def test_in_several_partitions_a_job_must_fit_the_loosest(results):
    text = said_in_a_dry_run(results, "launcher.partition=lenient,anything", "launcher.qos=short")
    assert "cut to 60 minutes" in text
    assert "without a GPU" not in text


def test_a_whole_node_meets_a_least_number_of_cores(results, watched):
    watched("scontrol", rewritten("/^QOS=gpu/s/MinTRESPJ=/&cpu=16,/"))
    said_in_a_dry_run(results, "launcher.directives.exclusive=true")


def test_nodes_that_others_have_reserved_for_later_are_waited_for(results):
    reservation = "ReservationName=class", "StartTime=now+1hour", "Duration=60", "Accounts=course"
    slurm("scontrol", "create", "reservation", *reservation, "Nodes=n[0-1]")
    try:
        assert "reserved, down or drained" in said_in_a_dry_run(results)
    finally:
        slurm("scontrol", "delete", reservation[0])


def test_one_drained_node_does_not_excuse_a_refusal(results, watched):
    watched("scontrol", rewritten("/^NodeName=n1/s/State=/&DRAIN+/"))
    watched("sbatch", 'echo "allocation failure: Requested node configuration is not available" >&2; exit 1')
    assert "Slurm would refuse" in refusal("sweep", results, *DRY, "launcher=slurm_gpu")


def test_the_user_is_not_taken_from_the_environment(results, monkeypatch):
    monkeypatch.setenv("LOGNAME", "another")
    assert "cut to 60 minutes" in said_in_a_dry_run(
        results, "launcher.partition=anything", "launcher.account=course"
    )

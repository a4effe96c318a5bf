"""Dry runs against the site, whose commands are made to answer as those of other clusters do."""

import shutil

import pytest

from tests.slurm.commands import slurm
from tests.sweeps.commands import QUADRATIC, call, refusal

pytestmark = pytest.mark.usefixtures("site")

DRY = (*(each for each in QUADRATIC if not each.startswith("accelerator=")), "dry_run=true")
DENIED = 'echo "slurm_load error: Access/permission denied" >&2; exit 1'


def said(results, *arguments):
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
    assert "would not start the last job without a GPU, so it asks for 1" in said(results)


def test_with_no_limits_to_read_a_refusal_still_names_its_entry(results, watched):
    watched("scontrol", DENIED)
    arguments = "sweep", results, "launcher=slurm_gpu", "dry_run=true", "launcher.partition=anything"
    assert "Change launcher.cpus." in refusal(*arguments, "launcher.cpus=64")
    assert "Change launcher.pack." in refusal(*arguments)


@pytest.mark.parametrize("lines", ["exit 1", "echo 'Welcome to the cluster'; exit"])
def test_a_qos_is_not_guessed_where_the_database_does_not_answer(results, watched, lines):
    watched("sacctmgr", lines)
    watched("scontrol", rewritten(r"/^QOS=normal/s/MaxTRESPJ=/&gres\/gpu=0/"))
    said(results, "launcher.partition=anything", "launcher.account=course")


def test_the_limits_are_those_of_the_partition_that_the_sites_filter_chooses(results, watched):
    watched("sbatch", 'set -- "$@" --partition=anything')
    text = said(results, "launcher.time=3-0")
    assert "is cut" not in text
    assert "without a GPU" not in text


def test_in_several_partitions_a_job_must_fit_the_loosest(results):
    text = said(results, "launcher.partition=lenient,anything", "launcher.qos=short")
    assert "cut to 60 minutes" in text
    assert "without a GPU" not in text


def test_a_whole_node_meets_a_least_number_of_cores(results, watched):
    watched("scontrol", rewritten("/^QOS=gpu/s/MinTRESPJ=/&cpu=16,/"))
    said(results, "launcher.directives.exclusive=true")


def test_nodes_that_others_have_reserved_for_later_are_waited_for(results):
    reservation = "ReservationName=class", "StartTime=now+1hour", "Duration=60", "Accounts=course"
    slurm("scontrol", "create", "reservation", *reservation, "Nodes=n[0-1]")
    try:
        assert "reserved, down or drained" in said(results)
    finally:
        slurm("scontrol", "delete", reservation[0])


def test_one_drained_node_does_not_excuse_a_refusal(results, watched):
    watched("scontrol", rewritten("/^NodeName=n1/s/State=/&DRAIN+/"))
    watched("sbatch", 'echo "allocation failure: Requested node configuration is not available" >&2; exit 1')
    assert "Slurm would refuse" in refusal("sweep", results, *DRY, "launcher=slurm_gpu")


def test_the_user_is_not_taken_from_the_environment(results, monkeypatch):
    monkeypatch.setenv("LOGNAME", "another")
    assert "cut to 60 minutes" in said(results, "launcher.partition=anything", "launcher.account=course")

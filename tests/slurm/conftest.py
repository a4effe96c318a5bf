import os
import shutil
import subprocess
import tempfile

import pytest
from filelock import FileLock

from tests.slurm.commands import ODD, SCRIPT, slurm
from tests.sweeps.commands import call
from tests.waiting import wait_until


@pytest.fixture(scope="session")
def _cluster_folder():
    """The cluster that cluster.sh has started in $ADABENCH_TEST_CLUSTER, or else one for this session."""
    if folder := os.environ.get("ADABENCH_TEST_CLUSTER"):
        yield folder
        return
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = ("slurmctld", "slurmd", "slurmdbd", "sbatch", "munged", "mariadbd", "ip")
    if os.getuid() or not all(shutil.which(name, path=path) for name in programs):
        pytest.skip("needs root, Slurm with slurmdbd, munge, MariaDB and iproute2")
    with tempfile.TemporaryDirectory() as folder:  # short, since it holds a socket
        try:
            subprocess.run([SCRIPT, "start", folder], check=True)
            yield folder
        finally:
            subprocess.run([SCRIPT, "stop", folder], check=True)


@pytest.fixture
def cluster(_cluster_folder, monkeypatch):
    """The site's two cores with no limits, for one test at a time: another's job would take one of them."""
    monkeypatch.setenv("SLURM_CONF", f"{_cluster_folder}/slurm.conf")
    monkeypatch.setenv("SBATCH_PARTITION", "main")
    with FileLock(f"{_cluster_folder}/tests.lock"):
        yield


@pytest.fixture
def site(_cluster_folder, monkeypatch):
    """The site's GPU nodes and its limits, for one test at a time. It runs a command on one of the hosts."""
    monkeypatch.setenv("SLURM_CONF", f"{_cluster_folder}/slurm.conf")
    with FileLock(f"{_cluster_folder}/gpus.lock"):
        # The jobs that an earlier test has cancelled count against the limits until they have ended.
        wait_until(lambda: not slurm("squeue", "--noheader", "--partition=gpu,lenient,anything"))
        yield lambda host, *command: slurm(SCRIPT, "on", _cluster_folder, host, *command)


@pytest.fixture
def results(tmp_path):
    folder = tmp_path / ODD
    yield folder
    call("cancel", folder, "sweep=all")


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Puts some shell lines before one of Slurm's commands."""

    def watch(program, lines):
        (tmp_path / program).write_text(f'#!/bin/sh\n{lines}\nexec {shutil.which(program)} "$@"\n')
        (tmp_path / program).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return watch


@pytest.fixture
def no_slurm(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

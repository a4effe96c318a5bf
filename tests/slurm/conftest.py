import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

SCRIPT = Path(__file__).with_name("cluster.sh")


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
    """One test at a time has it: another's job would take a core, or be preempted in place of its own."""
    monkeypatch.setenv("SLURM_CONF", f"{_cluster_folder}/slurm.conf")
    monkeypatch.setenv("SBATCH_PARTITION", "main")  # two cores, and no limits
    with FileLock(f"{_cluster_folder}/tests.lock"):
        yield


@pytest.fixture
def no_slurm(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

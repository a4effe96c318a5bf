import pytest

from slurm.cluster import Cluster
from tests.sweeps.commands import document, refusal

pytestmark = pytest.mark.usefixtures("no_slurm")

SITE = """\
partition: gpu
account: 0123
time: 12:00:00
gpus: 2
gpu_type: a100
bf16: true
setup: |
  module load cuda
  export CACHE="${TMPDIR:-/tmp}/c"
directives:
  exclusive: true
  constraint: ib
last_job: {partition: cpu}
"""


def scripts(results, *arguments):
    return document("sweep", results, "launcher=slurm", *arguments, "dry_run=true")["scripts"]


def directives(script):
    return {line.removeprefix("#SBATCH --") for line in script.splitlines() if line.startswith("#SBATCH")}


@pytest.mark.parametrize("encoded", [SITE.encode(), SITE.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_cluster_file_reaches_the_scripts_as_written(tmp_path, encoded):
    (tmp_path / "site.yaml").write_bytes(encoded)
    array, last = scripts(tmp_path, f"launcher={tmp_path / 'site.yaml'}", "launcher.directives.nice=5")
    shared = {"account=0123", "time=12:00:00", "constraint=ib", "nice=5", "open-mode=append"}
    own = {"partition=gpu", "gres=gpu:a100:2", "ntasks-per-node=2", "exclusive", "signal=B:USR1@180"}
    assert shared | own | {"array=0-4"} <= directives(array)
    assert shared | {"partition=cpu", "dependency=afterany:<array_0>"} <= directives(last)
    assert not own & directives(last)
    assert '\nmodule load cuda\nexport CACHE="${TMPDIR:-/tmp}/c"\n' in array


@pytest.mark.parametrize(
    ("name", "nodes", "gpus"), [("slurm_gpu", 1, 1), ("slurm_multi_gpu", 1, 4), ("slurm_multi_node", 2, 4)]
)
def test_the_examples(tmp_path, name, nodes, gpus):
    array, _ = scripts(tmp_path, "task=cifar10", f"launcher={name}")
    assert {f"nodes={nodes}", f"ntasks-per-node={gpus}", f"gres=gpu:{gpus}"} <= directives(array)


@pytest.mark.parametrize(
    ("directive", "asked"),
    [
        ("gres=lscratch:10", "gres=gpu:1,lscratch:10"),
        ("gres=gpu:a100:1", "gres=gpu:a100:1"),
        ("gpus-per-node=1", "gpus-per-node=1"),
    ],
)
def test_a_job_asks_for_its_gpus_once_whatever_else_it_asks_for(tmp_path, directive, asked):
    array, _ = scripts(tmp_path, "launcher=slurm_gpu", f"launcher.directives.{directive}")
    assert [line for line in directives(array) if line.startswith(("gres", "gpus"))] == [asked]


@pytest.mark.parametrize(
    ("arguments", "asked"),
    [
        ("launcher.directives.gpus=a100:8", "gpus-per-node=a100:4"),
        ("launcher.directives.gpus=4 launcher.nodes=1", "gpus=4"),
        ("launcher.directives.gpus-per-task=1 launcher.gpu_type=h100", "gpus-per-node=h100:4"),
        ("launcher.directives.gpus-per-task=1 devices=1 nodes=1", "gpus-per-task=1"),
        ("launcher.directives.gres=gpu:4 launcher.directives.gpus-per-task=a100:1", "gres=gpu:a100:4"),
        ("launcher.directives.gpus-per-node=4 launcher.directives.gpus-per-task=1", "gpus-per-node=4"),
        ("launcher.directives.gpu-bind=closest", "gres=gpu:4"),
        ("launcher.directives.gres=gpu:1g.5gb:4,lscratch:10 devices=2", "gres=gpu:1g.5gb:2,lscratch:10"),
        ("launcher.directives.gres=gpu:a100 devices=1", "gres=gpu:a100:1"),
    ],
)
def test_each_rank_gets_one_gpu_however_they_are_counted(tmp_path, arguments, asked):
    array, _ = scripts(tmp_path, "task=cifar10", "launcher=slurm_multi_node", *arguments.split())
    assert [line for line in directives(array) if line.startswith(("gres", "gpu"))] == [asked]


@pytest.mark.parametrize(
    ("directive", "cause"),
    [
        ("gres=gpu:a100:1", "gives a node 1 GPUs for 4 ranks"),
        ("gpus=4", "gives a node 2 GPUs for 4 ranks"),
        ("gpus-per-task=2", "gives a node 8 GPUs for 4 ranks"),
        ("gres=gpu:4 gpus-per-task=2", "gives a node 8 GPUs for 4 ranks"),
        ("gres=gpu:a100:4 gpus-per-task=v100:1", "one type of GPU"),
        ("gpus=a:b:c", "Write [type:]count"),
    ],
)
def test_counts_of_gpus_that_disagree_are_refused(tmp_path, directive, cause):
    given = [f"launcher.directives.{each}" for each in directive.split()]
    arguments = "task=cifar10", "launcher=slurm_multi_node", *given
    assert cause in refusal("sweep", tmp_path, *arguments, "dry_run=true")


@pytest.mark.parametrize(
    ("directive", "of_last_job"), [("mem-per-cpu=2G", "mem-per-cpu=2G"), ("mem-per-gpu=2G", "mem=16G")]
)
def test_a_job_asks_for_its_memory_in_one_way(tmp_path, directive, of_last_job):
    def memory(*arguments):
        found = scripts(tmp_path, "launcher=slurm_gpu", f"launcher.directives.{directive}", *arguments)
        return [line for script in found for line in directives(script) if line.startswith("mem")]

    assert memory() == [directive, of_last_job]
    assert memory("launcher.last_job.mem=8G") == [directive, "mem=8G"]


def test_a_sweep_is_not_spread_over_clusters(tmp_path, monkeypatch):
    monkeypatch.setenv("SBATCH_CLUSTERS", "one,two")
    assert "Name one cluster" in refusal("sweep", tmp_path, "launcher=slurm")


def test_the_interpreter_may_be_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    assert "\nexec /home/me/env/python " in scripts(tmp_path, "launcher.python=~/env/python")[0]


def test_arrays_are_split_packed_and_throttled_as_one(tmp_path):
    first, second, last = scripts(tmp_path, "seeds=3001", "launcher.pack=2", "launcher.throttle=50")
    assert "array=0-1000%50" in directives(first)
    assert {"array=0-499%50", "dependency=afterany:<array_0>"} <= directives(second)
    assert "dependency=afterany:<array_0>:<array_1>" in directives(last)


def test_runs_of_different_sizes_get_different_arrays(tmp_path):
    one, two, _ = scripts(tmp_path, "task=cifar10", "devices=1,2", "launcher=slurm_multi_gpu")
    assert "gres=gpu:1" in directives(one)
    assert "gres=gpu:2" in directives(two)


@pytest.mark.parametrize(
    ("time", "seconds"),
    [("90", 5400), ("2:30", 150), ("1:00:01", 3601), ("1-2", 93600), ("1-0:2", 86520), ("1-0:0:3", 86403)],
)
def test_the_forms_of_a_time_limit(time, seconds):
    assert Cluster(time=time).seconds == seconds


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("seeds=1", "sbatch is not on the PATH"),
        ("launcher.partiton=gpu", "Did you mean 'partition'"),
        ("launcher.pack=0", "launcher.pack=0"),
        ("launcher.time=4h", "hours:minutes:seconds"),
        ("launcher.time=1", "no time to train"),
        ("launcher.directives.array=0-3", "its own choice of --array"),
        ("launcher.directives.gres=gpu:1", "Give 'gpus' too"),
        ("accelerator=cuda", "launcher.gpus"),
    ],
)
def test_wrong_input_gets_one_line(tmp_path, argument, cause):
    assert cause in refusal("sweep", tmp_path / "r", "launcher=slurm", argument)
    assert not (tmp_path / "r").exists()


def test_a_value_cannot_add_a_line_to_the_script(tmp_path):
    assert "line break" in refusal(
        "sweep", tmp_path, "launcher=slurm", "launcher.account=a\nb", "dry_run=true"
    )

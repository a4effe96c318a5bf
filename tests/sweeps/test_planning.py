import subprocess
import sys

import pytest

from bench.sweeps.batches import cover
from bench.sweeps.grid import blocks
from bench.sweeps.local import Local
from bench.sweeps.options import SweepOptions
from bench.sweeps.request import read_request
from tests.sweeps.commands import QUADRATIC, ROOT, call, document, refusal

CLEAN = """\
# données
optimizer: [sgdm, adagrad]
sgdm:
  lr: [1e-3, 2]
adagrad.lr: 0.5
steps: 10
schedule: {name: step, milestones: [0.25, 0.5]}
seeds: 3
"""


def configs(*arguments):
    settings = read_request(list(arguments), SweepOptions).settings
    return [
        Local(1).configure(point).config.stored() for block in blocks(settings) for point in block.points()
    ]


def step_sizes(*arguments):
    return [(config["optimizer"]["name"], config["optimizer"]["lr"]) for config in configs(*arguments)]


def test_a_roles_scale_is_swept_for_all_optimizers_or_for_one():
    found = configs(
        "optimizer=sgdm,muon", "lr_scale.head=1,2", "muon.lr_scale.head=3", "muon.decay_scale.vector=0"
    )
    assert [(each.get("lr_scale"), each.get("decay_scale")) for each in found] == [
        (None, None),
        ({"head": 2}, None),
        ({"head": 3}, {"vector": 0}),
    ]


@pytest.fixture
def experiment(tmp_path):
    def write(content):
        (tmp_path / "e.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"experiment={tmp_path / 'e.yaml'}"

    return write


@pytest.mark.parametrize(
    ("arguments", "planned"),
    [
        ("optimizer=sgdm,adagrad optimizer.lr=0.1,1 steps=range(10,40,10) seeds=2", 24),
        ("optimizer=sgdm,sgdm optimizer.lr=1e-3,0.001 seeds=1", 1),
        ("optimizer=sgdm,adagrad sgdm.momentum=0,0.5,0.9 seed=7,9", 8),
        ("task=cifar10 devices=1,2 seeds=1", 2),
        ("task=quadratic,ptb_small seeds=100", 101),
        ("experiment=zhou_table2", 20),
        ("experiment=zhou_table2_small", 20),
        ("experiment=cifar_leaderboard", 90),
        ("experiment=delayed_adagrad", 116),
    ],
)
def test_a_dry_run_counts_and_writes_nothing(tmp_path, arguments, planned):
    found = document("sweep", tmp_path / "r", *arguments.split(), "accelerator=cpu", "dry_run=true")
    assert (found["planned"], found["done"]) == (planned, 0)
    assert not (tmp_path / "r").exists()


@pytest.mark.parametrize(("name", "searches"), [("zhou_table2", 4), ("cifar_leaderboard", 18)])
def test_the_experiments_that_are_meant_for_tuning(tmp_path, name, searches):
    assert document("tune", tmp_path, f"experiment={name}", "dry_run=true")["planned"] == 20 * searches


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("optimizer=sgdm,adagrad optimizer.momentum=0.5", "adagrad has no 'momentum'"),
        ("optimizer=sgdm,adagrad sgdm.momentun=0.5", "'optimizer.momentum'"),
        ("optimizer=sgdm,adagrad adam.lr=1", "adam, which is not swept"),
        ("optimizer=sgdm,adagrad sgmd.lr=1", "Did you mean 'sgdm.lr'"),
        ("optimizer=sgdm,adagrd", "Did you mean 'adagrad'"),
        ("optimizer.lr=1,-1", "optimizer.lr=-1"),
        ("seedz=3", "Did you mean 'seed"),
        ("seeds=0", "seeds=0"),
        ("seeds=1,2", "seed=3,4"),
        ("seed=1,-2", "seed=-2"),
        ("seed=1 seeds=2", "not both"),
        ("trials=3", "belongs to `tune`"),
        ("devices=1,2", "would be one run"),
        ("nodes=2", "needs Slurm"),
        ("launcher.partition=gpu", "Add launcher=slurm"),
        ("launcher=slrum", "Did you mean 'slurm'"),
        ("experiment=zhou_tabel2", "Did you mean 'zhou_table2'"),
        ("experiment=missing.yaml", "there is no file"),
        ("data=/no/such/folder", "does not exist"),
        ("steps=range(1,9999) batch_size=range(1,9999) clip=range(1,9999)", "the limit is 200,000"),
        ("task=quadratic optimizer.lr=1,2 seeds=10000000", "the limit is 10,000,000"),
    ],
)
def test_wrong_input_gets_one_line_before_anything_starts(tmp_path, arguments, cause):
    assert cause in refusal("sweep", tmp_path / "r", *arguments.split(), "accelerator=cpu")
    assert not (tmp_path / "r").exists()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("[sgdm, adagrad]", "sgdm, adagrad"),
        CLEAN.replace("[0.25, 0.5]", "[[0.25, 0.5]]"),
    ],
)
def test_an_experiment_as_people_save_it(experiment, content):
    assert step_sizes(experiment(content)) == [("sgdm", 0.001), ("sgdm", 2), ("adagrad", 0.5)]
    assert configs(experiment(content))[0]["schedule"]["milestones"] == [0.25, 0.5]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "steps: 20\n", "line 9: 'steps' is given twice"),
        (CLEAN + "sgdm.lr: 3\n", "'sgdm.lr' is given twice"),
        (CLEAN.replace("  lr", "\tlr"), "line 4: a tab"),
        (CLEAN.encode("cp1252"), "line 1: invalid"),
        (CLEAN + "clip:\n", "'clip' has no value"),
        ("- sgdm\n", "holds no settings"),
        ("", "holds no settings"),
        ("optimizer: [{name: sgdm}]\n", "its own entry"),
        ("optimizer: [sgdm, [adam]]\n", "a list within its list"),
        ("a: &a [1, 1]\nb: [*a, *a]\nc: &c [*c]\n", "line 3"),
    ],
)
def test_a_faulty_experiment_names_its_fault(tmp_path, experiment, content, cause):
    assert cause in refusal("sweep", tmp_path, experiment(content), "dry_run=true")


def test_the_command_line_outranks_the_file(experiment):
    assert step_sizes(experiment(CLEAN), "optimizer.lr=7") == [("sgdm", 7), ("adagrad", 7)]
    assert step_sizes(experiment(CLEAN), "optimizer=adagrad") == [("adagrad", 0.5)]
    (config,) = configs(experiment(CLEAN), "optimizer=adagrad", "epochs=2", "seed=4", "schedule=cosine")
    assert (config["steps"], config["epochs"], config["schedule"]["name"]) == (None, 2, "cosine")


def test_paths_in_a_file_start_from_the_file(tmp_path, experiment):
    text = "data: my text\nresults: out\noptimizer: [sub/m.py:Mine, sgdm]\nlauncher: c.yaml\n"
    request = read_request([experiment(text)], SweepOptions)
    assert request.options.launcher == f"{tmp_path}/c.yaml"
    assert request.settings == {
        "data": f"{tmp_path}/my text",
        "results": f"{tmp_path}/out",
        "optimizer": (f"{tmp_path}/sub/m.py:Mine", "sgdm"),
    }


def test_a_plugin_may_come_first_in_a_comma_list(tmp_path, experiment):
    for name in ("m.py", "a,b.py"):
        (tmp_path / name).touch()
    settings = read_request([experiment("optimizer: m.py:Mine, sgdm\ntask: a,b.py:T")], SweepOptions).settings
    assert settings == {"optimizer": (f"{tmp_path}/m.py:Mine", "sgdm"), "task": f"{tmp_path}/a,b.py:T"}


@pytest.mark.parametrize(
    ("known", "seeds", "expected"),
    [
        ([], [1, 2, 3, 7], [(1, 3), (7, 1)]),
        ([(0, 100, "finished")], range(1000), [(0, 100), (100, 900)]),
        ([(0, 1000, "finished")], range(100), [(0, 1000)]),
        ([(5, 1, "diverged")], range(10), [(0, 5), (5, 1), (6, 4)]),
        ([(0, 10, "finished"), (0, 50, "interrupted")], range(60), [(0, 10), (0, 50), (50, 10)]),
        ([(0, 1000, "interrupted")], range(10), [(0, 10)]),
    ],
)
def test_batches_cover_the_seeds(known, seeds, expected):
    summaries = [dict(zip(("seed", "seeds", "status"), batch, strict=True)) for batch in known]
    assert [(run.seed, run.seeds) for run in cover(None, seeds, summaries)] == expected


def test_rows_are_labelled_by_what_varies(tmp_path):
    text = call("sweep", tmp_path, *QUADRATIC, "optimizer=sgdm,adagrad", "sgdm.lr=1,2", "dry_run=true").text
    assert [line.partition(":")[0] for line in text.splitlines()[:3]] == [
        "quadratic sgdm lr=1",
        "quadratic sgdm lr=2",
        "quadratic adagrad",
    ]


def test_planning_imports_no_torch(tmp_path):
    script = (
        "import sys; from bench.cli import main\n"
        "for command in ('sweep', 'tune', 'cancel', 'status'): assert not main([command, '--help'])\n"
        "assert not {'pandas', 'scipy', 'numpy'} & set(sys.modules)\n"
        "for command in ('sweep', 'tune'): assert not main([command, 'launcher=slurm', *sys.argv[1:]])\n"
        "assert not {'torch', 'lightning'} & set(sys.modules)"
    )
    command = [sys.executable, "-c", script, "dry_run=true", f"results={tmp_path}"]
    subprocess.run(command, cwd=ROOT, env={"PATH": str(tmp_path)}, check=True, capture_output=True)

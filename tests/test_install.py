"""The installed package, used from a project whose own modules have the same names as ours."""

import ast
import json
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from bench.plugins.inspect_plugin import inspect_plugin
from tests.slurm.conftest import _cluster_folder, cluster  # noqa: F401
from tests.waiting import wait_until

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation")

TRAP = "raise SystemExit(f'{__file__} was imported')\n"
PLUG_INS = """
import torch
from torch.utils.data import TensorDataset

from bench.tasks import Task
from configs.mine import LR


class Plain(torch.optim.SGD):
    def __init__(self, params, lr=LR):
        super().__init__(params, lr)


class Mean(Task):
    recipe = {"steps": 3, "batch_size": 2, "evaluations": 1, "iterate": "last"}

    def __init__(self):
        super().__init__()
        self.x = torch.nn.Parameter(torch.zeros(1))

    def datasets(self, folder):
        return (TensorDataset(torch.ones(4)),) * 3

    def loss(self, batch):
        return (self.x - batch[0]).square().mean()
"""
MEAN_LOSS = 1 / 64  # each of three steps halves the distance, which starts at 1


def output(*command, cwd=None):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(source, environment):
    """The dependencies are those of the tests' own environment, whose adabench stays out of sight."""
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python = environment / "bin/python"
    output(python, "-m", "pip", "install", "--ignore-installed", "--no-compile", *OFFLINE, source)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "LICENSE", "README.md", "bench.py", "pyproject.toml"):
        shutil.copy(ROOT / name, folder)
    author = ("-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message=all"]):
        output("git", *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def environment(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("from_wheel")
    output(sys.executable, "-m", "hatchling", "build", "--target=wheel", cwd=repository)
    install(*repository.glob("dist/*.whl"), folder)
    return folder


@pytest.fixture
def project(tmp_path):
    for name in ("bench.py", "slurm.py", "datamodules/__init__.py", "configs/task/ptb_small.yaml"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(TRAP)
    (tmp_path / "configs/mine.py").write_text("LR = 0.25\n")
    (tmp_path / "optimizers.py").write_text(PLUG_INS)
    return tmp_path


@pytest.fixture
def adabench(environment, project):
    before = contents(environment / "lib")
    yield lambda *arguments: json.loads(
        output(environment / "bin/adabench", *arguments, "--json", cwd=project)
    )
    assert contents(environment / "lib") == before


def test_a_wheel_and_a_git_url_install_all_of_the_source(repository, environment, tmp_path):
    install(f"git+file://{repository}", tmp_path)
    for place in (environment, tmp_path):
        (packages,) = place.glob("lib/*/site-packages")
        assert all(contents(packages / name) == contents(repository / name) for name in PACKAGES)
        assert list(packages.glob("adabench-*.dist-info/licenses/LICENSE"))
    assert "ptb_small" in output(tmp_path / "bin/adabench", "list", cwd="/")


def test_the_default_task_runs_and_logs_offline(adabench, project):
    summary = adabench("steps=2", "evaluations=1", "task.embedding=2", "task.hidden=2", "accelerator=cpu")
    assert (summary["status"], summary["data"], summary["environment"]["commit"]) == ("finished", "ptb", None)
    assert list(project.glob("results/runs/*/wandb/offline-run-*/*.wandb"))


def test_a_local_sweep_of_a_plug_in_is_reported(adabench, project):
    settings = ("task=quadratic", "optimizer=optimizers.py:Plain", "steps=2", "wandb.mode=disabled")
    (summary,) = adabench("sweep", *settings, "accelerator=cpu")["runs"]
    assert (summary["status"], summary["config"]["optimizer"]["lr"]) == ("finished", 0.25)
    adabench("report", "figures=0")
    assert "Plain" in (project / "results/report/leaderboard.tex").read_text()


@pytest.mark.usefixtures("cluster")
def test_a_slurm_sweep_of_plug_ins_ends_in_a_report(adabench, project):
    plug_ins = ("task=optimizers.py:Mean", "optimizer=optimizers.py:Plain")
    jobs = adabench("sweep", *plug_ins, "seeds=1", "launcher=slurm", "wandb.mode=disabled")["jobs"]
    wait_until(lambda: not set(jobs) & set(output("squeue", "--noheader", "--format=%F").split()))
    logs = [path.read_text() for path in project.glob("results/slurm/*/logs/*")]
    assert (project / "results/report/index.html").exists(), logs
    (summary,) = project.glob("results/runs/*/summary.json")
    assert json.loads(summary.read_text())["metrics"]["test_loss"] == pytest.approx(MEAN_LOSS)


@pytest.mark.parametrize("own", ["datamodules/mine.py", "optimizers.py"])
def test_a_plug_in_that_imports_a_namesake_of_our_packages_is_told_so(tmp_path, own):
    (tmp_path / own).parent.mkdir(exist_ok=True)
    (tmp_path / own).write_text("LR = 1\n")
    (tmp_path / "my.py").write_text(f"from {own.removesuffix('.py').replace('/', '.')} import LR\n")
    assert "rename yours" in inspect_plugin("optimizer", f"{tmp_path}/my.py:Mine")["error"]


def imported_names():
    for path in (path for name in PACKAGES for path in (ROOT / name).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_what_the_source_imports_is_what_the_project_declares():
    requirements, owners = PROJECT["project"]["dependencies"], packages_distributions()
    owners["pydantic_core"] = ["pydantic"]  # which pins it
    foreign = set(imported_names()) - sys.stdlib_module_names - set(PACKAGES)
    imported = {owners.get(name, [name])[0].lower() for name in foreign}
    assert imported == {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}

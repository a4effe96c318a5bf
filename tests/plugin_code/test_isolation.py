"""A result belongs to its id: no run sees another's traces, and the id covers the code that runs."""

import os
import py_compile
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest

import bench
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import InputError
from bench.launch.execute import execute
from tests.running import ROOT, custom, run
from tests.sweeps.commands import document
from tests.waiting import wait_until

# f(x) = x²/2 from x = 8. Two steps of size ½ along g end at f = 2, and along sign(g) at f = 24.5.
BOWL = ("task=quadratic", "task.dim=1", "task.distance=8", "task.noise=0", "steps=2", "wandb.mode=disabled")
ALONG_G, ALONG_SIGN = "def direction(g): return g.clone()\n", "def direction(g): return g.sign( )\n"
OPTIMIZER = """
import importlib, pathlib, runpy, sys, torch
{at_top}

class Mine(torch.optim.Optimizer):
    def __init__(self, params, lr=0.5):
        super().__init__(params, {{"lr": lr}})

    @torch.no_grad()
    def step(self):
        {in_step}
        for x in self.param_groups[0]["params"]:
            x -= self.param_groups[0]["lr"] * direction(x.grad)
"""


def write(path, text):
    """Every version of a file has the same time, so that bytecode of the same size looks fresh."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    os.utime(path, (1e9, 1e9))
    return path


def optimizer(folder, helper, rule, at_top="", in_step="pass"):
    write(folder / helper, rule)
    return f"{write(folder / 'mine.py', OPTIMIZER.format(at_top=at_top, in_step=in_step))}:Mine"


def id_of(*arguments):
    return resolve(parse_single([*BOWL, *arguments])).id


def test_a_sweeps_plug_ins_each_run_their_own_package_and_leave_no_trace(tmp_path):
    leaks = "from rules import direction; torch.set_default_dtype(torch.float64); torch.optim.SGD.step = None"
    first = optimizer(tmp_path / "v1", "rules/__init__.py", ALONG_G, leaks)
    second = optimizer(tmp_path / "v2", "rules/__init__.py", ALONG_SIGN, "from rules import direction")
    names = f"optimizer={first},{second},nesterov"
    runs = document("sweep", tmp_path / "r", *BOWL, names, "seeds=1", "workers=1")["runs"]
    assert [each["metrics"]["test_loss"] for each in runs[:2]] == [2, 24.5]
    assert runs[2]["metrics"] == run(tmp_path / "alone", *BOWL, "optimizer=nesterov")["metrics"]


def test_bench_run_runs_the_code_that_is_on_disk_now(tmp_path):
    write(tmp_path / "rules/__init__.py", "")
    mine = optimizer(tmp_path, "rules/inner.py", ALONG_G, in_step="from rules.inner import direction")
    py_compile.compile(tmp_path / "rules/inner.py")
    losses = []
    for rule in (ALONG_G, ALONG_SIGN):
        write(tmp_path / "rules/inner.py", rule)
        losses.append(bench.run(*BOWL, f"optimizer={mine}", f"results={tmp_path}")["metrics"]["test_loss"])
    assert losses == [2, 24.5]


def test_a_signal_to_the_caller_of_bench_run_takes_effect_after_a_checkpoint(tmp_path):
    settings = [*BOWL[:4], "steps=10000000", "wandb.mode=disabled", f"results={tmp_path}"]
    with subprocess.Popen(
        [sys.executable, "-c", f"import bench; bench.run(*{settings})"], cwd=ROOT
    ) as caller:
        wait_until(lambda: list(tmp_path.glob("runs/*/summary.json")))
        caller.terminate()
    assert caller.returncode == -signal.SIGTERM
    assert list(tmp_path.glob("runs/*/checkpoint.pt"))


def test_a_worker_touches_no_gpu_before_it_forks():
    """A process that has would leave its forks without one."""
    script = (
        "import importlib, torch; from bench.launch.forks import SHARED_IMPORTS; calls = [];"
        "torch._C._cuda_getDeviceCount = torch._C._cuda_init = lambda: calls.append(1) or 0;"
        "torch.cuda._device_count_nvml = lambda: 0; from bench.launch.forks import Forks; Forks(None, None);"
        "modules = 'bench.launch.rank_process', 'bench.lab.engine', 'bench.training.engine', *SHARED_IMPORTS;"
        "[importlib.import_module(name) for name in modules]; print(len(calls))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "0\n"


@pytest.mark.parametrize(
    ("helper", "in_step"),
    [
        ("late_a.py", "from late_a import direction"),
        ("late_b/deep/rule.py", "import late_b.deep.rule; direction = late_b.deep.rule.direction"),
        ("late_c.py", "direction = importlib.import_module('late_c').direction"),
        ("late_d/one.py", "name = 'one'; direction = importlib.import_module(f'late_d.{name}').direction"),
        ("e.py", "direction = runpy.run_path(str(pathlib.Path(__file__).with_name('e.py')))['direction']"),
    ],
)
def test_the_id_covers_a_module_however_it_is_imported(tmp_path, quick_plugins, helper, in_step):
    mine = f"optimizer={optimizer(tmp_path, helper, ALONG_G, in_step=in_step)}"
    first = run(tmp_path, *BOWL, mine)
    assert first["metrics"]["test_loss"] == 2
    write(tmp_path / helper, ALONG_SIGN)
    assert id_of(mine) != first["id"]


def test_a_module_that_no_reading_could_find_is_refused(tmp_path, quick_plugins):
    in_step = "direction = importlib.import_module('hid' + 'den' * x.numel()).direction"
    mine = optimizer(
        tmp_path, "hidden.py", ALONG_G, in_step=f"x = self.param_groups[0]['params'][0]; {in_step}"
    )
    with pytest.raises(InputError, match=r"hidden\.py, which its id does not cover"):
        run(tmp_path, *BOWL, f"optimizer={mine}")


def test_comments_docstrings_and_formatting_change_no_id(tmp_path, quick_plugins):
    mine = f"optimizer={optimizer(tmp_path, 'plain.py', ALONG_G, 'from plain import direction')}"
    before = id_of(mine)
    write(
        tmp_path / "plain.py",
        '"""About."""\r\n\n# why\ndef direction(\n  g,\n):\n\t"What."\n\treturn (g.clone())',
    )
    write(tmp_path / "mine.py", (tmp_path / "mine.py").read_text().replace('"', "'") + "# the end")
    assert id_of(mine) == before
    write(
        tmp_path / "mine.py",
        (tmp_path / "mine.py").read_text().replace("torch.no_grad", "torch.inference_mode"),
    )
    assert id_of(mine) != before


def test_a_task_and_an_optimizer_with_packages_of_one_name_each_get_their_own(tmp_path):
    task = "from tests.plugins import Bowl\nfrom twin.inner import direction\nclass Mine(Bowl): pass"
    write(tmp_path / "task/twin/inner.py", ALONG_G)
    arguments = custom("Bowl", f"task={write(tmp_path / 'task/mine.py', task)}:Mine", "steps=2")
    mine = optimizer(tmp_path / "a", "twin/inner.py", ALONG_SIGN, "from twin.inner import direction")
    assert (
        bench.run(*arguments[:1], *arguments[2:], f"optimizer={mine}", f"results={tmp_path}")["metrics"][
            "test_loss"
        ]
        == 0
    )
    late = optimizer(tmp_path / "b", "twin/inner.py", ALONG_SIGN, in_step="from twin.inner import direction")
    with pytest.raises(InputError, match="each have a module 'twin'"):
        run(tmp_path, *arguments, f"optimizer={late}")


@pytest.mark.parametrize("is_plug_in", [False, True])
def test_upgrading_an_optimizers_package_makes_another_run(tmp_path, monkeypatch, quick_plugins, is_plug_in):
    mine = optimizer(tmp_path, "unused.py", "", in_step="import schedulefree")
    name = f"optimizer={mine if is_plug_in else 'schedule_free_adamw'}"
    planned = resolve(parse_single([*BOWL, name, f"results={tmp_path}"]))
    assert planned.heading()["config"]["versions"]["packages"] == {"schedulefree": version("schedulefree")}
    write(tmp_path / "new/schedulefree-99.dist-info/METADATA", "Name: schedulefree\nVersion: 99")
    monkeypatch.syspath_prepend(tmp_path / "new")
    assert id_of(name) != planned.id
    with pytest.raises(InputError, match="which here is 99"):
        execute(planned)

"""State in global, class and closure variables: no resume loses it, and no probe or other seed moves it."""

import itertools
import signal
import sys
import tracemalloc

import pytest
import torch

import bench
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.launch.execute import execute
from bench.launch.signals import Stop
from optimizers.loading import FILE_PREFIX
from optimizers.state import RunState
from tests.plugin_code.test_isolation import write
from tests.running import custom, merged, weights
from tests.sweeps.commands import document

pytestmark = pytest.mark.usefixtures("quick_plugins")
# f(x) = x²/2 from x = 8
BOWL = ("task=quadratic", "task.dim=1", "task.distance=8", "task.noise=0", "steps=4", "wandb.mode=disabled")
# Each of these defines `count`, which returns 1, 2, 3 and so on.
COUNTERS = {
    "global": "T = 0\ndef count():\n global T\n T += 1\n return T",
    "class": "class C: t = 0\ndef count():\n C.t += 1\n return C.t",
    "closure": "def m():\n t = 0\n def f():\n  nonlocal t\n  t += 1\n  return t\n return f\ncount = m()",
    "default": "def count(seen=[]):\n seen.append(0)\n return len(seen)",
    "tensor": "T = torch.zeros(())\ndef count(): return T.add_(1).item()",
    "iterator": "import itertools\nT = itertools.count(1)\ndef count(): return next(T)",
    "frozen": "T = torch.nn.Parameter(torch.zeros(()), False)\ndef count(): return T.data.add_(1).item()",
    "large": "T = torch.zeros(2**20 + 1)\ndef count(): return T[0].add_(1).item()",
    "late_module": "def count():\n import counts\n counts.seen.append(0)\n return len(counts.seen)",
}
PLUG_INS = """
import csv, datetime, io, logging, re, torch
from torch.utils.data import TensorDataset
from bench.tasks import Task
{counter}
LOG, CACHE, warned = logging.getLogger("mine"), {{}}, False

def harmless():
    global warned
    if not warned:
        LOG.warning("once")
        warned = True
    CACHE.setdefault("digits", re.compile("[0-9]"))
    CACHE.setdefault("writer", csv.writer(io.StringIO()))
    CACHE["stamp"] = datetime.datetime.now(datetime.UTC)

class Mine(torch.optim.Optimizer):
    def __init__(self, params, lr=1.0):
        super().__init__(params, {{"lr": lr}})

    def step(self):
        harmless()
        self.param_groups[0]["params"][0].data -= count()

class Counted(Task):
    recipe = {{"steps": 4, "batch_size": 2, "iterate": "last", "evaluations": 4}}

    def __init__(self):
        super().__init__()
        self.x, self.passes = torch.nn.Parameter(torch.zeros(1)), 0

    def datasets(self, folder):
        return [TensorDataset(torch.zeros(4))] * 3

    def loss(self, batch):
        harmless()
        self.passes += self.training
        return self.x.sum() * (count() + self.passes if self.training else 1)
"""


def plug_ins(folder, kind):
    write(folder / "counts.py", "seen = []")
    return write(folder / "mine.py", PLUG_INS.format(counter=COUNTERS[kind]))


def step_by_step(results, *arguments):
    """Stops after each step, and goes on with the plug-in's modules loaded anew, as a new process does."""
    planned = resolve(parse_single(merged(f"results={results}", "checkpoint.keep=true", *arguments)))
    for turn in itertools.count():
        for name in [name for name in sys.modules if name == "counts" or name.startswith(FILE_PREFIX)]:
            del sys.modules[name]
        stop = Stop()
        summary = execute(planned, stop, lambda *_, stop=stop: stop.request(signal.SIGTERM))
        if summary["status"] != "interrupted":
            assert turn >= 3, summary.get("cause")
            return summary


@pytest.mark.parametrize("kind", COUNTERS)
def test_an_optimizers_variables_are_resumed(tmp_path, kind):
    step_by_step(tmp_path, *custom("Linear", f"optimizer={plug_ins(tmp_path, kind)}:Mine"))
    assert weights(tmp_path).tolist() == [-(1 + 2 + 3 + 4)] * 2


@pytest.mark.parametrize("kind", COUNTERS)
def test_a_tasks_variables_are_resumed_and_feel_no_probe(tmp_path, kind):
    task = f"task={plug_ins(tmp_path, kind)}:Counted"
    summary = step_by_step(tmp_path, *custom("", task, "optimizer=sgd", "optimizer.lr=1"))
    assert "avg_sq_grad_norm" in summary["metrics"]
    assert weights(tmp_path).tolist() == [-2 * (1 + 2 + 3 + 4)]


@pytest.mark.parametrize("kind", ["class", "late_module"])
def test_a_variable_is_resumed_on_a_problem_with_known_answers(tmp_path, kind):
    summary = step_by_step(tmp_path, *BOWL, f"optimizer={plug_ins(tmp_path, kind)}:Mine")
    assert summary["metrics"]["test_loss"] == (8 - 10) ** 2 / 2


def test_the_seeds_of_a_batch_share_no_variable(tmp_path):
    document(
        "sweep", tmp_path, *BOWL, f"optimizer={plug_ins(tmp_path, 'class')}:Mine", "seeds=3", "workers=1"
    )
    assert bench.load(tmp_path)["test_loss"].tolist() == [(8 - 10) ** 2 / 2] * 3


def test_rows_that_are_views_of_one_tensor_take_no_memory_each():
    """Pickled, each of the 3,000 rows would hold all 384 kB."""
    model = torch.nn.Linear(1, 1)
    rows = list(torch.zeros(3000, 32))
    tracemalloc.start()
    state = RunState(torch.optim.SGD(model.parameters()), model, data=rows)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * 2**20
    assert not state.save()["variables"]["changes"]["changes"]
    rows[7].add_(1)
    assert state.save()["variables"]["changes"]["changes"]

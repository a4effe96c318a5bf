"""An edit to a file that a plug-in reads never gets the old result."""

import shutil
from dataclasses import replace

import pytest

from bench.cli import main
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import InputError, WorkError
from bench.launch.execute import execute
from slurm.snapshot import Snapshot
from tests.plugin_code.test_isolation import BOWL, OPTIMIZER, write
from tests.running import custom, run

pytestmark = pytest.mark.usefixtures("quick_plugins")
TASK = """
import json, pathlib, numpy, torch
from bench.tasks import Task
HERE = pathlib.Path(__file__).parent

class Mine(Task):
    def __init__(self, table="none"):
        super().__init__()
        self.table, self.x = table, torch.nn.Parameter(torch.zeros(()))

    def datasets(self, folder):
        self.slope = float({reading})
        return [torch.utils.data.TensorDataset(torch.zeros(64))] * 3

    def loss(self, batch):
        return 4 + self.slope * self.x
"""


def task(folder, reading, *arguments):
    """One step of size 1 on the slope c ends at the loss 4 − c²."""
    source = write(folder / "task.py", TASK.format(reading=reading))
    return custom(
        "", f"task={source}:Mine", "optimizer=sgd", "optimizer.lr=1", "steps=1", "iterate=last", *arguments
    )


@pytest.mark.parametrize("place", ["at_top", "in_step"])
def test_an_optimizers_file_is_in_its_id(tmp_path, place):
    """Two steps of size ½ along c·g from x = 8 end at 8(1 − c/2)²."""
    reading = (
        "c = float(pathlib.Path(__file__).with_name('c' + '.txt').read_text()); direction = lambda g: c * g"
    )
    mine = write(tmp_path / "mine.py", OPTIMIZER.format(**{"at_top": "", "in_step": "pass", place: reading}))
    losses = []
    for c in ("1", "2"):
        write(tmp_path / "c.txt", c)
        write(mine, mine.read_text() + "# so that this process imports it again\n")
        losses.append(run(tmp_path, *BOWL, f"optimizer={mine}:Mine")["metrics"]["test_loss"])
    assert losses == [2, 0]


def test_a_file_that_a_tasks_code_names_is_in_its_id(tmp_path):
    arguments, losses = task(tmp_path, "json.loads((HERE / 'c.json').read_text())"), []
    for c in ("1", "3"):
        write(tmp_path / "c.json", c)
        losses.append(run(tmp_path, *arguments)["metrics"]["test_loss"])
    assert losses == [3, -5]


def test_an_edit_to_a_file_that_only_the_run_knows_is_refused_while_its_result_stands(tmp_path, capsys):
    table = write(tmp_path / "c.txt", "no number")
    arguments = task(tmp_path, "numpy.loadtxt(self.table)", f"task.table={table}")
    with pytest.raises((InputError, WorkError), match="could not convert"):
        run(tmp_path, *arguments)
    write(table, "1")
    assert run(tmp_path, *arguments)["metrics"]["test_loss"] == 3
    write(table, "3")
    for command in ([], ["seed=1"], ["sweep", "seeds=1"]):
        assert main([*command, *arguments, f"results={tmp_path}"]) == 2
        assert "c.txt has changed since the run" in capsys.readouterr().err
    shutil.rmtree(tmp_path / "runs")
    assert run(tmp_path, *arguments)["metrics"]["test_loss"] == -5


def test_every_run_that_read_the_old_content_must_go_whatever_the_optimizer(tmp_path):
    table = write(tmp_path / "c.txt", "1")
    arguments = task(tmp_path, "numpy.loadtxt(self.table)", f"task.table={table}")
    first, second = (run(tmp_path, *arguments, f"seed={seed}")["id"] for seed in (0, 1))
    write(table, "3")
    shutil.rmtree(tmp_path / "runs" / first)
    for other in ("seed=0", "optimizer=torch.optim:SGD"):
        with pytest.raises(InputError, match=f"has changed since the run {second} read it"):
            run(tmp_path, *arguments, other)


def test_a_new_file_in_a_folder_that_it_lists_is_refused(tmp_path):
    (tmp_path / "shards").mkdir()
    write(tmp_path / "shards" / "a.txt", "1")
    reading = "sum(numpy.loadtxt(each) for each in pathlib.Path(self.table).glob('*.txt'))"
    arguments = task(tmp_path, reading, f"task.table={tmp_path / 'shards'}")
    write(tmp_path / "shards" / "README.md", "")
    assert run(tmp_path, *arguments)["metrics"]["test_loss"] == 3
    write(tmp_path / "shards" / "notes.md", "")
    run(tmp_path, *arguments)
    write(tmp_path / "shards" / "b.txt", "2")
    with pytest.raises(InputError, match=r"shards/\*.txt has changed"):
        run(tmp_path, *arguments)


def test_what_torch_saves_and_loads_again_is_no_input(tmp_path):
    reading = "torch.save(torch.tensor(float(self.table[1:])), HERE / 'c.pt') or torch.load(HERE / 'c.pt')"
    losses = [
        run(tmp_path, *task(tmp_path, reading, f"task.table=c{c}"))["metrics"]["test_loss"] for c in (1, 2, 1)
    ]
    assert losses == [3, 0, 3]


def test_a_cache_that_planning_makes_changes_no_id(tmp_path):
    arguments = task(tmp_path, "1")
    making = (
        "cache.read_text() if (cache := HERE / 'cache.txt').exists() else cache.write_text('1')\n        "
    )
    write(source := tmp_path / "task.py", source.read_text().replace("super()", f"{making}super()"))
    assert resolve(parse_single(arguments)).id == resolve(parse_single(arguments)).id


def test_a_file_that_it_writes_itself_is_no_input(tmp_path):
    log = write(tmp_path / "log.txt", "")
    arguments = task(tmp_path, "(HERE / 'log.txt').write_text((HERE / 'log.txt').read_text() + '.')")
    first = run(tmp_path, *arguments)
    run(tmp_path, *arguments, "seed=1")
    assert run(tmp_path, *arguments)["id"] == first["id"]
    assert log.read_text() == ".."


def test_a_queued_job_reads_the_file_as_it_was_submitted(tmp_path):
    write(tmp_path / "c.json", "1")
    arguments = task(tmp_path, "json.loads((HERE / 'c.json').read_text())", f"results={tmp_path}")
    planned, snapshot = resolve(parse_single(arguments)), Snapshot(tmp_path / "snapshot")
    snapshot.take([planned.configuration])
    write(tmp_path / "c.json", "3")
    queued = replace(planned, configuration=snapshot.pointed(planned.configuration))
    assert execute(queued)["metrics"]["test_loss"] == 3

"""What a run's id depends on, and what it does not."""

import shutil
from types import SimpleNamespace

import pytest

import bench
from bench.errors import InputError
from bench.runs.execute import execute
from bench.runs.hardware import Hardware, cpu_has_bf16
from bench.runs.neural import _compiles
from bench.runs.overrides import parse_single
from bench.runs.resolve import resolve
from bench.runs.world import World
from tests.running import custom, only_folder, run

CPU, BF16_CPU, GPUS = Hardware(0, False, False), Hardware(0, False, True), Hardware(4, True, False)
OPTIMIZER = """
import torch
from strength import FACTOR

class Mine(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=lr * FACTOR)
"""


def planned(*arguments, hardware=CPU):
    return resolve(parse_single(arguments), hardware)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("optimizer.lr=1e-3", "optimizer.lr=0.001"),
        ("optimizer.lr=2", "optimizer.lr=2.0"),
        ("steps=1e3", "steps=1_000"),
        ("steps=1200", "task=ptb_small"),
        ("precision=fp32", "precision=auto"),
        ("clip=0", "clip=null"),
        ("results=a", "results=données/run (2), #3"),
        ("devices=2", "wandb.project=2027"),
        ("threads=1", "checkpoint.seconds=5"),
    ],
)
def test_the_same_run(first, second):
    assert planned(first).id == planned(second).id


def test_each_setting_that_matters_makes_another_run():
    changes = "seed=0 seed=1 steps=7 epochs=7 batch_size=40 accumulate=2 clip=1 precision=bf16 iterate=last"
    changes += " evaluations=5 growth=false probes.draws=3 schedule=cosine schedule.warmup=5 task=ptb"
    changes += (
        " task.hidden=8 optimizer=sgdm optimizer.lr=3 optimizer.delayed=false optimizer.weight_decay=0.1"
    )
    assert len({planned(change).id for change in changes.split()}) == len(changes.split())
    assert planned("seed=0").configuration.group == planned("seed=1").configuration.group


def test_precision_and_batch_norms_split_follow_the_hardware():
    assert [planned("task=cifar10", hardware=each).config["precision"] for each in (CPU, BF16_CPU, GPUS)] == [
        "32",
        "bf16",
        "bf16",
    ]
    assert planned(hardware=BF16_CPU).config["precision"] == "32"  # no faster on the narrow LSTM
    assert planned("task=cifar10", "devices=4", hardware=GPUS).id != planned("task=cifar10", hardware=GPUS).id
    assert planned("task=ptb", "devices=4", hardware=GPUS).id == planned("task=ptb", hardware=GPUS).id


def test_bf16_instructions_that_are_switched_off_do_not_count(monkeypatch):
    monkeypatch.setattr("bench.runs.hardware._cpuinfo", lambda: {"flags": "avx2 avx512_bf16"})
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    assert cpu_has_bf16()
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert not cpu_has_bf16()


def test_a_runs_command_makes_it_again_on_other_hardware():
    first = planned(
        "task=cifar10", "devices=2", "schedule=step", "schedule.milestones=[0.3,0.6]", hardware=GPUS
    )
    assert planned(*first.configuration.command).id == first.id


def test_a_finished_run_is_not_trained_again_and_drops_its_checkpoint(tmp_path, tiny_text):
    arguments = (*tiny_text, "checkpoint.keep=false", "checkpoint.seconds=0")
    summary = run(tmp_path / "here", *arguments)
    files = {path.name: path.stat().st_mtime_ns for path in only_folder(tmp_path / "here").path.iterdir()}
    assert set(files) == {"summary.json", "history.jsonl", "log.txt"}
    shutil.copytree(tmp_path / "here", tmp_path / "copy")
    assert run(tmp_path / "copy", *arguments) == summary
    assert {
        path.name: path.stat().st_mtime_ns for path in only_folder(tmp_path / "copy").path.iterdir()
    } == files
    (row,) = bench.load(tmp_path / "copy").to_dict("records")
    assert (row["s"], row["optimizer"], row["task.hidden"]) == (summary["metrics"]["s"], "adagrad", 12)


def test_editing_a_plug_in_or_what_it_imports_makes_another_run(tmp_path, tiny_text):
    (tmp_path / "mine.py").write_text(OPTIMIZER)
    (tmp_path / "strength.py").write_text("FACTOR = 1")
    arguments = (*tiny_text, f"optimizer={tmp_path}/mine.py:Mine", "steps=2")
    first = run(tmp_path, *arguments)
    queued = planned(f"results={tmp_path}", f"optimizer={tmp_path}/mine.py:Mine")
    (tmp_path / "strength.py").write_text("FACTOR = 9")
    second = run(tmp_path, *arguments)
    assert first["metrics"]["test_loss"] != second["metrics"]["test_loss"]
    assert bench.load(tmp_path)["group"].nunique() == 2
    with pytest.raises(InputError, match=r"strength\.py has changed"):
        execute(queued)


def test_the_data_of_a_users_task_is_known_by_its_content(tmp_path, quick_plugins):
    for name, text in {"a": "1,2", "b": "1,2", "c": "1,3"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "points.csv").write_text(text)
    (tmp_path / "b" / ".DS_Store").write_text("")
    a, b, c = (planned(*custom("Linear"), f"data={tmp_path / name}").id for name in "abc")
    assert a == b != c


def test_a_plug_in_task_refuses_data_that_changed_after_planning(tmp_path, quick_plugins):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "table.csv").write_text("1")
    first = planned(*custom("Linear", f"data={tmp_path / 'data'}", f"results={tmp_path / 'results'}"))
    (tmp_path / "data" / "table.csv").write_text("2")
    with pytest.raises(InputError, match="has changed since this run was planned"):
        execute(first)


def test_a_null_entity_is_the_default_one():
    assert planned("wandb.entity=null").placement.wandb.entity is None


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], False),
        (["compile=true"], True),
        (["steps=30000"], True),
        (["steps=30000", "compile=false"], False),
    ],
)
def test_only_a_long_run_compiles_unasked(arguments, expected):
    run = planned(*arguments)
    assert (
        _compiles(run, SimpleNamespace(dimension=750_000, ranks=World(), total=run.config["steps"]))
        is expected
    )

"""What a run's id depends on, and what it does not."""

import dataclasses
import shutil

import pytest

import bench
from bench.config.catalog import find_task
from bench.config.hardware import Hardware, cpu_has_bf16
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.config.run_config import RunConfig
from bench.errors import InputError
from bench.launch.execute import execute
from tests.running import PLUGINS, custom, only_folder, run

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
        ("fast=false", "measure=[]"),
        ("lr_scale.head=1", "seed=0"),
        ("decay_scale.vector=1.0", "seed=0"),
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
    changes += " lr_scale.head=2 lr_scale.hidden=2 decay_scale.head=2 decay_scale.head=0"
    assert len({planned(change).id for change in changes.split()}) == len(changes.split())
    assert planned("seed=0").configuration.group == planned("seed=1").configuration.group


def test_precision_and_batch_norms_split_follow_the_hardware():
    assert [planned("task=cifar10", hardware=each).config.precision for each in (CPU, BF16_CPU, GPUS)] == [
        "32",
        "bf16",
        "bf16",
    ]
    assert planned(hardware=BF16_CPU).config.precision == "32"  # no faster on the narrow LSTM
    assert planned("task=cifar10", "devices=4", hardware=GPUS).id != planned("task=cifar10", hardware=GPUS).id
    assert planned("task=ptb", "devices=4", hardware=GPUS).id == planned("task=ptb", hardware=GPUS).id


def test_bf16_instructions_that_are_switched_off_do_not_count(monkeypatch):
    monkeypatch.setattr("bench.config.hardware._cpuinfo", lambda: {"flags": "avx2 avx512_bf16"})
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
    assert set(files) == {"summary.json", "history.jsonl", "log.txt", "metrics.json"}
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


def training(*arguments):
    return planned(*arguments).heading()["training"]


def test_what_only_measures_changes_the_id_and_not_the_training_hash(quick_plugins):
    changes = ["seed=0", "growth=false", "probes.strata=0", "probes.draws=3", f"measure={PLUGINS}:FirstEntry"]
    assert len({planned(change).id for change in changes}) == len(changes)
    assert len({training(change) for change in changes}) == 1
    assert len({training(change) for change in ("seed=0", "steps=7", "evaluations=2", "optimizer.lr=3")}) == 4
    assert training("iterate=min_grad") != training(
        "iterate=min_grad", "probes.draws=3"
    )  # probes then choose


def test_a_new_setting_of_a_run_changes_no_id_until_it_is_given():
    class Later(RunConfig):
        twist: float = 0.0

    config = planned().config
    assert Later(**dict(config)).stored() == config.stored()
    assert Later(**dict(config), twist=1).stored() == config.stored() | {"twist": 1}


def test_a_new_optional_setting_of_a_task_changes_no_id_until_it_is_given():
    task = find_task("quadratic")
    later = dataclasses.replace(task, settings=task.settings | {"tilt": 0.0}, optional=["tilt"])
    assert later.choose({}).settings["tilt"] == 0
    assert later.choose({}).stored() == later.choose({"tilt": 0}).stored() == task.choose({}).stored()
    assert later.choose({"tilt": 2}).stored()["tilt"] == 2

"""A report on runs that really trained."""

import json
import shlex

import pytest

import bench
from bench.cli import main
from bench.reports import write_report

TINY = ["steps=12", "task.embedding=8", "task.hidden=8", "batch_size=4", "wandb.mode=disabled"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    data, results = tmp_path_factory.mktemp("poems"), tmp_path_factory.mktemp("results")
    for split in ("train", "valid", "test"):
        (data / f"{split}.txt").write_text("the cat sat on the mat\nthe dog ate my notes\n" * 40)
    common = [*TINY, f"data={data}", f"results={results}"]
    settings = {
        "adagrad": ["optimizer=adagrad"],
        "sgdm": ["optimizer=sgdm", "optimizer.lr=1e38", "clip=null"],
    }
    return results, {
        name: [bench.run(*own, *common, f"seed={seed}") for seed in range(3)]
        for name, own in settings.items()
    }


def test_the_report_has_the_runs_own_numbers(trained):
    results, summaries = trained
    document = write_report(results)
    ((adagrad, sgdm),) = (table["rows"] for table in document["tables"])
    for key, metric in {
        "median": "test_perplexity",
        "s": "s",
        "avg_sq_grad_norm": "avg_sq_grad_norm",
    }.items():
        assert adagrad[key] == sorted(summary["metrics"][metric] for summary in summaries["adagrad"])[1]
    assert adagrad["run_ids"] == [summary["id"] for summary in summaries["adagrad"]]
    assert (sgdm["rank"], sgdm["diverged"], sgdm["median"]) == (2, 3, None)
    assert document["corrupt"] == []
    for kind in ("learning", "growth", "layer-growth", "layer-s", "norms"):
        assert f"figures/ptb_small-{kind}.pdf" in document["files"]


def test_a_tuned_row_is_its_fresh_seeds_and_its_command_names_those_runs(tmp_path, capsys):
    place = [f"results={tmp_path}", "wandb.mode=disabled", "--json"]
    assert main(["tune", "task=quadratic", "optimizer=sgdm", "steps=20", "trials=6", "seeds=7", *place]) == 0
    (fresh,) = json.loads(capsys.readouterr().out)["runs"]
    (row,) = write_report(tmp_path, figures=0)["tables"][0]["rows"]
    assert (row["seeds"], row["run_ids"], row["seeds_chose_setting"]) == (7, [fresh["id"]], False)
    assert row["median"] == fresh["metrics"]["test_loss"]

    assert main([*shlex.split(row["command"])[1:], "dry_run=true", *place]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["done"] == plan["planned"] > 0

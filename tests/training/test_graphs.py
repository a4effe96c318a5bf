"""Graphs against the plain step, emulated on a CPU. tests/test_gpu.py has real ones."""

import pytest
import torch

from tests.running import PLUGINS, only_folder, run, stored, weights
from tests.training.emulated_graphs import Graph, emulate
from tests.training.test_resume import DROPOUT, one_step_at_a_time

pytestmark = pytest.mark.usefixtures("quick_plugins")
MEASURED = ["gradient", "clip", "measure"]
# With these, the optimizer's own step is no graph.
UNRECORDED_UPDATES = [
    ("optimizer=adamw", MEASURED),
    ("optimizer=yogi", MEASURED),  # it reads t
    (f"optimizer={PLUGINS}:LooksAhead", ["gradient"]),
    (f"optimizer={PLUGINS}:Rebinds", []),  # its graph is abandoned after the first step
]
RECORDED_UPDATES = ["optimizer=sgdm", "optimizer=adagrad_norm", "optimizer=amsgrad"]


@pytest.fixture(params=["tiny_text", "tiny_images"])
def arguments(request, monkeypatch):
    for task in ("language.LanguageModel", "images.ResNetClassifier"):  # the CPU's read values
        monkeypatch.setattr(f"bench.tasks.{task}.use_kernels", lambda *_: [])
    emulate(monkeypatch)
    dropout = DROPOUT if request.param == "tiny_text" else []
    return [*request.getfixturevalue(request.param), *dropout, "steps=5", "clip=0.3", "schedule=cosine"]


@pytest.mark.parametrize(("optimizer", "graphs"), UNRECORDED_UPDATES)
def test_graphs_of_all_but_the_update_change_no_bit(tmp_path, arguments, optimizer, graphs):
    assert run(tmp_path / "plain", *arguments, optimizer, "fast=false")["plan"]["graphs"] == []
    assert Graph.replays == 0
    assert run(tmp_path / "graphs", *arguments, optimizer)["plan"]["graphs"] == graphs
    assert Graph.replays >= 3 * len(graphs)
    assert stored(tmp_path / "graphs") == stored(tmp_path / "plain")


@pytest.mark.parametrize("family", ["tiny_gpt", "tiny_vit"])
def test_a_transformers_graphs_change_no_bit(tmp_path, family, request, monkeypatch):
    arguments = (*request.getfixturevalue(family), "optimizer=adamw", "clip=0.3")
    run(tmp_path / "launched", *arguments)
    emulate(monkeypatch)
    assert run(tmp_path / "graphs", *arguments)["plan"]["graphs"] == MEASURED
    assert stored(tmp_path / "graphs") == stored(tmp_path / "launched")


@pytest.mark.parametrize("optimizer", RECORDED_UPDATES)
def test_a_rules_graph_changes_only_the_rounding_and_resumes_exactly(tmp_path, arguments, optimizer):
    arguments += [optimizer, "optimizer.lr=0.0013"]
    run(tmp_path / "plain", *arguments, "fast=false")
    assert run(tmp_path / "graphs", *arguments)["plan"]["graphs"] == [*MEASURED, "update"]
    torch.testing.assert_close(
        weights(tmp_path / "graphs"), weights(tmp_path / "plain"), rtol=1e-4, atol=1e-5
    )
    one_step_at_a_time(tmp_path / "broken", *arguments)
    assert stored(tmp_path / "broken") == stored(tmp_path / "graphs")


def test_a_rules_graph_keeps_each_roles_step_size_and_decay(tmp_path, arguments):
    arguments += [
        "optimizer=adagrad_norm",
        "optimizer.lr=0.01",
        "optimizer.weight_decay=0.1",
        "probes.strata=0",
    ]
    arguments += ["lr_scale.embedding=3", "decay_scale.vector=0"]
    run(tmp_path / "plain", *arguments, "fast=false")
    assert "update" in run(tmp_path / "graphs", *arguments)["plan"]["graphs"]
    torch.testing.assert_close(
        weights(tmp_path / "graphs"), weights(tmp_path / "plain"), rtol=1e-4, atol=1e-5
    )


def test_a_graph_that_differs_from_an_ordinary_call_is_dropped(tmp_path, arguments, monkeypatch):
    run(tmp_path / "plain", *arguments, "optimizer=adamw", "fast=false")
    monkeypatch.setattr(Graph, "replay", lambda graph: None)
    assert run(tmp_path / "graphs", *arguments, "optimizer=adamw")["plan"]["graphs"] == []
    assert "did not match an ordinary call" in only_folder(tmp_path / "graphs").log.read_text()
    assert stored(tmp_path / "graphs") == stored(tmp_path / "plain")


@pytest.mark.parametrize(
    "obstacle", ["accumulate=2", "precision=fp16", f"optimizer={PLUGINS}:WatchesGradients"]
)
def test_what_a_graph_would_get_wrong_takes_ordinary_steps(tmp_path, arguments, obstacle):
    assert run(tmp_path, *arguments, obstacle, "steps=2")["plan"]["graphs"] == []


def test_the_check_of_a_graph_is_no_step_for_a_measurement(tmp_path, arguments):
    summary = run(tmp_path, *arguments, "optimizer=adamw", f"measure=[{PLUGINS}:CountsInADict]")
    assert (summary["plan"]["graphs"], summary["metrics"]["count"]) == (MEASURED, 5)

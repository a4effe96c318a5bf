"""`independent_batches=true`: each training batch is drawn as a probe's is."""

import pytest
import torch
from torch.utils.data import TensorDataset

from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.tasks import Task
from bench.tasks.language import LanguageModel
from tests.reports.conftest import tables
from tests.reports.made_up import Results
from tests.running import launch, merged, run, statuses, stored, weights
from tests.training.emulated_graphs import emulate
from tests.training.test_resume import DROPOUT, one_step_at_a_time

pytestmark = pytest.mark.usefixtures("quick_plugins")
INDEPENDENT = "independent_batches=true"


class Counts(Task):
    """Under SGD with a step size of 1, weight i counts the batches that example i was in."""

    recipe = {"steps": 200, "batch_size": 2, "evaluations": 1, "independent_batches": True}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.counts = torch.nn.Parameter(torch.zeros(8))

    def datasets(self, folder):
        return (TensorDataset(torch.arange(8)),) * 3

    def loss(self, batch):
        return -2 * self.counts[batch[0]].mean()


COUNTS = (f"task={__file__}:Counts", "optimizer=sgd", "optimizer.lr=1", "iterate=last", "accelerator=cpu")
COUNTS += ("wandb.mode=disabled",)


def test_a_recipe_may_ask_for_them_and_examples_then_come_by_chance(tmp_path):
    run(tmp_path / "epochs", *COUNTS, "independent_batches=false")
    assert weights(tmp_path / "epochs").tolist() == [50] * 8
    assert run(tmp_path / "drawn", *COUNTS)["config"]["independent_batches"] is True
    counts = weights(tmp_path / "drawn")
    assert counts.sum() == 400
    # Each count is Binomial(200, 1/4). These are the 0.1% and 99.9% points of χ² with 7 degrees of freedom.
    assert 0.598 < ((counts - 50) ** 2).sum() / (200 * 1 / 4 * 3 / 4) * 7 / 8 < 24.32


def test_ranks_and_accumulation_take_rows_of_the_same_draws(tmp_path):
    arguments = merged(*COUNTS, "steps=10", "batch_size=4")
    run(tmp_path / "whole", *arguments)
    assert statuses(launch(2, tmp_path / "split", *arguments, "accumulate=2")) == [0, 0]
    assert weights(tmp_path / "split").tolist() == weights(tmp_path / "whole").tolist()


def test_an_lstm_is_warmed_carries_nothing_and_shares_no_batch_with_a_probe(tmp_path, tiny_text, monkeypatch):
    seen, training_loss = [], LanguageModel.training_loss

    def watched(task, batch, carry, shared):
        seen.append((batch.context.shape, carry, tuple(batch.inputs.flatten().tolist())))
        return training_loss(task, batch, carry, shared)

    monkeypatch.setattr(LanguageModel, "training_loss", watched)
    run(tmp_path, *tiny_text, INDEPENDENT, "steps=4", "probes.strata=2")
    assert {(shape, carry) for shape, carry, _ in seen} == {((12, 35), ())}
    assert len({inputs for *_, inputs in seen}) == len(seen) > 4


def test_graphs_and_stopping_change_no_bit(tmp_path, tiny_text, monkeypatch):
    monkeypatch.setattr(LanguageModel, "use_kernels", lambda *_: [])
    arguments = (*tiny_text, *DROPOUT, INDEPENDENT, "steps=5", "optimizer=adamw")
    run(tmp_path / "plain", *arguments, "fast=false")
    emulate(monkeypatch)
    assert "gradient" in run(tmp_path / "graphs", *arguments)["plan"]["graphs"]
    one_step_at_a_time(tmp_path / "broken", *arguments)
    assert stored(tmp_path / "graphs") == stored(tmp_path / "plain") == stored(tmp_path / "broken")


@pytest.mark.parametrize(("task", "ids"), [("ptb_small", 2), ("quadratic", 1)])
def test_the_id_changes_only_where_the_batches_do(task, ids):
    words = ([], ["independent_batches=false"], [INDEPENDENT])
    default, off, on = (resolve(parse_single([f"task={task}", *more])).id for more in words)
    assert default == off
    assert len({off, on}) == ids


def test_they_get_a_table_of_their_own(tmp_path):
    results = Results(tmp_path)
    results.add("sgdm", [200.0, 210.0])
    results.add("sgdm", [100.0], INDEPENDENT)
    found = {"independent batches" in table["table"]: table["rows"] for table in tables(results)}
    assert {key: [row["median"] for row in rows] for key, rows in found.items()} == {
        False: [205],
        True: [100],
    }

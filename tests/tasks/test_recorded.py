"""The Python around the CUDA graphs, on a CPU, with each graph replaced by the function that it records."""

import pytest

from bench.tasks.graphs import Graphs
from tests.running import PLUGINS, run, stored
from tests.runs.test_resume import DROPOUT, one_step_at_a_time

# A rule's graph rounds lr·d before it subtracts it, which changes nothing if lr is a power of two.
OPTIMIZERS = [
    ["optimizer=sgdm", "optimizer.lr=0.125", "schedule=step", "schedule.gamma=0.5"],
    ["optimizer=adagrad_norm", "optimizer.lr=1", "schedule=constant", "clip=0.125"],
    ["optimizer=amsgrad", "optimizer.lr=0.0078125", "schedule=constant"],
    ["optimizer=adamw"],
    [f"optimizer={PLUGINS}:LooksAhead"],
    [f"optimizer={PLUGINS}:Rebinds"],
]


class Unrecorded(Graphs):
    def __init__(self):
        self._graphs = []

    def recorded(self, function, *generators):
        return function


@pytest.mark.parametrize(
    ("family", "optimizer"), [*(("tiny_text", each) for each in OPTIMIZERS), ("tiny_images", OPTIMIZERS[0])]
)
def test_a_run_is_the_plain_one_and_resumes(tmp_path, family, optimizer, request, monkeypatch, quick_plugins):
    arguments = [*request.getfixturevalue(family), *optimizer, "steps=4", *DROPOUT * (family == "tiny_text")]
    run(tmp_path / "plain", *arguments)
    monkeypatch.setattr("bench.tasks.recorded.Graphs", Unrecorded)
    monkeypatch.setattr("bench.runs.neural._records", lambda *_: True)
    one_step_at_a_time(tmp_path / "recorded", *arguments)
    assert stored(tmp_path / "recorded") == stored(tmp_path / "plain")

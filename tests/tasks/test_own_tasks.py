"""A user's task gives the same numbers however a run is carried out, or the user is told."""

import signal
from pathlib import Path

import pytest
import torch
from lightning import LightningModule, Trainer

from bench.callbacks import GradientNorm
from bench.cli import main
from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.errors import InputError
from bench.launch.execute import execute
from bench.launch.signals import Stop
from tests.running import Command, custom, launch, merged, only_folder, run, statuses, stored, weights
from tests.tasks.own_tasks import Jittered, noise_of
from tests.training.test_resume import one_step_at_a_time
from tests.waiting import wait_until

pytestmark = pytest.mark.usefixtures("quick_plugins")
KINDS = ("numpy", "legacy", "python", "torch", "module")


def own(task, *arguments):
    source = f"task={Path(__file__).with_name('own_tasks.py')}:{task}"
    return custom(task, source, "optimizer.lr=0.125", "optimizer.momentum=0", *arguments)


@pytest.mark.parametrize("place", ["hook", "lazy", "bias"])
def test_seeds_differ_in_their_weights_and_not_in_their_split(tmp_path, place):
    arguments = own("Sized", f"task.place={place}", "optimizer.lr=1e-30")
    first, second, again = (
        run(tmp_path / str(index), *arguments, f"seed={seed}")["metrics"]
        for index, seed in enumerate([0, 1, 0])
    )
    assert again["test_first"] == first["test_first"] != second["test_first"]
    assert first["test_total"] == second["test_total"]


@pytest.mark.parametrize("place", ["datasets", "reset", "lazy_called"])
def test_weights_drawn_with_the_data_are_refused(tmp_path, place):
    with pytest.raises(InputError, match=r"'model.weight', so every seed .* build_from_data"):
        run(tmp_path, *own("Sized", f"task.place={place}"))


@pytest.mark.parametrize("kind", KINDS)
def test_own_generators_feel_no_probe_evaluation_or_resume(tmp_path, kind):
    arguments = own("Noisy", f"task.kind={kind}")
    plain = run(tmp_path / "plain", *arguments, "probes.strata=0")
    probed = run(tmp_path / "probed", *arguments, "evaluations=6")
    planned = resolve(parse_single(merged(f"results={tmp_path / 'resumed'}", *arguments)))
    for _ in range(6):
        stop = Stop()
        resumed = execute(planned, stop, lambda *_, stop=stop: stop.request(signal.SIGTERM))
    assert plain["metrics"]["test_loss"] == probed["metrics"]["test_loss"] == resumed["metrics"]["test_loss"]
    assert "warnings" not in probed

    history = only_folder(tmp_path / "probed").read_history()
    for name in ("sq_minibatch_grad_norm", "noise_variance"):  # no step and no draw repeats another
        values = [row[name] for row in history if name in row]
        assert len(set(values)) == len(values) > 1
        assert min(values) > 0


@pytest.mark.parametrize(
    ("kind", "place"), [("numpy", "layer"), ("legacy", "helper"), ("python", "layer"), ("torch", "helper")]
)
def test_a_generator_made_during_training_runs_on_as_in_a_plain_loop(tmp_path, kind, place):
    arguments = own("Late", f"task.kind={kind}", f"task.place={place}", "evaluations=6")
    noise = noise_of(kind)
    expected = -0.125 * sum(noise() for _ in range(6))
    assert "warnings" not in run(tmp_path / "probed", *arguments)
    assert weights(tmp_path / "probed").item() == pytest.approx(expected)
    assert one_step_at_a_time(tmp_path / "resumed", *arguments) > 1
    assert stored(tmp_path / "resumed") == stored(tmp_path / "probed")


class NoisyModule(LightningModule):
    def __init__(self, kind):
        super().__init__()
        self.x, self.noise = torch.nn.Parameter(torch.zeros(())), noise_of(kind)

    def training_step(self, batch):
        return self.x * (self.noise() + batch.mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_a_callbacks_probes_leave_own_generators_alone(kind):
    def trained(*callbacks):
        module = NoisyModule(kind)
        trainer = Trainer(max_steps=4, accelerator="cpu", barebones=True, callbacks=list(callbacks))
        trainer.fit(module, torch.utils.data.DataLoader(Jittered(noise_of(kind)), batch_size=2))
        return module.x.item()

    assert trained(GradientNorm()) == trained()


def check_whole_means(results, metrics):
    assert weights(results).item() == pytest.approx(1 - 2 * 0.125 * 2)
    assert metrics["train_loss"] == pytest.approx(0.75 * 2)
    assert metrics["avg_sq_grad_norm"] == pytest.approx(4)
    assert metrics["test_loss"] == pytest.approx(0.5 * 2)


@pytest.mark.parametrize("accumulate", [1, 2, 4])
def test_weight_gives_the_mean_of_the_whole_batch_and_split(tmp_path, accumulate):
    summary = run(tmp_path, *own("Weighted", f"accumulate={accumulate}"))
    check_whole_means(tmp_path, summary["metrics"])
    assert "warnings" not in summary


def test_weight_gives_the_same_on_several_ranks(tmp_path):
    ranks = launch(2, tmp_path, *own("Weighted", "accumulate=2"))
    assert statuses(ranks) == [0, 0]
    check_whole_means(tmp_path, ranks[0].summary["metrics"])


@pytest.mark.parametrize("task", ["Unweighted", "Untrained"])
def test_a_loss_that_depends_on_the_split_is_not_split(tmp_path, task):
    with pytest.raises(InputError, match=r"depends on how a batch is split.*weight\(self, batch\)"):
        run(tmp_path, *own(task, "accumulate=2"))


def test_scores_that_depend_on_the_split_come_with_a_warning(tmp_path):
    command = Command(tmp_path, *own("Unweighted", "evaluations=1"))
    assert command.wait() == 0
    for text in (command.stderr, only_folder(tmp_path).log.read_text()):
        assert text.count("Unweighted.loss depends on how a batch is split") == 1
    assert main(["report", f"results={tmp_path}", "figures=0"]) == 0
    assert "means of means" in (tmp_path / "report" / "leaderboard.md").read_text()


@pytest.mark.parametrize("task", ["Unweighted", "Untrained"])
def test_that_warning_comes_before_training(tmp_path, task):
    command = Command(tmp_path, *own(task, "steps=1000000"))
    wait_until(lambda: list(tmp_path.glob("runs/*/summary.json")) and "means of means" in command.stderr)
    command.process.terminate()
    command.wait()
    assert command.summary["status"] == "interrupted"
    assert "weight(self, batch)" in command.summary["warnings"][0]


def test_dropout_and_batch_norm_raise_no_alarm(tmp_path):
    summary = run(tmp_path, *custom("Regression", "accumulate=2", "steps=3"))
    assert (summary["status"], summary.get("warnings")) == ("finished", None)


def test_weight_must_be_one_number(tmp_path):
    with pytest.raises(InputError, match="weight must return one number"):
        run(tmp_path, *own("WeightPerRow", "accumulate=2"))

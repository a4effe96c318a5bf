import re

import numpy as np
import pytest
import torch
import torchmetrics

from bench.callbacks import GradientNorm
from bench.errors import RunWarning
from tests.callbacks.lightning_project import Module, fit, loader


def unit_noise(dimension):
    """Rows whose mean is exactly zero."""
    rows = torch.randn(2000, dimension, generator=torch.Generator().manual_seed(0))
    return torch.cat([rows, -rows])


class Noisy(Module):
    """Draws its own noise, of variance 1 in each coordinate, so that no pass over the data is exact."""

    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) + self.x @ torch.randn(len(self.x))


def test_at_the_optimum_the_minibatch_norm_reads_100_and_the_true_one_0():
    torch.manual_seed(0)
    norms = GradientNorm(strata=40, draws=4, seed=0)
    fit(Noisy(torch.zeros(100), curvature=1, lr=0), loader(torch.zeros(200, 100)), [norms])
    found = norms.metrics
    assert (found["avg_sq_minibatch_grad_norm"], found["noise_variance"]) == pytest.approx(
        (100, 100), rel=0.04
    )
    assert found["avg_sq_grad_norm"] == pytest.approx(0, abs=1.5)  # U has the deviation √(2·100/12) a probe
    assert 0.7 < found["avg_sq_grad_norm_se"] / (200 / 12 / 80) ** 0.5 < 1.7
    assert found["avg_sq_grad_norm_low"] == 0 < found["avg_sq_grad_norm_high"] < 3
    assert found["min_sq_grad_norm"] == pytest.approx(0, abs=2)  # the least of 80 probes would be near −9
    assert found["min_sq_grad_norm_low"] == 0 < found["min_sq_grad_norm_high"] < 5


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_small_training_set_or_a_declared_gradient_is_exact(is_declared):
    class Quadratic(Noisy if is_declared else Module):
        true_gradient = (lambda self: [self.x]) if is_declared else None

        def on_train_batch_start(self, *_):
            truths.append(float(self.x.detach().square().sum()))

    truths, norms = [], GradientNorm()
    fit(Quadratic(torch.ones(10), curvature=1), loader(unit_noise(10), shuffle=True), [norms], max_steps=40)
    for end in ("", "_low", "_high"):
        assert norms.metrics[f"avg_sq_grad_norm{end}"] == pytest.approx(np.mean(truths[1:]), rel=1e-5)
        assert norms.metrics[f"min_sq_grad_norm{end}"] == pytest.approx(min(truths[1:]), rel=1e-5)


def test_an_error_is_delivered_or_said_to_be_out_of_reach():
    torch.manual_seed(0)
    norms, data = GradientNorm(error=0.05, seed=0), loader(torch.ones(300, 20))
    fit(Noisy(torch.zeros(20)), data, [norms])
    assert norms.metrics["avg_sq_grad_norm"] == pytest.approx(20, rel=0.1)
    assert norms.metrics["avg_sq_grad_norm_se"] < 0.05 * 20
    with pytest.warns(RunWarning, match="cap of 200 minibatches") as said:
        fit(Noisy(torch.zeros(20)), loader(torch.zeros(300, 20)), [GradientNorm(50, error=0.05, seed=0)])
    assert any(re.match(r"At step \d\d?,", str(warning.message)) for warning in said)
    with pytest.raises(ValueError, match="between 0 and 1"):
        GradientNorm(error=5)


@pytest.mark.parametrize("at", [8, 60, 99, 100])
def test_a_spike_is_probed_as_the_trainer_was_at_its_step(at):
    class Spikes(Module):
        def training_step(self, batch):
            return self.x.sum() * (30.0 if self.global_step == at else 1.0)

    norms = GradientNorm(strata=4, seed=0)
    trainer = fit(Spikes([0.0]), loader([[0.0]] * 101), [norms])
    assert norms.metrics["avg_sq_grad_norm"] == pytest.approx((900 + 99) / 100)
    assert trainer.global_step == 101


def test_probes_leave_no_trace_in_someone_elses_module():
    class Stateful(Module):
        def __init__(self):
            super().__init__([1.0, 1.0])
            self.model = torch.nn.Sequential(
                torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Dropout()
            )
            self.mean, self.carried, self.losses = torchmetrics.MeanMetric(), torch.zeros(2), []

        def training_step(self, batch):
            output = self.model(batch[0] + self.carried + np.random.rand())
            self.carried += output.detach().mean(0)
            loss = (output @ self.x).square().mean()
            self.mean.update(loss.detach())
            self.losses.append(loss.item())
            self.log("loss", loss, on_epoch=True)
            return loss

    def train(callbacks):
        torch.manual_seed(0)
        np.random.seed(0)
        module = Stateful()
        trainer = fit(module, loader(unit_noise(2)[:80], batch_size=8, shuffle=True), callbacks, max_epochs=2)
        state = {name: tensor.tolist() for name, tensor in module.state_dict().items()}
        return state, module.losses, module.mean.compute(), trainer.callback_metrics

    assert train([GradientNorm(strata=8)]) == train([])


def test_probes_draw_from_the_examples_that_the_loader_does():
    norms, rows = GradientNorm(), [[3.0], [3.0], [3.0], [100.0]]
    fit(Module([0.0]), loader(rows, sampler=torch.utils.data.SubsetRandomSampler([0, 1, 2])), [norms])
    assert norms.metrics["avg_sq_grad_norm"] == 9
    with pytest.raises(ValueError, match="uniform sampling"):
        fit(
            Module([0.0]),
            loader(rows, sampler=torch.utils.data.WeightedRandomSampler([1, 1, 1, 0], 3)),
            [norms],
        )


def test_a_probe_sees_what_the_modules_hook_set_up_and_only_the_examples_that_train():
    """The first two batches have the gradient 1, which step t multiplies by t. The others would have 9."""

    class Weighted(Module):
        def on_train_batch_start(self, batch, batch_idx):
            self.factor = self.global_step + 1

        def training_step(self, batch, batch_idx):
            return self.factor * (self.x * batch[0]).mean()

    rows = torch.utils.data.TensorDataset(torch.tensor([1.0] * 8 + [9.0] * 24)[:, None])
    module, norms = Weighted(torch.zeros(1), lr=0), GradientNorm()
    fit(module, torch.utils.data.DataLoader(rows, 4), [norms], overfit_batches=2, max_epochs=2)
    assert norms.metrics["avg_sq_grad_norm"] == pytest.approx((4 + 9 + 16) / 3)
    assert "on_train_batch_start" not in vars(module)

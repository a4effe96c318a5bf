"""Which gradient the callbacks see in someone else's Trainer."""

import math
from types import SimpleNamespace

import pytest
import torch

from bench.callbacks import GradientNorm, GrowthRate, SeedQuantiles
from tests.callbacks.lightning_project import Module, fit, loader
from tests.plugins import OverwritesGradient

THREE_FOUR = [[3.0, 4.0]] * 4


class Elementwise(Module):
    """No matrix product, so that autocast leaves the gradient exact."""

    def training_step(self, batch):
        return (self.x * batch[0].mean(0)).sum()


class Manual(Elementwise):
    def __init__(self):
        super().__init__([0.0, 0.0])
        self.automatic_optimization = False

    def training_step(self, batch):
        optimizer = self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(super().training_step(batch))
        self.clip_gradients(optimizer, 1.0, "norm")
        optimizer.step()


def measure(module, rows=THREE_FOUR, strata=None, **options):
    growth, norms = GrowthRate(), GradientNorm(strata)
    fit(module, loader(rows), [growth, norms], **options)
    return growth.metrics | norms.metrics | {"steps": growth.steps}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("precision", ["32", "bf16-mixed", "16-mixed"])
def test_the_loss_scale_never_shows(precision, fused):
    found = measure(Elementwise([0.0, 0.0], optimizer=torch.optim.Adam, fused=fused), precision=precision)
    assert found["avg_sq_minibatch_grad_norm"] == found["avg_sq_grad_norm"] == 25
    assert (found["g_inf"], found["clipped_fraction"]) == (4, 0)


@pytest.mark.parametrize("precision", ["32", "16-mixed"])
def test_the_norm_is_taken_before_clipping_and_s_after(precision):
    found = measure(Elementwise([0.0, 0.0]), gradient_clip_val=1.0, precision=precision)
    assert (found["avg_sq_minibatch_grad_norm"], found["clipped_fraction"]) == (25, 1)
    assert (found["g_inf"], found["s"]) == pytest.approx((0.8, math.log(1.6, 4)), rel=1e-5)
    assert (found["s_ceiling"], found["g_inf_unclipped"]) == (0.5, 4)


def test_the_largest_entry_is_known_from_before_clipping_by_value():
    found = measure(Elementwise([0.0, 0.0]), gradient_clip_val=0.5, gradient_clip_algorithm="value")
    assert (found["g_inf"], found["g_inf_unclipped"]) == (0.5, 4)


def test_manual_optimization():
    found = measure(Manual(), strata=0)
    assert (found["avg_sq_minibatch_grad_norm"], found["g_inf"]) == pytest.approx((25, 0.8), rel=1e-5)
    assert found["g_inf_unclipped"] == 4
    with pytest.raises(ValueError, match="Pass losses="):
        measure(Manual())


@pytest.mark.parametrize("fused", [False, True])
def test_a_skipped_step_does_not_count(fused):
    module = Elementwise([0.0, 0.0], optimizer=torch.optim.Adam, fused=fused)
    found = measure(module, [[3.0, 4.0], [1e38, 0.0], [3.0, 4.0]], strata=0, precision="16-mixed")
    assert (found["steps"], found["g_inf"], found["avg_sq_minibatch_grad_norm"]) == (2, 4, 25)


def test_accumulation_is_one_step_with_the_mean_gradient():
    found = measure(Module([0.0]), [[1.0], [3.0]] * 2, strata=0, accumulate_grad_batches=2)
    assert (found["steps"], found["g_inf"], found["avg_sq_minibatch_grad_norm"]) == (2, 2, 4)


def test_an_optimizer_that_overwrites_the_gradient_changes_nothing():
    assert measure(Module([0.0, 0.0], optimizer=OverwritesGradient)) == measure(Module([0.0, 0.0]))


def test_only_the_first_evaluation_of_a_line_search_counts():
    found = measure(Module([2.0], curvature=1, optimizer=torch.optim.LBFGS), [[0.0]], strata=0)
    assert (found["steps"], found["g_inf"], found["avg_sq_minibatch_grad_norm"]) == (1, 2, 4)


def test_layers_are_measured_apart_and_a_tied_weight_once():
    class Layers(Module):
        def __init__(self):
            super().__init__([0.0])
            self.first, self.tied = torch.nn.Linear(1, 1, bias=False), torch.nn.Linear(1, 1, bias=False)
            self.tied.weight = self.first.weight

        def training_step(self, batch):
            return (self.x / 2 + self.first.weight + self.tied.weight).sum()

    growth, norms = GrowthRate(), GradientNorm()
    fit(Layers(), loader(THREE_FOUR), [growth, norms])
    assert {name: layer["s"] for name, layer in growth.layers.items()} == {"x": 0, "first": 1}
    assert growth.layers["first"]["growth"][-1] == [4, 4]
    assert growth.metrics["s_mean"] == pytest.approx(math.log(2.5, 4))
    assert norms.metrics["avg_sq_grad_norm"] == 4.25


def test_lightnings_own_checkpoints_carry_the_measurements(tmp_path):
    rows = torch.randn(10, 2, generator=torch.Generator().manual_seed(0))

    def train(epochs, checkpoint=None):
        callbacks = [GrowthRate(), GradientNorm(4, steps=20, seed=0)]
        trainer = fit(Module([1.0, 2.0], 1), loader(rows), callbacks, max_epochs=epochs, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return callbacks[0].metrics | callbacks[1].metrics

    unbroken, half = train(2), train(1)
    assert half["probed_until"] <= 10 and "probed_until" not in unbroken
    assert train(2, tmp_path / "1.ckpt") == unbroken


def test_quantiles_over_fits_count_a_diverged_one_as_worst():
    class Logs(Module):
        def training_step(self, batch):
            self.log_dict({"loss": batch[0].mean(), "val_acc": batch[0].mean() / 10})
            return super().training_step(batch, 0)

    quantiles = SeedQuantiles("loss", "val_acc")
    for loss in (1, 2, 3, math.nan, math.nan):
        fit(Logs([1.0]), loader([[float(loss)]] * 2), [GrowthRate(), quantiles])
    found = quantiles.metrics
    assert (found["loss"][0.5]["value"], found["g_inf"][0.5]["value"]) == (3, 3)
    assert found["val_acc"][0.5]["value"] == pytest.approx(0.1)
    assert (found["loss"][0.1]["bound"], found["loss"][0.1]["more_seeds_needed"]) == (None, 24)


def test_per_step_diagnostics_neither_read_a_value_nor_communicate():
    """On the meta device, tensors have no values: any wait for one would raise. No process group exists."""
    module = Module(torch.zeros(2000, device="meta"))
    optimizer = torch.optim.SGD(module.parameters(), foreach=False)
    module.to("meta")
    trainer = SimpleNamespace(
        optimizers=[optimizer], gradient_clip_val=1.0, precision_plugin=None, world_size=2
    )
    callbacks = [GrowthRate(), GradientNorm(strata=0)]
    for callback in callbacks:
        callback.on_train_start(trainer, module)
    for _ in range(260):
        module.x.grad = torch.zeros_like(module.x)
        callbacks[1].on_before_optimizer_step(trainer, module, optimizer)
        optimizer.step()
    assert [callback.steps for callback in callbacks] == [260, 260]

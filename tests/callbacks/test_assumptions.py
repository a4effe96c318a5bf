"""The theorems' assumptions in someone else's Trainer."""

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from bench.callbacks import Assumptions, GradientNoise, GradientNorm, Sharpness, Smoothness
from tests.callbacks.lightning_project import Module, fit, loader

pytestmark = pytest.mark.filterwarnings("ignore:There is no")
ROWS = torch.tensor([[3.0, 0.0], [-3.0, 0.0], [0.0, 1.0], [0.0, -1.0]]).repeat(10, 1) * 2**0.5


def bowl(**hyper):
    """f(x) = 2‖x‖² from (1, 0). The noise of `ROWS` has the covariance diag(9, 1)."""
    module = Module([1.0, 0.0], curvature=4.0, **hyper)
    module.lower_bound = 0.0
    return module


def test_each_callback_finds_its_values_and_leaves_no_trace():
    plain, measured, alone = bowl(), bowl(), GradientNorm(seed=0)
    smoothness, sharpness, noise = Smoothness(seed=0), Sharpness(), GradientNoise(draws=8, seed=0)
    fit(plain, loader(ROWS), [alone])
    fit(measured, loader(ROWS), [smoothness, sharpness, noise])
    assert torch.equal(plain.x, measured.x)
    assert alone.metrics.items() < smoothness.metrics.items()
    found = (
        smoothness.metrics["smoothness"],
        smoothness.metrics["initial_gap"],
        sharpness.metrics["sharpness"],
    )
    assert found == pytest.approx((4, 2, 4), rel=1e-3)
    assert smoothness.history[2]["smoothness"] == pytest.approx(4, rel=1e-3)
    assert noise.metrics["noise_top_variance"] == pytest.approx(9, rel=0.2)


@pytest.mark.parametrize("algorithm", ["norm", "value"])
def test_alignment_is_that_of_the_gradient_before_clipping(algorithm):
    noise, module = GradientNoise(), Module([1.0, 10.0], curvature=4.0)
    fit(module, loader(torch.zeros(8, 2)), [noise], gradient_clip_val=0.1, gradient_clip_algorithm=algorithm)
    assert noise.metrics["gradient_alignment"] == pytest.approx(1)


def test_batches_in_a_misleading_order_are_not_aligned():
    """∇f is 1, but the one pass stops before the rows that make it so."""

    class Stops(Module):
        def on_train_batch_start(self, batch, batch_idx):
            return -1 if batch_idx == 20 else None

    noise = GradientNoise()
    fit(Stops([0.0]), loader([[0.5]] * 20 + [[1.5]] * 20), [noise])
    assert noise.metrics["gradient_alignment"] == pytest.approx(0.5)


def test_they_resume_from_lightnings_checkpoint(tmp_path):
    def losses(module, rng):
        yield module.training_step([ROWS[rng.integers(len(ROWS), size=1)]], 0)

    unbroken, resumed = (Assumptions(strata=8, seed=0, losses=losses) for _ in range(2))
    saves = ModelCheckpoint(tmp_path, filename="{epoch}", save_top_k=-1)
    fit(bowl(), loader(ROWS[:12]), [unbroken, saves], max_epochs=2, enable_checkpointing=True)
    fit(bowl(), loader(ROWS[:12]), [resumed], max_epochs=2, ckpt_path=tmp_path / "epoch=0.ckpt")
    assert "smoothness" in unbroken.metrics
    assert (resumed.metrics, resumed.history) == (unbroken.metrics, unbroken.history)


def test_weights_may_be_unfrozen_during_the_run():
    class Thaws(Module):
        def training_step(self, batch, batch_idx):
            return super().training_step(batch, batch_idx) + 3 * self.later.square() + 0 * torch.rand(())

        def on_train_batch_start(self, batch, batch_idx):
            self.later.requires_grad_(batch_idx >= 20)

    module, all_three = Thaws([1.0, 0.0], curvature=4.0), Assumptions(strata=10, seed=0)
    module.later = torch.nn.Parameter(torch.ones(()), requires_grad=False)
    fit(module, loader(ROWS), [all_three])
    assert all_three.metrics["sharpness"] == pytest.approx(6)
    assert 4 <= all_three.metrics["smoothness"] <= 6
    assert all_three.metrics["noise_top_variance_low"] < 9 < all_three.metrics["noise_top_variance_high"]


def test_without_probes_they_are_refused():
    with pytest.raises(ValueError, match="needs the probes"):
        fit(bowl(), loader(ROWS), [Sharpness(strata=0)])

"""What else goes on in a Lightning project, beside the callbacks."""

import copy
import math
from collections import defaultdict

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint, StochasticWeightAveraging

from bench.callbacks import GradientNorm, GrowthRate, SeedQuantiles
from tests.callbacks.lightning_project import Module, fit, loader

ONES = [[1.0]] * 4


def test_testing_the_best_checkpoint_keeps_the_whole_runs_measurements(tmp_path):
    class Tested(Module):
        def training_step(self, batch, batch_idx):
            self.log("epoch_number", float(self.current_epoch))
            return super().training_step(batch, batch_idx) * (1 + self.current_epoch)

        def test_step(self, batch):
            pass

    growth, norms, best = GrowthRate(), GradientNorm(), ModelCheckpoint(tmp_path, monitor="epoch_number")
    options = {"max_epochs": 2, "enable_checkpointing": True}
    fit(Tested([0.0]), loader(ONES), [growth, norms, best], **options).test(None, loader(ONES), "best", False)
    assert (growth.metrics["g_inf"], norms.metrics["avg_sq_minibatch_grad_norm"]) == (2, 2.5)


def test_a_scheduler_may_join_in_the_middle_of_a_run():
    growth = GrowthRate()
    fit(Module([0.0]), loader(ONES), [growth, StochasticWeightAveraging(0.01, 2, device=None)], max_epochs=4)
    assert (growth.steps, growth.metrics["s"]) == (16, 0.5)


def test_a_batch_that_is_skipped_has_no_gradient():
    class Skips(Module):
        def training_step(self, batch, batch_idx):
            return None

    norms = GradientNorm()
    fit(Skips([0.0]), loader(ONES), [norms])
    assert norms.metrics["avg_sq_grad_norm"] == norms.metrics["avg_sq_minibatch_grad_norm"] == 0


def test_probes_stay_out_of_outputs_that_are_kept_in_a_dictionary():
    class Keeps(Module):
        def training_step(self, batch, batch_idx):
            self.outputs["train"].append(batch_idx)
            return super().training_step(batch, batch_idx)

    module = Keeps([0.0])
    module.outputs = defaultdict(list)
    fit(module, loader(ONES), [GradientNorm()])
    assert module.outputs == {"train": [0, 1, 2, 3]}


def test_frozen_weights_are_no_coordinates():
    module, growth = Module([0.0]), GrowthRate()
    module.backbone = torch.nn.Linear(9, 9).requires_grad_(False)
    fit(module, loader(ONES), [growth])
    assert (growth.metrics["s_mean"], list(growth.layers)) == (0.5, ["x"])


def test_weights_that_join_the_optimizer_later_are_not_missed_in_silence():
    def unfreeze(trainer, module):
        trainer.optimizers[0].add_param_group({"params": [torch.nn.Parameter(torch.zeros(1))]})

    with pytest.raises(ValueError, match="from the start"):
        fit(Module([0.0]), loader(ONES), [GrowthRate(), LambdaCallback(on_train_epoch_start=unfreeze)])


def test_a_fit_that_stopped_before_its_probes_is_missing_from_their_quantiles():
    quantiles = SeedQuantiles()
    for steps in (4, 1, 1):
        fit(Module([0.0]), loader(ONES), [GradientNorm(steps=4), quantiles], max_steps=steps)
    assert quantiles.metrics["avg_sq_grad_norm"][0.5]["value"] == 1
    for _ in range(2):  # but one that diverged so early is the worst
        fit(Module([math.nan]), loader(ONES), [GradientNorm(steps=4), quantiles], max_steps=1)
    assert quantiles.metrics["avg_sq_grad_norm"][0.5]["value"] != 1


@pytest.mark.parametrize(("name", "worst"), [("val/Acc@1", 1), ("acc5", 1), ("accumulated_loss", 2)])
def test_an_accuracy_is_known_however_it_is_spelled(name, worst):
    class Logs(Module):
        def training_step(self, batch, batch_idx):
            self.log(name, batch[0].mean())
            return super().training_step(batch, batch_idx)

    quantiles = SeedQuantiles(name)
    for value in (1.0, 2.0):
        fit(Logs([0.0]), loader([[value]]), [quantiles])
    assert quantiles.metrics[name][0.1]["value"] == worst


def test_a_copy_of_a_callback_keeps_its_metrics():
    growth, norms = GrowthRate(), GradientNorm()
    fit(Module([0.0]), loader(ONES), [growth, norms])
    assert (copy.deepcopy(growth).metrics["s"], copy.deepcopy(norms).metrics["avg_sq_grad_norm"]) == (0.5, 1)
    assert copy.deepcopy(growth).layers.keys() == growth.layers.keys() != set()

"""A sample of pytorch-optimizer, with probes on and stopped midway, equals a plain loop bit for bit."""

import inspect
import signal

import pytest
import pytorch_optimizer
import torch
from torch import nn
from torch.utils.data import TensorDataset

from bench.config.overrides import parse_single
from bench.config.resolve import resolve
from bench.launch.execute import execute
from bench.launch.signals import Stop
from bench.tasks import Task
from tests.running import only_folder, run, weights

STEPS = 14
SAMPLE = [
    *("AdaBelief", "Adan", "Lion", "MADGRAD", "Lamb"),  # moments
    *("AdaFactor", "SM3", "CAME"),  # factored moments
    *("ScalableShampoo", "SOAP", "GaLore"),  # objects and matrices in the state
    *("Prodigy", "DAdaptAdam"),  # a step size shared by all weights
    *("AdaShift", "Ranger", "GrokFastAdamW"),  # a memory of past steps
    *("FlashAdamW", "StableSPAM"),  # a state_dict of their own
    *("ScheduleFreeAdamW", "SPlus"),  # scored at another point
]


class OneExample(Task):
    """Has fixed weights and the same batch at every step, so that a plain loop needs nothing of the suite."""

    recipe = {"steps": STEPS, "batch_size": 4, "iterate": "last", "evaluations": 2}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))
        generator = torch.Generator().manual_seed(0)
        for x in self.parameters():
            nn.init.normal_(x, std=0.5, generator=generator)

    def datasets(self, folder):
        return [TensorDataset(torch.linspace(-1, 2, 4).expand(16, 4))] * 3

    def loss(self, batch):
        return (self.model(batch[0]) - 1).square().mean()


def plain_loop(name):
    task = OneExample()
    kind = getattr(pytorch_optimizer, name)
    recipe = (
        {"weight_decay": 0.0} if "weight_decay" in inspect.signature(kind).parameters else {}
    )  # the task's
    optimizer = kind(task.parameters(), **recipe)
    batch = [task.datasets(None)[0][:4][0].contiguous()]
    for _ in range(STEPS):
        optimizer.zero_grad()
        task.loss(batch).backward()
        optimizer.step()
    return joined(task)


def joined(task):
    return torch.cat([x.detach().flatten().double() for x in task.parameters()])


@pytest.mark.parametrize("name", SAMPLE)
def test_it_equals_a_plain_loop(tmp_path, quick_plugins, name):
    arguments = [f"task={__file__}:OneExample", f"optimizer=pytorch_optimizer:{name}", "accelerator=cpu"]
    arguments += ["schedule=constant", "clip=null", "probes.strata=3", "wandb.mode=disabled"]
    stop = Stop()

    def stop_midway(steps, _):
        if steps >= STEPS // 2:
            stop.request(signal.SIGTERM)

    planned = resolve(parse_single([*arguments, f"results={tmp_path}"]))
    assert execute(planned, stop, stop_midway)["status"] == "interrupted"
    assert 0 < only_folder(tmp_path).read_summary()["steps"] < STEPS
    assert "avg_sq_grad_norm" in run(tmp_path, *arguments)["metrics"]
    assert torch.equal(weights(tmp_path), plain_loop(name))
    assert not torch.equal(weights(tmp_path), joined(OneExample()))

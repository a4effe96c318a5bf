"""Writes spirals.npz: ‖g_t‖² and the exact ‖∇f(x_t)‖² of the example task under AdaGrad-Norm, in plain torch.

python -m tests.measures.record_spirals
"""

from pathlib import Path

import numpy as np
import torch

import optimizers
from examples.my_task import Spirals

SEEDS, STEPS, BATCH = 29, 600, 64
RECORDING = Path(__file__).with_name("spirals.npz")


def path_of(seed, examples):
    torch.manual_seed(1 + seed)
    task = Spirals()
    optimizer, weights = optimizers.create("adagrad_norm", task), list(task.parameters())
    whole = len(examples[0]) // BATCH * BATCH
    batches = torch.cat([torch.randperm(len(examples[0]))[:whole] for _ in range(10)]).view(-1, BATCH)
    for rows in batches[:STEPS]:
        true = torch.autograd.grad(task.loss(examples), weights)
        optimizer.zero_grad()
        task.loss([column[rows] for column in examples]).backward()
        yield [sum(float(g.square().sum()) for g in found) for found in ([x.grad for x in weights], true)]
        optimizer.step()


if __name__ == "__main__":
    torch.manual_seed(0)
    examples = Spirals().datasets(None)[0].tensors
    paths = np.array([list(path_of(seed, examples)) for seed in range(SEEDS)], dtype=np.float32)
    np.savez_compressed(RECORDING, minibatch=paths[..., 0], true=paths[..., 1])

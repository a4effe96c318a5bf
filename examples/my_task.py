"""A task of your own: a model, data and a loss.

adabench task=examples/my_task.py:Spirals optimizer=adam task.width=128
"""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from bench.tasks import Task


class Spirals(Task):
    """Tells two interleaved spirals apart."""

    recipe = {"steps": 600, "batch_size": 64, "evaluations": 10}  # noqa: RUF012
    lower_bound = 0.0  # of a cross-entropy

    def __init__(self, width: int = 64, noise: float = 0.05) -> None:
        super().__init__()
        self.noise = noise
        self.model = nn.Sequential(
            nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 2)
        )

    def datasets(self, folder: Path | None) -> tuple[TensorDataset, TensorDataset, TensorDataset]:
        # Random numbers here are the same for every seed. To read files, take them from `folder` (data=).
        return self._points(4000), self._points(1000), self._points(1000)

    def _points(self, count: int) -> TensorDataset:
        labels, radii = torch.randint(2, (count,)), 0.5 + 2.5 * torch.rand(count)
        angles = 2 * radii + torch.pi * labels
        points = radii[:, None] * torch.stack([angles.cos(), angles.sin()], dim=1)
        return TensorDataset(points + self.noise * torch.randn(count, 2), labels)

    def loss(self, batch: list[Tensor]) -> Tensor:
        points, labels = batch
        return nn.functional.cross_entropy(self.model(points), labels)

    def scores(self, batch: list[Tensor]) -> dict[str, Tensor]:
        points, labels = batch
        return {"loss": self.loss(batch), "accuracy": (self.model(points).argmax(1) == labels).float().mean()}

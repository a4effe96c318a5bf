"""Image classification with ResNet-18."""

from pathlib import Path
from typing import Any, Self

from torch import Tensor
from torch.nn.functional import cross_entropy

from bench.tasks.resnet import ResNet18
from bench.tasks.task import Task, ready, settings_of
from datamodules.images import ImageBatch, ImageData
from datamodules.stepped import SteppedData


class ImageClassifier(Task):
    replayable = True

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.model = ResNet18(classes, width)

    @classmethod
    def create(cls, config: dict[str, Any], folder: Path | None, seed: int) -> tuple[Self, SteppedData[Any]]:
        data = ImageData(config["task"]["name"], folder, config["batch_size"], seed)
        ready(data)
        return cls(data.classes, **settings_of(config)), data

    def loss(self, batch: ImageBatch) -> Tensor:
        return cross_entropy(self.model(batch.images), batch.labels)

    def scores(self, batch: ImageBatch) -> dict[str, Tensor]:
        logits = self.model(batch.images)
        correct = logits.argmax(dim=1) == batch.labels
        return {"loss": cross_entropy(logits, batch.labels), "accuracy": correct.double().mean()}

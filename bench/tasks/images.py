"""Image classification, with ResNet-18 or a vision transformer."""

from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bench.config.run_config import RunConfig
from bench.kernels.dense import use_dense_kernels
from bench.kernels.winograd import Conv2d
from bench.tasks.resnet import ResNet18
from bench.tasks.task import Task, dataset_of, ready
from bench.tasks.transformer import VisionTransformer
from datamodules.decoding import SIDE
from datamodules.images import ImageBatch, ImageData
from datamodules.stepped import SteppedData


class ImageClassifier(Task):
    """A subclass builds `model` from the number of classes and the task's settings."""

    model: nn.Module
    lower_bound = 0.0

    @classmethod
    def create(cls, config: RunConfig, folder: Path | None, seed: int) -> tuple[Self, SteppedData[Any]]:
        data = ImageData(dataset_of(config), folder, config.batch_size, seed)
        ready(data)
        return cls(data.classes, **config.task.settings), data

    def loss(self, batch: ImageBatch) -> Tensor:
        return cross_entropy(self.model(batch.images), batch.labels)

    def scores(self, batch: ImageBatch) -> dict[str, Tensor]:
        logits = self.model(batch.images)
        correct = logits.argmax(dim=1) == batch.labels
        return {"loss": cross_entropy(logits, batch.labels), "accuracy": correct.double().mean()}


class ResNetClassifier(ImageClassifier):
    traceable = True

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.model = ResNet18(classes, width)

    def use_kernels(self, accelerator: str) -> list[str]:
        if accelerator != "cpu" or torch.backends.cpu.get_cpu_capability() == "AVX512":
            return []  # with those instructions, torch's own convolution is the faster
        layers = [layer for layer in self.modules() if isinstance(layer, Conv2d)]
        return ["winograd"] if [layer for layer in layers if layer.use_winograd()] else []


class TransformerClassifier(ImageClassifier):
    traceable = repeatable = True
    model: VisionTransformer

    def __init__(self, classes: int, **model: int) -> None:
        super().__init__()
        self.model = VisionTransformer(classes, SIDE, **model)

    def use_kernels(self, accelerator: str) -> list[str]:
        return use_dense_kernels(self, accelerator)

    def compilable_parts(self) -> list[nn.Module]:
        return list(self.model.blocks)

"""ResNet-18 on CIFAR as a plain PyTorch script: the baseline, which measures nothing.

python benchmarks/plain/resnet.py ARRAYS.npz --steps 351 [--device cuda] [--mixed]

The images are held decoded in memory and pass through PIL, as in torchvision's CIFAR10.
"""

import os

import numpy as np
import torch
import torch.nn.functional as F
from loop import Loop, arguments
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, Dataset
from torchvision import models, transforms

options = arguments(__doc__)
device, on_gpu = options.device, options.device == "cuda"
layout = torch.channels_last if on_gpu or options.channels_last else torch.contiguous_format
arrays = dict(np.load(options.data))


class Images(Dataset):
    def __init__(self, split: str, *augmentation) -> None:
        self.images, self.labels = arrays[f"{split}_images"], arrays[f"{split}_labels"]
        normalize = transforms.Normalize(arrays["mean"] / 255, arrays["std"] / 255)
        self.transform = transforms.Compose([*augmentation, transforms.ToTensor(), normalize])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def loader(images: Images, batch_size: int, **more) -> DataLoader:
    workers = min(12, len(os.sched_getaffinity(0)) - 1) if on_gpu else 0
    return DataLoader(
        images, batch_size, num_workers=workers, pin_memory=on_gpu, persistent_workers=workers > 0, **more
    )


def batches(source: DataLoader):
    for images, labels in source:
        yield images.to(device, memory_format=layout, non_blocking=True), labels.to(device, non_blocking=True)


@torch.no_grad()
def accuracy(source: DataLoader) -> float:
    model.eval()
    with loop.precision():
        correct = sum((model(images).argmax(dim=1) == labels).sum() for images, labels in batches(source))
    model.train()
    return float(correct) / len(source.dataset)


def losses():
    while True:
        for images, labels in batches(train):
            with loop.precision():
                loss = F.cross_entropy(model(images), labels)
            yield loss


augmentation = transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()
train = loader(Images("train", *augmentation), options.batch_size or 128, shuffle=True, drop_last=True)
valid, test = loader(Images("val"), 256), loader(Images("test"), 256)
model = models.resnet18(num_classes=int(arrays["train_labels"].max()) + 1)
model.conv1, model.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
model.to(device, memory_format=layout)
optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4, fused=True)
loop = Loop(options, model, optimizer, torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps))
loop.run(losses(), validate=lambda: -accuracy(valid), test=lambda: accuracy(test))
train = valid = test = None  # at exit, torch would wait five seconds for each persistent worker

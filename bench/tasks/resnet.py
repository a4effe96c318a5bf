"""ResNet-18 (He et al. 2016) for 32×32 images: a 3×3 stem and no max-pool."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from bench.kernels.winograd import Conv2d


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = Conv2d(inputs, outputs, size, stride)
    return nn.Sequential(OrderedDict(conv=convolution, norm=nn.BatchNorm2d(outputs)))


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.first = _convolution(inputs, outputs, 3, stride)
        self.second = _convolution(outputs, outputs, 3)
        self.shortcut = nn.Identity() if stride == 1 else _convolution(inputs, outputs, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return relu(self.second(relu(self.first(x), inplace=True)) + self.shortcut(x), inplace=True)


class ResNet18(nn.Module):
    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.stem = _convolution(3, width, 3)
        blocks = [ResidualBlock(width, width, 1), ResidualBlock(width, width, 1)]
        for inputs in (width, 2 * width, 4 * width):
            blocks += [ResidualBlock(inputs, 2 * inputs, 2), ResidualBlock(2 * inputs, 2 * inputs, 1)]
        self.blocks = nn.Sequential(*blocks)
        self.head = nn.Linear(8 * width, classes)
        # channels_last is faster, but with channels that do not fill a vector register torch 2.14's
        # backward pass on a CPU writes out of bounds.
        self.layout = torch.contiguous_format if width % 16 else torch.channels_last
        self.to(memory_format=self.layout)

    def forward(self, images: Tensor) -> Tensor:
        features = relu(self.stem(images.contiguous(memory_format=self.layout)), inplace=True)
        return self.head(self.blocks(features).mean(dim=(2, 3)))

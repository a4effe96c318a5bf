"""3×3 convolutions in a quarter of the multiplications, for CPUs in fp32.

This is F(4×4, 3×3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016): with a
6×6 tile d of the input and a filter g, the 4×4 tile of the output is Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. It is the
same function, to about 1e-6, and cuDNN has it among its algorithms.
"""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bench.kernels.switch import HasKernel

POINTS = (0, 1, -1, 0.5, -2)  # and ∞. They round less than the paper's 0, ±1 and ±2.
CHUNK = 2**18  # entries of the input at once, so that their transforms stay in the cache
FEWEST_TILES, FEWEST_CHANNELS = 32, 48  # with fewer, the transforms cost more than they save


class Conv2d(nn.Conv2d, HasKernel):
    """A convolution without bias, padded to keep the size. Optimizers such as K-FAC find it by its name."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int) -> None:
        super().__init__(inputs, outputs, size, stride, padding=size // 2, bias=False)

    def use_winograd(self) -> bool:
        """Turns the algorithm on, if it suits the layer's shape. It is for CPUs."""
        is_wide = self.in_channels >= FEWEST_CHANNELS
        self.uses_kernel = is_wide and self.kernel_size == (3, 3) and self.stride == (1, 1)
        return self.uses_kernel

    def forward(self, x: Tensor) -> Tensor:
        images, _, height, width = x.shape
        pays = height % 4 == width % 4 == 0 and images * height * width >= 16 * FEWEST_TILES
        if self.uses_kernel and pays and not torch.is_autocast_enabled("cpu"):
            return _Winograd.apply(x.permute(0, 2, 3, 1), self.weight).permute(0, 3, 1, 2)
        return super().forward(x)


class _Winograd(torch.autograd.Function):
    """The convolution of images of shape [n, height, width, channels]."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        filters, y = _filters(weight).mT, x.new_empty(*x.shape[:3], len(weight))
        for x_part, y_part in _chunks(x, y):
            _store(_input_tiles(x_part) @ filters, y_part)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        """Returns dx, which is dy convolved with the flipped filters, and dw, the gradient of ⟨x, dx⟩."""
        x, weight = ctx.saved_tensors
        a, g, _ = _transforms(x.dtype)
        filters, dx = _filters(weight, flipped=True), x.new_empty(x.shape)
        of_filters = torch.empty_like(filters)
        for index, (dy_part, x_part, dx_part) in enumerate(_chunks(dy, x, dx)):
            tiles = _input_tiles(dy_part)
            _store(tiles @ filters, dx_part)
            x_tiles = (a @ _output_tiles(x_part).reshape(16, -1)).view(36, -1, x.shape[3])
            of_filters.baddbmm_(tiles.mT, x_tiles, beta=min(index, 1))
        dw = g.flip(1).T @ of_filters.flatten(1)
        return dx, dw.view(3, 3, *weight.shape[:2]).permute(2, 3, 0, 1)


@functools.cache
@torch.inference_mode(False)
def _transforms(dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Returns A, G and Bᵀ for flat tiles. Each evaluates polynomials at the points, or interpolates them."""

    def evaluation(terms: int) -> Tensor:
        finite = torch.linalg.vander(torch.tensor(POINTS, dtype=torch.float64), N=terms)
        return torch.cat([finite, torch.eye(terms, dtype=torch.float64)[-1:]])

    sides = evaluation(4), evaluation(3), evaluation(6).inverse().T.contiguous()
    return tuple(torch.kron(side, side).to(dtype) for side in sides)


def _chunks(*images: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Splits batches of images into chunks with enough tiles to be worth reading the filters for."""
    _, height, width, channels = images[0].shape
    count = max(CHUNK // channels, 16 * channels) // (height * width)
    return zip(*(each.split(max(1, count)) for each in images), strict=True)


def _filters(weight: Tensor, flipped: bool = False) -> Tensor:
    """Returns the transformed filters, of shape [36, outputs, inputs]."""
    g = _transforms(weight.dtype)[1]
    taps = weight.permute(2, 3, 0, 1).reshape(9, -1)
    return ((g.flip(1) if flipped else g) @ taps).view(36, *weight.shape[:2])


def _input_tiles(x: Tensor) -> Tensor:
    """Returns the transformed tiles, of shape [36, tiles, channels]."""
    tiles = pad(x, (0, 0, 1, 1, 1, 1)).unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
    return (_transforms(x.dtype)[2] @ tiles.reshape(36, -1)).view(36, -1, x.shape[3])


def _output_tiles(y: Tensor) -> Tensor:
    """Returns a view of shape [4, 4, images, tile's row, tile's column, channels]."""
    return y.unflatten(2, (-1, 4)).unflatten(1, (-1, 4)).permute(2, 4, 0, 1, 3, 5)


def _store(products: Tensor, y: Tensor) -> None:
    tiles = _output_tiles(y)
    tiles.copy_((_transforms(y.dtype)[0].T @ products.flatten(1)).view(tiles.shape))

import pytest
import torch
from torch.nn.functional import conv2d

from bench.kernels import winograd


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("dtype", "error"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
def test_the_output_and_both_gradients_are_torchs(seed, dtype, error, monkeypatch):
    torch.manual_seed(seed)
    monkeypatch.setattr(winograd, "CHUNK", 1)  # several chunks, the last of them short
    images, inputs, outputs = (int(torch.randint(low, 70, ())) for low in (33, 48, 1))
    layout = torch.channels_last if seed % 2 else torch.contiguous_format
    layer = winograd.Conv2d(inputs, outputs, 3, 1).to(dtype=dtype, memory_format=layout)
    assert layer.use_winograd()
    x = torch.randn(images, inputs, *(4 * torch.randint(1, 4, (2,))), dtype=dtype)
    x = x.contiguous(memory_format=layout).requires_grad_()
    ours, exact = layer(x), conv2d(x.double(), layer.weight.double(), padding=1)
    assert "Convolution" not in ours.grad_fn.name()
    dy = torch.randn_like(ours)
    results = [(y, *torch.autograd.grad(y, [x, layer.weight], dy.to(y))) for y in (ours, exact)]
    for found, expected in zip(*results, strict=True):
        assert (found - expected).norm() < error * expected.norm()


@pytest.mark.parametrize(("side", "size", "stride"), [(6, 3, 1), (8, 3, 2), (8, 1, 1)])
def test_other_shapes_take_torchs_convolution(side, size, stride):
    layer, x = winograd.Conv2d(48, 4, size, stride), torch.randn(32, 48, side, side)
    layer.use_winograd()
    assert torch.equal(layer(x), conv2d(x, layer.weight, stride=stride, padding=size // 2))

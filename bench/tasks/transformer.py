"""The block of modded-nanogpt's optimization track, and a GPT and a vision transformer made of it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from bench.errors import InputError
from bench.kernels.block import Heads, ResidualMLP, Turns, attend
from bench.kernels.dense import Linear, RMSNorm
from bench.kernels.switch import HasKernel
from optimizers.torch_private import has_layer_hooks

ATTENTION_SCALE = 0.12  # for heads of 128. Others get it in proportion to 1/√width
SLOWEST_TURN = 1 / 1024  # in radians from one position to the next


class Attention(nn.Module):
    """Self-attention with normalized queries and keys."""

    def __init__(self, width: int, head_width: int, is_causal: bool) -> None:
        super().__init__()
        if width % head_width or head_width % 4:
            raise InputError(
                f"task.width={width} cannot be split into heads of task.head_width={head_width}. "
                "Make the width a multiple of head_width, and that a multiple of 4."
            )
        self.head_width, self.is_causal = head_width, is_causal
        self.scale = ATTENTION_SCALE * (128 / head_width) ** 0.5
        self.query, self.key, self.value = (_linear(width, width) for _ in range(3))
        self.norm, self.output = RMSNorm(), _linear(width, width, is_output=True)

    def forward(self, x: Tensor, turns: Turns | None) -> Tensor:
        layers = self.query, self.key, self.value
        query, key, value = (layer(x).unflatten(-1, (-1, self.head_width)) for layer in layers)
        query, key = (_turned(self.norm(each), turns).to(value.dtype) for each in (query, key))
        mixed = scaled_dot_product_attention(
            query.transpose(1, 2),
            key.transpose(1, 2),
            value.transpose(1, 2),
            is_causal=self.is_causal,
            scale=self.scale,
        )
        return self.output(mixed.transpose(1, 2).flatten(2))


class SquaredReLU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return (positive := x.relu()) * positive


class Block(nn.Module, HasKernel):
    is_smooth = True

    def __init__(self, width: int, head_width: int, is_causal: bool) -> None:
        super().__init__()
        self.attention_norm, self.attention = RMSNorm(width), Attention(width, head_width, is_causal)
        self.mlp_norm, self.up = RMSNorm(width), _linear(width, 4 * width)
        self.activation, self.down = SquaredReLU(), _linear(4 * width, width, is_output=True)
        self._layer_types = tuple(map(type, self.modules()))

    def forward(self, x: Tensor, turns: Turns | None = None) -> Tensor:
        if self.takes_kernel(x) and self._can_skip_layers():
            return self._by_kernels(x, turns)
        x = x + self.attention(self.attention_norm(x), turns)
        return x + self.down(self.activation(self.up(self.mlp_norm(x))))

    def _can_skip_layers(self) -> bool:
        """Whether calling the layers does no more than the kernels do: none is watched or was replaced."""
        layers = list(self.modules())
        is_as_built = tuple(map(type, layers)) == self._layer_types
        return is_as_built and not has_layer_hooks(layers) and all("forward" not in vars(x) for x in layers)

    def _by_kernels(self, x: Tensor, turns: Turns | None) -> Tensor:
        attention, up, down = self.attention, self.up, self.down
        layers = attention.query, attention.key, attention.value
        weight, bias = torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers])
        heads = Heads.apply(x, self.attention_norm.weight, weight, bias, attention.head_width, turns)
        x = x + attention.output(attend(heads, attention.is_causal, attention.scale))
        return ResidualMLP.apply(x, self.mlp_norm.weight, up.weight, up.bias, down.weight, down.bias)


class GPT(nn.Module):
    """From tokens to logits for the next ones, with rotary positions."""

    def __init__(
        self, vocabulary: int, width: int, depth: int, head_width: int, embedding_std: float
    ) -> None:
        super().__init__()
        self.head_width = head_width
        self.embedding, self.embedding_norm = nn.Embedding(vocabulary, width), RMSNorm(width)
        nn.init.normal_(self.embedding.weight, std=embedding_std)
        self.blocks = nn.ModuleList(Block(width, head_width, is_causal=True) for _ in range(depth))
        self.head_norm, self.head = RMSNorm(width), _linear(width, vocabulary, is_output=True)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.embedding_norm(self.embedding(tokens))
        turns = _turns(tokens.shape[1], self.head_width, x)
        for block in self.blocks:
            x = block(x, turns)
        return self.head(self.head_norm(x))


class VisionTransformer(nn.Module):
    """From square images to logits, with learned positions and a mean over the patches."""

    def __init__(self, classes: int, side: int, patch: int, width: int, depth: int, head_width: int) -> None:
        super().__init__()
        if side % patch:
            raise InputError(f"task.patch={patch} does not divide the images' side of {side}. Use 2, 4 or 8.")
        self.patch, self.embedding = patch, _linear(3 * patch**2, width)
        self.positions = nn.Parameter(0.2 * torch.randn((side // patch) ** 2, width))
        self.blocks = nn.ModuleList(Block(width, head_width, is_causal=False) for _ in range(depth))
        self.head_norm, self.head = RMSNorm(width), _linear(width, classes, is_output=True)

    def forward(self, images: Tensor) -> Tensor:
        patches = images.unfold(2, self.patch, self.patch).unfold(3, self.patch, self.patch)
        x = self.embedding(patches.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(self.head_norm(x.mean(dim=1)))


def _turns(time: int, head_width: int, like: Tensor) -> Turns:
    """Returns the rotations of each position. Coordinates i and i + half are a pair; half of them turn."""
    speeds = SLOWEST_TURN ** torch.linspace(0, 1, head_width // 4, dtype=like.dtype, device=like.device)
    angles = torch.arange(time, device=like.device)[:, None, None] * pad(speeds, (0, head_width // 4))
    return angles.cos().repeat(1, 1, 2), torch.cat([angles.sin(), -angles.sin()], dim=-1)


def _turned(heads: Tensor, turns: Turns | None) -> Tensor:
    if turns is None:
        return heads
    cosines, sines = turns
    return torch.addcmul(heads * cosines, heads.roll(heads.shape[-1] // 2, dims=-1), sines)


def _linear(inputs: int, outputs: int, is_output: bool = False) -> Linear:
    """Returns a layer with no bias at first. An output starts at zero, so a block starts as the identity."""
    layer = Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0 if is_output else (3 * inputs) ** -0.5)
    nn.init.zeros_(layer.bias)
    return layer

"""The AWD-LSTM of Merity, Keskar and Socher, "Regularizing and Optimizing LSTM Language Models" (2018)."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from bench.config.hardware import cpu_has_bf16
from bench.tasks.task import Carry

ALIGNMENT = 8  # numbers in the 16 bytes that tensor cores load at once


class Hidden(NamedTuple):
    dropped: Tensor  # [rows, time, embedding]: the decoder's input
    raw: Tensor  # the same before dropout
    carry: Carry  # h and c of each layer


class LSTM(nn.Module):
    """An LSTM language model whose decoder's weight is the embedding."""

    is_padded = False  # whether a GPU gets its widths rounded up to what fast matrix kernels need

    def __init__(
        self,
        vocabulary: int,
        embedding: int,
        hidden: int,
        layers: int,
        dropout: float,
        dropout_input: float,
        dropout_hidden: float,
        dropout_embedding: float,
        weight_drop: float,
        input_gain: float,
    ) -> None:
        super().__init__()
        self.dropout_input, self.dropout_embedding = dropout_input, dropout_embedding
        self.weight_drop = weight_drop
        self.dropouts = [dropout_hidden] * (layers - 1) + [dropout]
        self.embedding = nn.Embedding(vocabulary, embedding)
        # One nn.LSTM a layer: their widths differ, and cuDNN then keeps no dropout state of its own.
        sizes = itertools.pairwise([embedding, *[hidden] * (layers - 1), embedding])
        self.layers = nn.ModuleList(nn.LSTM(inputs, outputs, batch_first=True) for inputs, outputs in sizes)
        self.decoder = nn.Linear(embedding, vocabulary)
        self.decoder.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        nn.init.zeros_(self.decoder.bias)
        for layer in self.layers if input_gain else []:
            nn.init.xavier_uniform_(layer.get_parameter("weight_ih_l0"), gain=input_gain)

    def forward(self, words: Tensor, carry: Carry = (), masks: torch.Generator | None = None) -> Hidden:
        """`masks` draws the masks on weights, which all rows of a batch share, on any device."""
        x = self.embedding(words)
        if self.training and self.dropout_embedding:
            x = x * self._mask((self.embedding.num_embeddings, 1), self.dropout_embedding, masks)[words]
        x = raw = self._locked_dropout(x, self.dropout_input)
        carried: list[Tensor] = []
        for index, (layer, rate) in enumerate(zip(self.layers, self.dropouts, strict=True)):
            raw, h, c = self._recur(layer, x, carry[2 * index : 2 * index + 2], masks)
            x = self._locked_dropout(raw, rate)
            carried += [part[0].detach().to(self.embedding.weight.dtype) for part in (h, c)]
        return Hidden(x, raw, tuple(carried))

    def _recur(
        self, layer: nn.Module, x: Tensor, carry: Carry, masks: torch.Generator | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        inputs, recurrent, *biases = layer.parameters()
        dropped: Tensor = recurrent
        if self.training and self.weight_drop:
            dropped = recurrent * self._mask(recurrent.shape, self.weight_drop, masks)
        state = [part[None] for part in carry or [recurrent.new_zeros(len(x), recurrent.shape[1])] * 2]
        weights = [inputs, dropped, *biases]
        if x.is_cuda:
            return _on_gpu(x, state, weights, self.training, ALIGNMENT if self.is_padded else 1)
        with _supported_precision():
            return _lstm(x, state, weights, self.training)

    def _locked_dropout(self, x: Tensor, rate: float) -> Tensor:
        """Applies one mask to all time steps."""
        return x * self._mask((len(x), 1, x.shape[2]), rate, None) if self.training and rate else x

    def _mask(self, shape: tuple[int, ...], rate: float, generator: torch.Generator | None) -> Tensor:
        """Draws a scaled dropout mask. On a CPU, `bernoulli_` would take four times as long."""
        return self.embedding.weight.new_empty(shape).uniform_(generator=generator).ge_(rate).div_(1 - rate)


def _lstm(
    x: Tensor, state: list[Tensor], weights: list[Tensor], training: bool
) -> tuple[Tensor, Tensor, Tensor]:
    return torch.lstm(x, state, weights, True, 1, 0.0, training, False, True)


def _supported_precision() -> torch.autocast:
    """Turns autocast off unless oneDNN can train an LSTM under it: in bf16, on a processor that has it."""
    is_supported = torch.get_autocast_dtype("cpu") == torch.bfloat16 and cpu_has_bf16()
    return torch.autocast("cpu", enabled=is_supported and torch.is_autocast_enabled("cpu"))


def _on_gpu(
    x: Tensor, state: list[Tensor], weights: list[Tensor], training: bool, alignment: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Runs the layer with its widths rounded up to multiples of `alignment`.

    The added units have zero weights, so they stay at zero and change nothing. The casts are made here
    because autocast hands cuDNN fp16 even when it is asked for bf16, with no loss scale to keep small
    gradients from vanishing.
    """
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else weights[0].dtype
    width = weights[1].shape[1]

    def widened(tensor: Tensor, dimensions: int = 1) -> Tensor:
        margins = [margin for size in tensor.shape[::-1][:dimensions] for margin in (0, -size % alignment)]
        return pad(tensor.to(dtype), margins) if any(margins) else tensor.to(dtype)

    by_gate = [widened(each.unflatten(0, (4, width)), each.dim()).flatten(0, 1) for each in weights]
    with torch.autocast("cuda", enabled=False):
        output, h, c = _lstm(widened(x), [widened(part) for part in state], by_gate, training)
    return output[..., :width], h[..., :width], c[..., :width]

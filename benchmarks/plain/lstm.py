"""The AWD-LSTM on Penn Treebank as a plain PyTorch script: the baseline, which measures nothing.

python benchmarks/plain/lstm.py FOLDER --steps 1200 [--small] [--device cuda] [--mixed]
"""

import itertools
import math
from pathlib import Path

import torch
import torch.nn.functional as F
from loop import Loop, arguments
from torch import nn

options = arguments(__doc__)
device, small = options.device, options.small
EMBEDDING, HIDDEN, LENGTH, LR, DECAY = (64, 64, 20, 2.0, 0.0) if small else (400, 1150, 70, 3.0, 1.2e-6)

vocabulary: dict[str, int] = {}


def read(split: str, streams: int) -> torch.Tensor:
    words = Path(options.data, f"{split}.txt").read_text().replace("\n", " <eos> ").split()
    numbers = torch.tensor([vocabulary.setdefault(word, len(vocabulary)) for word in words])
    return numbers[: len(numbers) // streams * streams].view(streams, -1).T.contiguous().to(device)


train, valid, test = read("train", options.batch_size or 20), read("valid", 32), read("test", 32)


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(vocabulary), EMBEDDING)
        sizes = itertools.pairwise([EMBEDDING, HIDDEN, HIDDEN, EMBEDDING])
        self.layers = nn.ModuleList(nn.LSTM(inputs, outputs) for inputs, outputs in sizes)
        self.decoder = nn.Linear(EMBEDDING, len(vocabulary))
        self.decoder.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        nn.init.zeros_(self.decoder.bias)
        for layer in self.layers if small else []:
            nn.init.xavier_uniform_(layer.weight_ih_l0, gain=3)

    def forward(self, words, state):
        drops = self.training and not small

        def locked(x, rate):
            return x * F.dropout(torch.ones_like(x[:1]), rate) if drops else x

        table = self.embedding.weight
        if drops:
            table = table * F.dropout(torch.ones_like(table[:, :1]), 0.1)
        x, carried = locked(F.embedding(words, table), 0.4), []
        for layer, before, rate in zip(self.layers, state, (0.25, 0.25, 0.4), strict=True):
            if drops:
                dropped = {"weight_hh_l0": F.dropout(layer.weight_hh_l0, 0.5)}
                raw, after = torch.func.functional_call(layer, dropped, (x, before))
            else:
                raw, after = layer(x, before)
            x = locked(raw, rate)
            carried.append(tuple(part.detach() for part in after))
        return self.decoder(x).flatten(0, 1), x, raw, carried


def windows(text, length):
    for start in range(0, len(text) - 1, length):
        targets = text[start + 1 : start + 1 + length]
        yield text[start : start + len(targets)], targets.flatten()


@torch.no_grad()
def perplexity(text) -> float:
    model.eval()
    total, state = 0, [None] * 3
    for words, targets in windows(text, 32):
        with loop.precision():
            logits, _, _, state = model(words, state)
            total += F.cross_entropy(logits, targets, reduction="sum")
    model.train()
    return math.exp(total / text[1:].numel())


def losses():
    while True:
        state = [None] * 3
        for words, targets in windows(train, LENGTH):
            with loop.precision():
                logits, dropped, raw, state = model(words, state)
                loss = F.cross_entropy(logits, targets)
                if not small:
                    loss = loss + 2 * dropped.square().mean() + (raw[1:] - raw[:-1]).square().mean()
            yield loss


model = Model().to(device)
optimizer = torch.optim.SGD(model.parameters(), LR, momentum=0.9, weight_decay=DECAY, fused=True)
milestones = [] if small else [round(share * options.steps) for share in (0.5, 0.725)]
loop = Loop(options, model, optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones), clip=0.25)
loop.run(losses(), validate=lambda: perplexity(valid), test=lambda: perplexity(test))

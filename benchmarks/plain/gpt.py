"""A GPT on the bytes of a text as a plain script with `torch.compile`: the baseline, which measures nothing.

python benchmarks/plain/gpt.py FOLDER --steps 600 [--width 96] [--context 64] [--device cuda] [--mixed]
"""

from pathlib import Path

import torch
import torch.nn.functional as F
from loop import Loop, arguments
from torch import nn

options = arguments(__doc__)
device, WIDTH, CONTEXT, HEAD = options.device, options.width or 96, options.context or 64, 32
train, valid, test = (
    torch.tensor(list(Path(options.data, f"{split}.txt").read_bytes()), device=device)
    for split in ("train", "valid", "test")
)
speeds = F.pad(1024 ** -torch.linspace(0, 1, HEAD // 4), (0, HEAD // 4))
angles = torch.outer(torch.arange(CONTEXT), speeds).to(device)
cos, sin = angles.cos(), angles.sin()


def positioned(heads):
    left, right = F.rms_norm(heads.float(), [HEAD]).chunk(2, dim=-1)
    return torch.cat([left * cos + right * sin, right * cos - left * sin], dim=-1).to(heads.dtype)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        q, k, v = self.qkv(self.before_attention(x)).unflatten(-1, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(positioned(q), positioned(k), v, is_causal=True, scale=0.24)
        x = x + self.mix(mixed.transpose(1, 2).flatten(2))
        return x + self.down(self.up(self.before_mlp(x)).relu().square())


layers = nn.Embedding(256, WIDTH), nn.RMSNorm(WIDTH), Block(), Block(), Block(), nn.RMSNorm(WIDTH)
model = nn.Sequential(*layers, nn.Linear(WIDTH, 256)).to(device)
nn.init.normal_(model[0].weight, std=0.05)
for layer in [model[-1], *(each for block in model[2:5] for each in (block.mix, block.down))]:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)


def loss_of(windows):
    with loop.precision():
        logits = model(windows[:, :-1]).float().flatten(0, 1)
    return F.cross_entropy(15 * logits * (logits.square() + 225).rsqrt(), windows[:, 1:].flatten())


@torch.no_grad()
def mean_loss(text) -> float:
    windows = text.unfold(0, CONTEXT + 1, CONTEXT)
    return float(sum(loss_of(part) * len(part) for part in windows.split(4096 // CONTEXT)) / len(windows))


def losses():
    compiled = torch.compile(loss_of, mode="reduce-overhead" if device == "cuda" else None)
    windows = train.unfold(0, CONTEXT + 1, 1)
    while True:
        yield compiled(windows[torch.randint(len(windows), (options.batch_size or 16,), device=device)])


def factor(step: int) -> float:
    return min(1, (step + 1) / (0.03 * options.steps), (1 - step / options.steps) / 0.7)


optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, fused=True)
loop = Loop(options, model, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, factor))
loop.run(losses(), validate=lambda: mean_loss(valid[:65537]), test=lambda: mean_loss(test))

"""The steps among which `iterate=min_grad` chooses. They are fixed in advance, and spread over the run."""

from collections import Counter

import numpy as np

from datamodules.streams import stream


def split(steps: int, count: int) -> list[range]:
    """Splits t = 2..T into `count` spans. The first quarter grow geometrically; the rest are equally long."""
    count = min(count, steps - 1)
    short = min(count // 4, 12)
    weights = [2.0 ** min(0, index - short) for index in range(count)]
    spare = np.cumsum([0, *weights]) / sum(weights or [1]) * (steps - 1 - count)
    edges = [2 + index + round(extra) for index, extra in enumerate(spare)]
    return [range(edges[index], edges[index + 1]) for index in range(count)]


def candidate_steps(seed: int, steps: int, pairs: int) -> Counter[int]:
    """Draws two steps from each of `pairs` spans, and returns how often each step was drawn."""
    rng = stream(seed, "probed steps")
    drawn = (rng.integers(span.start, span.stop, size=2).tolist() for span in split(steps, pairs))
    return Counter(step for pair in drawn for step in pair)

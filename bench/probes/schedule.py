"""Which steps to probe, and how to estimate a mean over all steps from those."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from datamodules.streams import stream

STEPS_PER_DRAW = 20  # probes draw at most about one minibatch for this many steps
FEWEST_STRATA, USUAL_STRATA, MOST_STRATA = 2, 16, 256


def default_strata(steps: int, draws: int) -> int:
    """Returns as many strata as cost 5% of the run's minibatches, up to 16, and 2% beyond that."""
    affordable = steps / (2 * draws * STEPS_PER_DRAW)
    return round(max(FEWEST_STRATA, min(affordable, USUAL_STRATA), min(0.4 * affordable, MOST_STRATA)))


def split(steps: int, count: int) -> list[range]:
    """Splits t = 2..T into `count` spans. The first quarter grow geometrically; the rest are equally long.

    The norm changes fastest at the start. But spans that kept growing would leave nearly all the weight
    on the last few, and the standard error would rest on as few differences.
    """
    count = min(count, steps - 1)
    short = min(count // 4, 12)
    weights = [2.0 ** min(0, index - short) for index in range(count)]
    spare = np.cumsum([0, *weights]) / sum(weights or [1]) * (steps - 1 - count)
    edges = [2 + index + round(extra) for index, extra in enumerate(spare)]
    return [range(edges[index], edges[index + 1]) for index in range(count)]


@dataclass(frozen=True)
class ProbeSchedule:
    """Splits t = 2..T into strata, and probes two independently drawn steps of each."""

    seed: int
    steps: int  # T
    strata: int | None  # None for the default number
    draws: int  # minibatches at each probe

    @cached_property
    def chosen(self) -> dict[range, list[int]]:
        """Each stratum's two steps, which may coincide."""
        rng = stream(self.seed, "probed steps")
        spans = split(self.steps, self.strata or default_strata(self.steps, self.draws))
        return {span: rng.integers(span.start, span.stop, size=2).tolist() for span in spans}

    @cached_property
    def probes_at(self) -> Counter[int]:
        return Counter(step for pair in self.chosen.values() for step in pair)

    def completed(self, taken: int) -> dict[range, list[int]]:
        """Returns the strata whose steps are all past. Which of them were drawn must not decide that."""
        return {span: pair for span, pair in self.chosen.items() if span[-1] <= taken}


def stratified_mean(lengths: Sequence[int], pairs: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Returns the mean over all steps and its standard error, from a pair of values a stratum."""
    weights, divisor = np.array(lengths, dtype=float), 2 * sum(lengths)
    first, second = np.array(pairs).T
    with np.errstate(all="ignore"):
        error = math.sqrt(weights**2 @ (first - second) ** 2) / divisor
        return float(weights @ (first + second) / divisor), error

"""How many minibatches a run's probes may draw."""

from dataclasses import dataclass

STEPS_PER_DRAW = 20  # probes draw about one minibatch for this many steps
FEWEST_STRATA, USUAL_STRATA, MOST_STRATA = 2, 16, 256
LEAST_CAP = 1000


def default_strata(steps: int, draws: int) -> int:
    """Returns as many pairs of probes as cost 5% of the run's minibatches, up to 16, and 2% beyond that."""
    affordable = steps / (2 * draws * STEPS_PER_DRAW)
    return round(max(FEWEST_STRATA, min(affordable, USUAL_STRATA), min(0.4 * affordable, MOST_STRATA)))


@dataclass(frozen=True)
class Budget:
    """The settings `probes.*`, for a run of a known length."""

    steps: int  # T
    strata: int | None  # pairs of probes; None for the default number
    draws: int  # minibatches at a probe
    error: float | None = None  # the relative standard error that is wanted

    @property
    def pairs(self) -> int:
        return self.strata or default_strata(self.steps, self.draws)

    @property
    def cap(self) -> int:
        """The most minibatches that `error` may cost: those of `strata`, or else as many as the run's own."""
        return 2 * self.strata * self.draws if self.strata else max(self.steps, LEAST_CAP)

    @property
    def minibatches(self) -> int:
        """What is planned before the run starts. For `error`, that is a guess, which the run revises."""
        usual = 2 * self.pairs * self.draws
        if not self.error:
            return usual
        return min(self.cap, max(round(self.error**-2), 0 if self.strata else usual))

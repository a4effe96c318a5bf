"""The tuning protocol: which trials one search runs next, given the scores so far. It reads no file.

Nothing here depends on an optimizer's defaults, so two spellings of one rule get the same trials.
"""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

from bench.sweeps.options import REPEATS
from bench.sweeps.space import Range, Space

Point = dict[str, Any]  # a value for each setting of the space
Score = tuple[float, float]  # the objective, then the validation loss for a tie; larger is worse
DIVERGED: Score = (math.inf, math.inf)

FIRST_EXPONENTS = (-4, -2, 0, 2)  # of the first step sizes; the best one's neighbours follow
LEAST_TRIALS = len(FIRST_EXPONENTS) + 2
CALM_MOMENTUM = 0.5  # in those trials: with 0.9, AMSGrad stalls on an LSTM at every step size
STEP_SIZE_SPAN = 5  # its range then goes this far to either side of the best
MOVING_MARGIN = 0.25  # the range moves if the best lies in this share of it, at either end
FIRST_ROUNDS = (6, 8)  # the trials in each round after that; each further round has twice as many
FINALISTS = 0.15  # the share of the trials, the best, that are repeated
# For each method: the share of a run at which trials are ranked, and the share of trials that get there.
RUNGS = {"full": [(1.0, 1.0)], "halving": [(0.25, 1.0), (0.5, FINALISTS), (1.0, 0.05)]}


@dataclass(frozen=True)
class Round:
    """Trials that can run side by side, each up to a `share` of its steps."""

    points: list[Point]
    share: float
    is_repeat: bool = False  # whether they run on the further seeds


class Rung(NamedTuple):
    """A point at which trials are ranked, and how many of the best get there."""

    share: float  # of a run
    trials: int
    is_repeat: bool = False


Rounds = Generator[Round, list[Score], None]


def finalists(trials: int) -> int:
    """Returns how many trials are repeated. A single one would leave nothing to choose."""
    return count if (count := round(trials * FINALISTS)) > 1 else 0


def rungs(trials: int, method: str) -> list[Rung]:
    """Returns a search's rungs in order. The finalists' repeats are as long as the first."""
    first, *later = (Rung(share, max(1, round(trials * kept))) for share, kept in RUNGS[method])
    repeats = [Rung(first.share, count, is_repeat=True)] if (count := finalists(trials)) else []
    return [first, *repeats, *later]


def budget(trials: int, method: str, trial_seeds: int, steps_within: Callable[[float], int]) -> int:
    """Returns a search's steps, given those that a trial takes to get to each share of its run."""
    total = before = 0
    for rung in rungs(trials, method):
        steps = steps_within(rung.share)
        total += rung.trials * (REPEATS * steps if rung.is_repeat else trial_seeds * (steps - before))
        before = steps
    return total


def sobol_points(ranges: dict[str, Range], count: int) -> Iterator[list[float]]:
    """Yields Sobol's sequence, with enough to spare for `count` distinct trials among whole numbers.

    Unscrambled, it is the same in every version of SciPy. Its first point is a corner, and is left out.
    """
    from scipy.stats import qmc

    yield from qmc.Sobol(len(ranges), scramble=False).random_base2(count.bit_length() + 6)[1:].tolist()


class Search:
    """One optimizer's search. Its attributes say what has been found, once `rounds` is exhausted.

    No round's trials depend on the budget, which only cuts the sequence. So a larger budget keeps them all.
    """

    def __init__(self, space: Space, trials: int, method: str, trial_seeds: int = 1) -> None:
        self.space, self.trials, self.method, self.trial_seeds = space, trials, method, trial_seeds
        self.ranges = dict(space.ranges)  # as they are now: the step size's moves
        self.points: list[Point] = []
        self.scores: list[Score] = []  # at the first rung
        self.no_effect: list[str] = []
        self.finished: list[Point] = []  # those that were run to the end
        self.winner: Point | None = None
        self.winning_score = DIVERGED  # on the trial's own seeds
        self._sequence = sobol_points(self.ranges, trials)
        self._seen: set[str] = set()
        self._luck: dict[str, float] = {}  # how much better a finalist is on its own seeds than on all

    def rounds(self) -> Rounds:
        """Yields each round, and must be sent its trials' scores."""
        if key := self.space.step_size:
            yield from self._bracket(key)
            yield from self._refine(key)
        else:
            twins = self._twins()
            yield from self._try([*twins, *self.draw(max(0, self.trials - len(twins)))])
            if not self._note_ties(len(self.points)):
                self._note_ties(len(twins))
        _, *later = rungs(self.trials, self.method)
        yield from self._promote(later)
        if not self.winner:  # as when every trial diverges on some seeds
            yield from self._promote([rung for rung in later if not rung.is_repeat])

    def draw(self, count: int) -> list[Point]:
        """Returns the next points of the sequence that are new, in the ranges as they are now."""
        points = (
            {key: span.at(share) for (key, span), share in zip(self.ranges.items(), shares, strict=True)}
            for shares in self._sequence
        )
        return list(islice(filter(self._is_new, points), count))

    def ranges_tried(self) -> dict[str, Range]:
        """Returns the space's ranges, with the step size's as far as its trials went."""
        if not (key := self.space.step_size):
            return self.ranges
        tried = [point[key] for point in self.points]
        return self.ranges | {key: Range("log", [min(tried), max(tried)])}

    def edges(self) -> list[str]:
        """Returns the settings whose best value may lie beyond what was tried.

        The range of a role spans all its usual values, so only its ends count. The step size's has no ends.
        """
        assert self.winner
        found = []
        for key, span in self.ranges.items():
            if span.form == "choice" or key in self.no_effect:
                continue
            best, tried = self.winner[key], [point[key] for point in self.points]
            is_outermost = best == max(tried) or (best == min(tried) and span.values[0] != 0)
            if key == self.space.step_size:
                is_edge = is_outermost
            else:
                is_usual = key in self.space.roles and key not in self.space.given
                is_edge = span.is_near_end(best) or (is_outermost and not is_usual)
            found += [key] * is_edge
        return found

    def _bracket(self, key: str) -> Rounds:
        """Finds the step size's best power of ten, with the other settings held still."""
        low, high = self.ranges[key].values
        others = {name: self._first_value(name) for name in self.ranges}
        wanted: tuple[int, ...] = FIRST_EXPONENTS
        tried: list[int] = []
        while fresh := [each for each in wanted if each not in tried and low < float(f"1e{each}") < high]:
            tried += fresh
            yield from self._try(
                list(filter(self._is_new, (others | {key: float(f"1e{each}")} for each in fresh)))
            )
            if len(self.points) == self.trials or self._note_ties(len(self.points)):
                return
            # Of equal scores, take the one nearest the middle. If all diverged, go lower.
            score, _, best = min(
                (score, abs(each + 1), each) for score, each in zip(self.scores, tried, strict=True)
            )
            wanted = (min(tried) - 2,) if score == DIVERGED else (best - 1, best + 1)

    def _first_value(self, key: str) -> Any:
        span = self.ranges[key]
        is_momentum = self.space.roles.get(key) == "momentum" and key not in self.space.given
        return (
            CALM_MOMENTUM if is_momentum and span.values[0] < CALM_MOMENTUM < span.values[1] else span.at(0.5)
        )

    def _refine(self, key: str) -> Rounds:
        """Searches all settings together. The step size's range follows the best trial."""
        bounds = self.space.ranges[key]
        sizes = (
            *FIRST_ROUNDS,
            *(FIRST_ROUNDS[-1] * 2**power for power in range(1, self.trials.bit_length())),
        )
        for size in sizes:
            if len(self.points) == self.trials or (self.points and min(self.scores) == DIVERGED):
                return
            if self.points:
                best = self.points[self.scores.index(min(self.scores))][key]
                if key in self.no_effect:
                    self.ranges[key] = Range("choice", [best])
                elif self.ranges[key] is bounds or self.ranges[key].is_near_end(best, MOVING_MARGIN):
                    low, high = (float(f"{best * STEP_SIZE_SPAN**way:.4g}") for way in (-1, 1))
                    self.ranges[key] = Range("log", [max(low, bounds.values[0]), min(high, bounds.values[1])])
            yield from self._try(self.draw(size))

    def _promote(self, later: list[Rung]) -> Rounds:
        """Takes the best trials from rung to rung. If those all diverge, the next best get their turn."""
        self._luck.clear()
        waiting = self._ranked(self.points, self.scores)
        self.finished = list(self.points) if RUNGS[self.method][0][0] == 1 else []
        while waiting and not self.winner:
            ranked = waiting
            for rung in later:
                before, points = map(list, zip(*ranked[: rung.trials], strict=True))
                scores = yield Round(points, rung.share, rung.is_repeat)
                dead = [point for point, score in zip(points, scores, strict=True) if score == DIVERGED]
                waiting = [entry for entry in waiting if entry[1] not in dead]
                if rung.is_repeat:
                    scores = list(map(self._note_luck, points, before, scores))
                elif rung.share == 1:
                    self.finished += points
                if not (ranked := self._ranked(points, scores)):
                    break
            else:
                self.winning_score, self.winner = ranked[0]

    def _note_luck(self, point: Point, own: Score, repeated: Score) -> Score:
        """Has a finalist ranked by the mean over all its seeds from now on, and returns its own score.

        Later rungs run its own seeds alone, and take the gap to the others to stay as it is.
        """
        if repeated == DIVERGED:
            return DIVERGED
        self._luck[str(point)] = (repeated[0] - own[0]) * REPEATS / (self.trial_seeds + REPEATS)
        return own

    def _try(self, points: list[Point]) -> Rounds:
        if points := points[: self.trials - len(self.points)]:
            self.points += points
            self.scores += yield Round(points, RUNGS[self.method][0][0])

    def _twins(self) -> list[Point]:
        """Returns two first trials that differ in the step size alone, and so show whether it acts."""
        twins = self.draw(1)
        if "step_size" in self.space.roles.values():  # it is the first of the ranges
            key, span = next(iter(self.ranges.items()))
            twins += filter(self._is_new, [twins[0] | {key: span.at(next(self._sequence)[0])}])
        return twins

    def _note_ties(self, count: int) -> bool:
        """Whether the first `count` trials tie exactly. If so, the settings in which they differ are idle."""
        (first, *others), scores = self.points[:count], set(self.scores[:count])
        if len(scores) == 1 and DIVERGED not in scores:
            self.no_effect = [key for key in first if any(point[key] != first[key] for point in others)]
        return bool(self.no_effect)

    def _is_new(self, point: Point) -> bool:
        is_new = str(point) not in self._seen
        self._seen.add(str(point))
        return is_new

    def _ranked(self, points: list[Point], scores: list[Score]) -> list[tuple[Score, Point]]:
        """Returns those that did not diverge, the best first."""

        def without_luck(entry: tuple[Score, Point]) -> Score:
            (objective, loss), point = entry
            return objective + self._luck.get(str(point), 0), loss

        alive = [entry for entry in zip(scores, points, strict=True) if entry[0] != DIVERGED]
        return sorted(alive, key=without_luck)

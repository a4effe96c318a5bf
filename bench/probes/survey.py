"""Chooses the steps to probe, each after seeing its ‖g_t‖², and estimates the mean of ‖∇f‖² over all."""

import math
import statistics
from dataclasses import dataclass, field
from typing import Any

from bench.probes.budget import Budget
from bench.probes.estimate import Estimate, Reading, Visit, estimate_mean
from bench.probes.target import FEWEST_DRAWS, first_pace, next_pace
from datamodules.streams import stream

RECENT_STEPS = 64  # whose median ‖g‖² stands for the steps to come
RECENT_PROBES = 8  # whose ratio of ‖∇f‖² to ‖g‖² predicts the next
ROUND = 8  # probes that share one random number
EVEN_SHARE = 0.3  # of the median ‖g‖², added to each step's: a small minibatch norm may hide a large true one
EARLY_RATE = 1.5  # of the lead, whatever ‖g_t‖² is: early on, a spike of ∇f may not show in it
LEAST_RATE = 0.2  # of the even rate: no chance is smaller
OVERDRAFT_RATE = 0.75  # of its share of the whole run: a step gets this even if the budget is spent
SPIKE, SPIKE_RATE = 20, 3  # times the median ‖g‖²; and times that share, since a spike may be all signal
MOST_SPIKE_DRAWS = 16


@dataclass
class Survey:
    """Offer it the steps in order, and record a reading for each visit before offering the next.

    Steps are laid end to end, each as long as its chance, and those under a comb of spacing 1 are chosen.
    The comb has a new random offset in each round. Only then do earlier readings change the chances and the
    predictions, so that nothing in a round depends on its offset, and the estimate is unbiased.
    """

    budget: Budget
    seed: int
    exact_probes: int = 0  # that the budget buys, if the exact gradient is to be had
    first: int = 2  # the first step of the mean
    last: int = 0  # the latest that was offered
    sample: list[tuple[Visit, Reading]] = field(default_factory=list)
    left: float = math.nan  # probes to spread over the steps to come
    rate: float = math.nan  # probes a step, were they spread evenly
    planned: float = math.nan  # draws a step, before any forecast
    draws: int = 0  # at an ordinary probe
    shortfall: float = 0.0  # as in `Pace`
    recent: list[float] = field(default_factory=list)
    past: float = 0.0  # the sum of all sizes
    ratio: float = 0.0  # of ‖∇f‖² to ‖g‖²
    predicted: float = 0.0  # the sum of all predictions
    position: float = 0.0  # the chances of this round, added up
    offset: float = math.nan

    def offer(self, t: int, sq_norm: float) -> Visit | None:
        """Returns a visit if x_t is to be probed. `sq_norm` is ‖g_t‖², before clipping."""
        self.last = t
        if not math.isfinite(sq_norm):
            self.predicted = math.nan  # the run has diverged
        if math.isnan(self.predicted):
            return None
        self.recent = [*self.recent[1 - RECENT_STEPS :], sq_norm]
        if t < self.first:
            return None
        if t == self.first or self.position >= ROUND:
            self._start_round(t)
        due = self._probes_due(t, sq_norm)
        if due >= 1 or t == self.first:
            # No neighbour tells of such a probe's noise, so it needs draws enough of its own.
            draws = max(self.draws, FEWEST_DRAWS, min(MOST_SPIKE_DRAWS, round(due * self.draws / 4)))
            self.left -= 1
            return Visit(t, 1.0, draws, sq_norm, 0.0)
        predicted = self.ratio * sq_norm
        self.predicted += predicted
        self.left -= due
        before, self.position = self.position, self.position + due
        is_chosen = math.floor(self.position + self.offset) > math.floor(before + self.offset)
        return Visit(t, due, self.draws, sq_norm, predicted) if is_chosen else None

    def record(self, visit: Visit, reading: Reading) -> None:
        self.sample.append((visit, reading))
        if not self.position:  # no offset has yet had a say in this round
            self._learn(visit.step + 1)

    def return_to_draws(self) -> None:
        """Gives up the exact gradient, and with it the pace that only its low price allowed."""
        self.exact_probes = 0
        self._plan(self.last + 1)

    def estimate(self) -> Estimate | None:
        """Returns the mean of ‖∇f‖² over the steps `first` to `last`."""
        return estimate_mean(self.sample, self.predicted, self.last - self.first + 1) if self.sample else None

    def _start_round(self, t: int) -> None:
        self.position, self.offset = 0.0, stream(self.seed, "comb", t).random()
        if t == self.first:
            self._plan(t)
        self._learn(t)

    def _plan(self, t: int) -> None:
        """Sets the budget's own pace for the steps from t on."""
        probes, self.draws = first_pace(self.budget, self.exact_probes)
        self.rate = probes / max(1, self.budget.steps - 1)
        self.planned = self.rate * self.draws
        self.left = self.rate * self._steps_from(t)

    def _learn(self, t: int) -> None:
        """Lets the readings so far set the predictions, and the pace, of the steps from t on."""
        ratios = [
            min(2.0, max(-1.0, reading.sq_norm / visit.sq_minibatch_norm))
            for visit, reading in self.sample[-RECENT_PROBES:]
            if visit.sq_minibatch_norm
        ]
        self.ratio = min(1.0, max(0.0, statistics.fmean(ratios or [0])))
        steps = self._steps_from(t)
        if pace := next_pace(self.budget, self.exact_probes, self.sample, self.predicted, steps, self.draws):
            self.left, self.draws, self.rate = pace.probes, pace.draws, pace.probes / steps
            self.shortfall = pace.shortfall

    def _probes_due(self, t: int, sq_norm: float) -> float:
        """Returns step t's share of the probes, which is above 1 for a spike."""
        typical, steps = self._typical(), self._steps_from(t)
        # Norms fall at the start, so there the median overrates what is to come. A lead makes up for that.
        start = math.sqrt(0.75 * self.budget.steps)  # 30 of 1,200 steps
        lead, later_leads = 4 * start / (t + start), 4 * start * math.log1p((steps - 1) / (t + 1 + start))
        is_even = self.rate >= 1 or t > self.budget.steps
        early = EARLY_RATE * lead * self.planned / self.draws
        least = self.rate if is_even else max(LEAST_RATE * self.rate, early)
        size = (1 + lead) * (sq_norm + EVEN_SHARE * typical)
        to_come = (1 + EVEN_SHARE) * typical * (steps - 1 + later_leads)
        self.past += size
        if not size:
            return max(least, self.left / steps)
        of_the_rest = self.left * size / (size + to_come)
        of_the_whole = self.rate * self.budget.steps * size / (self.past + to_come)
        if self.is_spike(sq_norm):
            least = max(least, min(1.0, SPIKE_RATE * of_the_whole))
        return max(least, of_the_rest, OVERDRAFT_RATE * of_the_whole)

    def is_spike(self, sq_norm: float) -> bool:
        return sq_norm > SPIKE * self._typical()

    def _typical(self) -> float:
        """Returns the median of the recent ‖g‖² or, where most are zero, a part of their mean."""
        ordered = sorted(self.recent)
        return max(ordered[(len(ordered) - 1) // 2], sum(ordered[:-3]) / len(ordered) / 2)

    def _steps_from(self, t: int) -> int:
        return max(1, self.budget.steps - t + 1)

    def state_dict(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("budget", "seed")}
        return state | {"sample": [(tuple(visit), tuple(reading)) for visit, reading in self.sample]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        sample = [(Visit(*visit), Reading(*reading)) for visit, reading in state.get("sample", [])]
        vars(self).update(state, sample=sample)

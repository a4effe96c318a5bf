"""A sweep or a tuning as a series of plans, each of which follows from the results of those before it.

Nothing is kept between the plans but the results folder. So a command that was stopped, or a Slurm job that
follows an array, goes on by replaying the series from its start: the plans that are done take no time.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bench.config.identity import Configuration, digest
from bench.config.settings import to_plain
from bench.results.folder import DONE
from bench.sweeps.plan import Plan, make_plan
from bench.sweeps.result import Launch, SweepResult
from bench.sweeps.scoreboard import describe_crashes, scoreboard, standing
from bench.sweeps.tuning import Decision, Tuning


@dataclass(frozen=True)
class Study:
    """What a command asks for: some configurations, or the winners of a tuning, each on some seeds."""

    configurations: list[Configuration]
    tuning: Tuning | None
    seeds: int | list[int]  # how many, or which; with `adds_seeds`, how many at most
    adds_seeds: bool = False

    @property
    def id(self) -> str:
        groups = sorted(each.group for each in self.all_configurations())
        tuning = self.tuning and [
            [to_plain(each.space) for each in self.tuning.entrants],
            to_plain(replace(self.tuning, entrants=[])),
        ]
        return digest([groups, tuning, self.seeds, self.adds_seeds])

    @property
    def seed_list(self) -> Sequence[int]:
        return range(self.seeds) if isinstance(self.seeds, int) else self.seeds

    def all_configurations(self) -> list[Configuration]:
        """Returns configurations that hold every plug-in which its runs will load."""
        return [*self.configurations, *(each.base for each in (self.tuning.entrants if self.tuning else []))]

    def changed(self, change: Callable[[Configuration], Configuration]) -> "Study":
        tuning = self.tuning.changed(change) if self.tuning else None
        return replace(self, configurations=list(map(change, self.configurations)), tuning=tuning)


@dataclass
class Progress:
    """How far a study has got."""

    study: Study
    is_dry: bool = False  # whether it must leave the folder as it is
    rounds: list[SweepResult] = field(default_factory=list)  # of trials
    decisions: list[Decision] = field(default_factory=list)
    is_scoring: bool = False  # whether the trials are over
    scored: SweepResult | None = None  # the runs that the study is about, as far as they are planned
    findings: list[str] = field(default_factory=list)  # what adding seeds has shown
    waiting: SweepResult | None = None  # the plan that was queued, or stopped by a signal

    def advance(self, launch: Callable[[Plan], Launch | None]) -> None:
        """Launches plan after plan, until the study is over or must wait. None from `launch` stops it."""
        plans, outcome = self._plans(), None
        while plan := _next(plans, outcome):
            launched = launch(plan)
            outcome = SweepResult(plan, launched or Launch())
            if self.is_scoring:
                self.scored = outcome
            else:
                self.rounds.append(outcome)
            if not launched or launched.signal or launched.jobs:
                self.waiting = outcome
                return

    def _plans(self) -> Generator[Plan, SweepResult, None]:
        study, configurations = self.study, self.study.configurations
        if study.tuning:
            self.decisions = yield from study.tuning.stages(len(study.seed_list))
            for decision in [] if self.is_dry else self.decisions:
                decision.save()
            configurations = [each.winner for each in self.decisions if each.winner]
        self.is_scoring = True
        if configurations and study.adds_seeds:
            from bench.sweeps.auto_seeds import add_seeds

            _, self.findings = yield from add_seeds(configurations, len(study.seed_list), self.is_dry)
        elif configurations:
            yield make_plan(configurations, study.seed_list)

    def trials(self, are_repeats: bool = False) -> list[dict[str, Any]]:
        """Returns the latest summary of each run on the trials' own seeds, or else on the further ones."""
        further = self.study.tuning and self.study.tuning.repeat_seeds
        rounds = [outcome for outcome in self.rounds if (outcome.plan.seeds == further) == are_repeats]
        return list({each["id"]: each for outcome in rounds for each in outcome.summaries}.values())

    @property
    def status(self) -> int:
        """The command's exit status."""
        lacks_winner = not all(each.winner for each in self.decisions)
        last = self.waiting or self.scored
        return max(int(lacks_winner), last.status if last else 0)

    @property
    def is_whole(self) -> bool:
        """Whether every search has a winner, and every scored run has ended."""
        return not self.status and all(
            each["status"] in DONE for each in (self.scored.summaries if self.scored else [])
        )

    def __str__(self) -> str:
        if self.waiting and not self.scored:
            return standing(self.waiting)
        parts = ["\n".join(each.sentence for each in self.decisions), *map(describe_crashes, self.rounds)]
        parts += [scoreboard(self.scored), "\n".join(self.findings)] if self.scored else []
        return "\n\n".join(filter(None, parts))


def _next(plans: Generator[Plan, Any, None], outcome: SweepResult | None) -> Plan | None:
    try:
        return plans.send(outcome)
    except StopIteration:
        return None

"""Carries the searches of `tune` through the results folder: their trials as plans, and their records."""

import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

from bench.config.catalog import find_other
from bench.config.identity import Configuration, digest
from bench.config.resolve import varied
from bench.config.specs import OptimizerSpec, Spec
from bench.errors import InputError
from bench.metrics import Metric
from bench.results.files import write_json
from bench.results.folder import FORMAT, TRIAL_SEEDS, RunFolder, folder_of
from bench.sweeps.grid import Block, check_size
from bench.sweeps.options import REPEATS, TuneOptions
from bench.sweeps.plan import Plan, make_plan
from bench.sweeps.result import SweepResult
from bench.sweeps.search import LEAST_TRIALS, RUNGS, Point, Round, Search, budget, finalists
from bench.sweeps.space import Space, search_space, short_key
from bench.sweeps.trial_scores import trial_scores
from bench.wording import plural

Configure = Callable[[dict[str, Any]], Configuration]


@dataclass(frozen=True)
class Entrant:
    """One optimizer to tune on one task, all settings outside its space being fixed."""

    base: Configuration  # with the searched settings in the middle of their ranges
    space: Space
    optimizer: OptimizerSpec
    schedule: Spec

    def trial(self, point: Point, share: float = 1) -> Configuration:
        """Returns a point's configuration, which pauses at the last evaluation within `share` of a run."""
        found = varied(self.base, point, self.optimizer, self.schedule)
        return replace(found, pause_at=int(share * self.evaluations)) if share < 1 else found

    def steps_within(self, steps: int, share: float) -> int:
        """Returns the step at which a trial of so many `steps` pauses for this `share`, or else ends."""
        count = int(share * self.evaluations)
        return min(steps, max(count, math.ceil(count * steps / self.evaluations)))

    @property
    def evaluations(self) -> int:
        config = self.base.config
        return min(config.evaluations, config.steps or config.evaluations)


@dataclass(frozen=True)
class Decision:
    """What a search came to: a sentence for the user, and its winner if it has one."""

    sentence: str
    winner: Configuration | None = None
    record: dict[str, Any] | None = None

    def save(self) -> None:
        """Writes its record, if it has a winner, for reports to read."""
        if self.winner and (record := self.record):
            method = [record["method"]] * (record["method"] != "full")
            name = digest([record["trial_groups"], record["trial_seeds"], *method])
            write_json(self.winner.placement.results / "tuning" / f"{name}.json", record)


@dataclass(frozen=True)
class Tuning:
    """Equal searches for every entrant."""

    entrants: list[Entrant]
    trials: int
    trial_seeds: int
    method: str

    @property
    def seeds(self) -> range:
        return TRIAL_SEEDS[: self.trial_seeds]

    @property
    def repeat_seeds(self) -> range:
        return TRIAL_SEEDS[self.trial_seeds :][: REPEATS if finalists(self.trials) else 0]

    def stages(self, fresh_seeds: int) -> Generator[Plan, SweepResult, list[Decision]]:
        """Yields the next round of all searches as one plan, until each has a winner or cannot go on."""
        searches = [Search(each.space, self.trials, self.method, self.trial_seeds) for each in self.entrants]
        flows = [search.rounds() for search in searches]
        wanted: dict[int, Round] = dict(enumerate(map(next, flows)))
        decisions: dict[int, Decision] = {}
        while wanted:
            # A plan has one set of seeds, so repeats wait until no search wants anything else.
            is_repeat = all(each.is_repeat for each in wanted.values())
            trials = {
                index: [self.entrants[index].trial(point, each.share) for point in each.points]
                for index, each in wanted.items()
                if each.is_repeat == is_repeat
            }
            seeds = self.repeat_seeds if is_repeat else self.seeds
            scores = trial_scores((yield make_plan(chain.from_iterable(trials.values()), seeds)))
            for index, own in trials.items():
                entrant = self.entrants[index]
                del wanted[index]
                if missing := sum(trial.group not in scores for trial in own):
                    waits = f"no winner until {missing} more of its {self.trials} trials have ended."
                    decisions[index] = Decision(f"{self._title(entrant)}: {waits}")
                    continue
                try:
                    wanted[index] = flows[index].send([scores[trial.group] for trial in own])
                except StopIteration:
                    decisions[index] = self._decide(entrant, searches[index], fresh_seeds)
        return [decisions[index] for index in sorted(decisions)]

    def changed(self, change: Callable[[Configuration], Configuration]) -> "Tuning":
        return replace(self, entrants=[replace(each, base=change(each.base)) for each in self.entrants])

    def _decide(self, entrant: Entrant, search: Search, fresh_seeds: int) -> Decision:
        title = self._title(entrant)
        if not search.winner:
            cause = self._first_run(entrant.trial(search.points[-1]))[1].get("cause")
            on = " on half of their seeds or more" * (self.trial_seeds > 1)
            words = [f"{title}: all {len(search.points)} trials diverged{on}.", cause and f"In one, {cause}."]
            words.append(not search.space.step_size and "Lower the range, with search.lr.log=.")
            return Decision(" ".join(filter(None, words)))
        winner = entrant.trial(search.winner)
        folder, summary = self._first_run(winner)
        metric = folder.read_declared()[winner.objective]
        steps_within = partial(entrant.steps_within, summary.get("planned_steps") or 0)
        record = {
            "format": FORMAT,
            "task": winner.config.task.name,
            "optimizer": winner.config.optimizer.name,
            "objective": metric.name,
            "method": self.method,
            "search": {
                short_key(key): {span.form: span.values} for key, span in search.ranges_tried().items()
            },
            "roles": {short_key(key): role for key, role in search.space.roles.items()},
            "given": list(map(short_key, search.space.given)),
            "trials": self.trials,
            "budget_steps": budget(self.trials, self.method, self.trial_seeds, steps_within),
            "trial_groups": [entrant.trial(point).group for point in search.points],
            "finished_groups": [entrant.trial(point).group for point in search.finished],
            "trial_seeds": list(self.seeds),
            "repeat_seeds": list(self.repeat_seeds),
            "winner": winner.group,
            "fresh_seeds": list(range(fresh_seeds)),
            "edge": list(map(short_key, search.edges())),
            "no_effect": list(map(short_key, search.no_effect)),
        }
        return Decision(f"{title}: " + "\n  ".join(_findings(search, metric)), winner, record)

    def _first_run(self, trial: Configuration) -> tuple[RunFolder, dict[str, Any]]:
        """Returns the folder and the summary of a trial's first seed."""
        folder = folder_of(make_plan([trial], self.seeds).runs[0])
        return folder, folder.read_summary() or {}

    def _title(self, entrant: Entrant) -> str:
        """Returns its task and optimizer, and what tells it from their other searches, as `clip=1` may."""
        base = entrant.base
        siblings = [other.base for other in self.entrants if other.base.sources == base.sources]
        own = [word for word in base.command if any(word not in other.command for other in siblings)]
        return " ".join([base.config.task.name, base.config.optimizer.name, *own])


def _findings(search: Search, metric: Metric) -> Iterator[str]:
    """Yields sentences on a search that has a winner."""
    assert search.winner
    if best := [
        f"{short_key(key)}={value}" for key, value in search.winner.items() if key not in search.no_effect
    ]:
        score = f"{metric.label} {metric.show(metric.sign * search.winning_score[0])}"
        yield f"{' '.join(best)} is the best of {plural(len(search.points), 'trial')}, with {score}."
    if idle := ", ".join(map(short_key, search.no_effect)):
        yield f"{idle} has no effect: trials that differ in it tie exactly."
    if edges := ", ".join(map(short_key, search.edges())):
        yield f"At an edge of what was tried: {edges}. Widen the range, or raise trials."


def plan_tuning(grid: list[Block], options: TuneOptions, configure: Configure) -> Tuning:
    """Returns the searches of a grid, with every range and budget checked."""
    check_size(grid, options.trial_seeds, options.trials)
    entrants = [_entrant(block, fixed, configure) for block in grid for fixed in block.points()]
    for entrant in entrants:
        _check_budget(entrant, options)
    distinct = {entrant.base.group: entrant for entrant in entrants}
    return Tuning(list(distinct.values()), options.trials, options.trial_seeds, options.method)


def _entrant(block: Block, fixed: dict[str, Any], configure: Configure) -> Entrant:
    schedule = find_other("schedule", block.task.schedule_with(fixed))
    space = search_space(replace(block, settings=fixed), schedule)
    _check_has_step_size(block, space)
    if not space.ranges:
        raise InputError(
            f"{block.optimizer.name} has nothing to tune. Give a range, as in search.lr.log=[1e-4,1]."
        )
    middle = {key: span.at(0.5) for key, span in space.ranges.items()}
    entrant = Entrant(configure(fixed | middle), space, block.optimizer, schedule)
    for key in space.given:
        for value in space.ranges[key].values:
            entrant.trial({key: value})  # refuses a value beyond the setting's limits
    return entrant


def _check_has_step_size(block: Block, space: Space) -> None:
    """Refuses to leave a step size of an unknown name at its default, while its rivals' are tuned."""
    optimizer = block.optimizer
    numbers = [name for name, default in optimizer.settings.items() if isinstance(default, float)]
    unknown = [name for name in numbers if name not in (*optimizer.roles.values(), *optimizer.fixed)]
    is_seen_to = any(f"optimizer.{name}" in (*block.settings, *space.ranges) for name in unknown)
    if "step_size" not in optimizer.roles and unknown and not is_seen_to:
        raise InputError(
            f"Which of {optimizer.name}'s {', '.join(unknown)} is its step size? Declare it in the class, as "
            f'in roles = {{"{unknown[0]}": "step_size"}}. If it has none, give one of them a value.'
        )


def _check_budget(entrant: Entrant, options: TuneOptions) -> None:
    name, trials = entrant.optimizer.name, options.trials
    if entrant.space.step_size and trials < LEAST_TRIALS:
        raise InputError(
            f"trials={trials} is too few to find {name}'s step size. Give trials={LEAST_TRIALS} or more, "
            f"or a range of your own, as in search.{short_key(entrant.space.step_size)}.log=[1e-4,0.1]."
        )
    if (points := len(Search(entrant.space, trials, options.method).draw(trials))) < trials:
        raise InputError(
            f"{name}'s search space has only {points} points, too few for trials={trials}. "
            "Widen it, or ask for fewer."
        )
    if entrant.evaluations < (least := round(1 / RUNGS[options.method][0][0])):
        raise InputError(
            f"method={options.method} ranks trials at the evaluation after 1/{least} of a run. "
            f"Give evaluations={least} or more, and as many steps."
        )

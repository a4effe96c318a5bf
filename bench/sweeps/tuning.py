"""Equal searches for every optimizer, a choice on the task's objective, and fresh seeds for the winners."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from bench.config.identity import Configuration, digest
from bench.errors import InputError
from bench.results.files import write_json
from bench.results.folder import DONE, FORMAT, TRIAL_SEEDS
from bench.sweeps.grid import blocks, check_size
from bench.sweeps.options import TuneOptions
from bench.sweeps.plan import Plan, make_plan
from bench.sweeps.result import SweepResult
from bench.sweeps.space import Range, search_space, trial_points


@dataclass(frozen=True)
class Search:
    """One optimizer's trials, all other settings being fixed."""

    space: dict[str, Range]
    trials: list[Configuration]


@dataclass(frozen=True)
class Decision:
    """What a search came to: a sentence for the user, and its winner if it has one."""

    sentence: str
    winner: Configuration | None = None
    record: dict[str, Any] | None = None


@dataclass(frozen=True)
class Tuning:
    searches: list[Search]
    trial_seeds: int
    fresh_seeds: int

    def trial_plan(self) -> Plan:
        seeds = TRIAL_SEEDS[: self.trial_seeds]
        return make_plan((trial for search in self.searches for trial in search.trials), seeds)

    def fresh_plan(self, choices: list[Decision]) -> Plan | None:
        winners = [choice.winner for choice in choices if choice.winner]
        return make_plan(winners, range(self.fresh_seeds)) if winners else None

    def choose(self, trials: SweepResult) -> list[Decision]:
        """Records a winner for each search whose trials have all ended, and not all diverged."""
        scores = _scores(trials)
        choices = [self._choose(search, scores, trials) for search in self.searches]
        for record in filter(None, (choice.record for choice in choices)):
            name = digest([record["trial_groups"], record["trial_seeds"]])
            write_json(trials.plan.results / "tuning" / f"{name}.json", record)
        return choices

    def _choose(self, search: Search, scores: dict[str, float], trials: SweepResult) -> Decision:
        seeds = list(trials.plan.seeds)
        first, budget = search.trials[0], len(search.trials)
        names = {"task": first.config.task.name, "optimizer": first.config.optimizer.name}
        title = " ".join([*names.values(), *self._own_settings(search)])
        if missing := sum(trial.group not in scores for trial in search.trials):
            return Decision(f"{title}: no winner until {missing} more of its {budget} trials have ended.")
        winner = min(search.trials, key=lambda trial: scores[trial.group])
        if scores[winner.group] == float("inf"):
            on = " on half of their seeds or more" * (len(seeds) > 1)
            return Decision(
                f"{title}: all {budget} trials diverged{on}. Lower the range, with search.lr.log=."
            )
        metric = trials.metrics_of(winner.group)[winner.objective]
        best = {name: winner.config.optimizer.settings[name] for name in search.space}
        edge = [
            name
            for name, span in search.space.items()
            if span.is_edge(best[name], [trial.config.optimizer.settings[name] for trial in search.trials])
        ]
        record = {
            "format": FORMAT,
            **names,
            "objective": metric.name,
            "search": {name: {span.form: span.values} for name, span in search.space.items()},
            "trials": budget,
            "trial_groups": [trial.group for trial in search.trials],
            "trial_seeds": seeds,
            "winner": winner.group,
            "fresh_seeds": list(range(self.fresh_seeds)),
            "edge": edge,
        }
        sentence = (
            f"{title}: {' '.join(f'{name}={value}' for name, value in best.items())} is the best of "
            f"{budget} trials, with {metric.label} {metric.show(metric.sign * scores[winner.group])}."
        )
        warning = f"\n  At an edge of what was tried: {', '.join(edge)}. Widen the range, or raise trials."
        return Decision(sentence + warning * bool(edge), winner, record)

    def _own_settings(self, search: Search) -> list[str]:
        """What tells it from the other searches of its task and optimizer, such as `clip=null`."""
        first = search.trials[0]
        siblings = [other.trials[0] for other in self.searches if other.trials[0].sources == first.sources]
        return [word for word in first.command if any(word not in other.command for other in siblings)]

    def changed(self, change: Callable[[Configuration], Configuration]) -> "Tuning":
        searches = [replace(search, trials=list(map(change, search.trials))) for search in self.searches]
        return replace(self, searches=searches)


def plan_tuning(
    settings: dict[str, Any], options: TuneOptions, configure: Callable[[dict[str, Any]], Configuration]
) -> Tuning:
    if "seed" in settings:
        raise InputError("`tune` chooses its own seeds. Give seeds= for how many fresh ones, and no seed=.")
    grid = blocks(settings)
    check_size(grid, options.trial_seeds, options.trials)
    check_size(grid, options.seeds)
    searches = []
    for block in grid:
        space = search_space(block)
        points = trial_points(space, options.trials, block.optimizer.name)
        for fixed in block.points():
            searches.append(Search(space, [configure(fixed | point) for point in points]))
    return Tuning(searches, options.trial_seeds, options.seeds)


def _scores(trials: SweepResult) -> dict[str, float]:
    """Of each trial whose seeds have all ended. Larger is worse, and diverged is inf."""
    from bench.stats import trial_score

    scores = {}
    for group, seeds in trials.table.groupby("group"):
        if seeds["status"].isin(DONE).all():
            metric = trials.metrics_of(group)[trials.plan.configurations[group].objective]
            values = seeds.reindex(columns=[metric.name])[metric.name].astype(float)
            scores[group] = trial_score(metric.sign * values.where(seeds["status"] == "finished"))
    return scores

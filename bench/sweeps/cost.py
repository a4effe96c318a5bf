"""Estimates what runs will cost in device time and disk, from like runs that have finished in the folder."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from bench.config.identity import Configuration, Run
from bench.results.folder import RunFolder
from bench.results.scan import scan
from bench.sweeps.options import REPEATS
from bench.sweeps.plan import make_plan
from bench.sweeps.search import budget, finalists
from bench.sweeps.study import Progress
from bench.wording import plural

SAME_WORK = ("fingerprint", "batch_size", "precision")  # with the task, they decide what a step costs
MOST_SAMPLES = 5  # like runs whose median stands for one that is planned
GROWING_DIAGNOSTICS = 0.25  # of the training's time, at most. The rest is the least probes of any run
STEPS_OF_A_RUN = 1000  # any number, in which to count a search's shares of a run

Summary = dict[str, Any]


class Demand(NamedTuple):
    """Some runs to come, which are alike."""

    configuration: Configuration
    seeds: int  # of each run
    runs: float
    work: float  # in whole runs, which is less if some have begun or will stop early


@dataclass
class Cost:
    hours: dict[str, float] = field(default_factory=dict)  # of a device, by accelerator
    disk_bytes: int = 0
    runs: int = 0  # that the figures cover
    unknown_runs: int = 0  # that are like no finished run

    def __str__(self) -> str:
        if not self.runs:
            return "The cost is unknown, since no like run has finished in this folder."
        names = {"cuda": "GPU", "cpu": "CPU"}
        times = [f"{_rounded(hours)} {names[kind]} hours" for kind, hours in self.hours.items()]
        size, unit = (
            (self.disk_bytes / 1e9, "GB") if self.disk_bytes >= 1e9 else (self.disk_bytes / 1e6, "MB")
        )
        rest = f" That leaves out {plural(self.unknown_runs, 'run')} with no like run." * bool(
            self.unknown_runs
        )
        return (
            f"By like runs in this folder, {plural(self.runs, 'run')} will take about "
            f"{', '.join(times)} and {_rounded(size)} {unit} of disk.{rest}"
        )


def estimate_cost(progress: Progress, missing: list[Run]) -> Cost:
    """Estimates the `missing` runs or, in the middle of a tuning, all that is left of it."""
    results = missing[0].placement.results
    summaries = scan(results, may_be_empty=True).summaries if (results / "runs").exists() else []
    is_searching = progress.study.tuning and not progress.is_scoring
    demands = _rest_of_tuning(progress) if is_searching else _rest_of(missing, summaries)
    history, hours, disk, runs = History(results, summaries), defaultdict[str, float](float), 0.0, [0.0, 0.0]
    for demand in demands:
        placement, price = demand.configuration.placement, history.price(demand.configuration, demand.seeds)
        runs[price is None] += demand.runs
        if price:
            hours[placement.accelerator] += (
                demand.work * price.seconds * placement.devices * placement.nodes / 3600
            )
            disk += demand.runs * price.disk_bytes
    return Cost(dict(hours), round(disk), *map(round, runs))


def _rest_of(missing: list[Run], summaries: list[Summary]) -> Iterator[Demand]:
    saved = {each["id"]: _share(each, "checkpoint_step") for each in summaries}
    alike = defaultdict(list)
    for run in missing:
        alike[run.configuration.group, run.seeds].append(run)
    for (_, seeds), runs in alike.items():
        yield Demand(runs[0].configuration, seeds, len(runs), sum(1 - saved.get(run.id, 0) for run in runs))


def _rest_of_tuning(progress: Progress) -> Iterator[Demand]:
    """Yields each search's trials, repeats and fresh seeds. Its middle point stands for all of its trials."""
    tuning = progress.study.tuning
    assert tuning
    steps = budget(
        tuning.trials, tuning.method, tuning.trial_seeds, lambda share: round(share * STEPS_OF_A_RUN)
    )
    repeats = finalists(tuning.trials)
    seeds = tuning.trials * tuning.trial_seeds + repeats * REPEATS
    begun = [each for each in (*progress.trials(), *progress.trials(are_repeats=True)) if each["steps"]]
    runs_left = 1 - sum(each["seeds"] for each in begun) / len(tuning.entrants) / seeds
    spent = sum(each["seeds"] * _share(each, "steps") for each in begun) / len(tuning.entrants)
    work_left = max(0, steps / STEPS_OF_A_RUN - spent) / seeds
    stages = [
        (tuning.trials, tuning.seeds, runs_left, work_left),
        (repeats, tuning.repeat_seeds, runs_left, work_left),
        (1, progress.study.seed_list, 1, 1),
    ]
    for entrant in tuning.entrants:
        for points, own_seeds, runs, work in stages:
            batches = (
                Counter(run.seeds for run in make_plan([entrant.base], own_seeds).runs) if points else {}
            )
            for size, count in batches.items():
                yield Demand(entrant.base, size, points * count * runs, points * count * work)


def _share(summary: Summary, key: str) -> float:
    return (summary.get(key) or 0) / (summary.get("planned_steps") or math.inf)


class Price(NamedTuple):
    """What one whole run takes."""

    seconds: float
    disk_bytes: float


class History:
    """The finished runs of a folder, by the work that one of their steps does and where it does it."""

    def __init__(self, results: Path, summaries: list[Summary]) -> None:
        self._results, self._prices = results, dict[str, Price | None]()
        self._by_kind: dict[str, list[Summary]] = defaultdict(list)
        for each in summaries:
            if each["status"] == "finished" and each["steps"]:
                where = each.get("environment", {})
                kind = _kind(each["config"], each["seeds"], where.get("accelerator"), where.get("world_size"))
                self._by_kind[kind].append(each)

    def price(self, configuration: Configuration, seeds: int) -> Price | None:
        """Returns the median of the runs most like it: with its optimizer, and then of its length."""
        if not self._by_kind:
            return None
        config, placement = configuration.heading["config"], configuration.placement
        kind = _kind(config, seeds, placement.accelerator, placement.devices * placement.nodes)
        key = repr(
            [kind, config["optimizer"]["name"], config["steps"], config["epochs"], config["evaluations"]]
        )
        if key not in self._prices:
            like = [
                each for each in self._by_kind.get(kind, []) if config["steps"] or each["config"]["epochs"]
            ]
            least = min((_distance(config, each) for each in like), default=None)
            nearest = [each for each in like if _distance(config, each) == least][:MOST_SAMPLES]
            prices = [
                (_seconds(config, each), self._size(each, placement.checkpoint.keep)) for each in nearest
            ]
            self._prices[key] = Price(*map(median, zip(*prices, strict=True))) if prices else None
        return self._prices[key]

    def _size(self, summary: Summary, keeps_checkpoint: bool) -> int:
        folder = RunFolder.of(self._results, summary["id"])
        files = [path for path in folder.path.rglob("*") if keeps_checkpoint or path != folder.checkpoint]
        return sum(path.stat().st_size for path in files if path.is_file())


def _kind(config: dict[str, Any], seeds: int, accelerator: str | None, ranks: int | None) -> str:
    task = sorted(config["task"].items())
    return repr([task, *(config.get(key) for key in SAME_WORK), seeds, accelerator, ranks])


def _length(config: dict[str, Any], like: Summary) -> float:
    """Returns how many times as long a planned run is as a like one."""
    return config["steps"] / like["steps"] if config["steps"] else config["epochs"] / like["config"]["epochs"]


def _distance(config: dict[str, Any], like: Summary) -> tuple[bool, float]:
    return like["optimizer"] != config["optimizer"]["name"], abs(math.log(_length(config, like)))


def _seconds(config: dict[str, Any], like: Summary) -> float:
    """Returns the time of a like run, scaled to the planned steps and evaluations."""
    timing, length = like["timing"], _length(config, like)
    factors = {"compilation": 1, "evaluation": config["evaluations"] / like["config"]["evaluations"]}
    scaled = sum(seconds * factors.get(phase, length) for phase, seconds in timing.items())
    fixed = max(0, timing["diagnostics"] - GROWING_DIAGNOSTICS * timing["training"])
    return scaled - fixed * max(0, length - 1)


def _rounded(amount: float) -> str:
    """Spells an amount to two figures, with no exponent."""
    return f"{float(f'{amount:.2g}'):,.10f}".rstrip("0").rstrip(".")

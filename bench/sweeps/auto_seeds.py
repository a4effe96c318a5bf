"""`seeds=auto`: rounds that add seeds to the rows which are not yet shown to be behind their leader."""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Sequence

from bench.config.identity import Configuration
from bench.config.settings import build
from bench.reports.boards import Board, build_boards, table_key
from bench.reports.groups import Group, partition
from bench.reports.options import Options
from bench.reports.rows import Row
from bench.reports.seeds import Seeds, as_columns
from bench.results.sequential import record_sequential
from bench.results.table import settings_of
from bench.stats import seeds_for_quantile, seeds_to_decide
from bench.sweeps.plan import Plan, make_plan
from bench.sweeps.result import SweepResult
from bench.sweeps.scoreboard import MOST_CONFIGURATIONS, labels
from bench.wording import plural

GROWTH = 1.6  # of the seeds from one round to the next, unless that takes more than `MOST_ROUNDS`
MOST_ROUNDS = 5

Counts = dict[str, int]  # the seeds of each row, which is a configuration and is named by its group


def add_seeds(
    configurations: Sequence[Configuration], max_seeds: int, is_dry: bool = False
) -> Generator[Plan, SweepResult, tuple[Plan, list[str]]]:
    """Yields each round's plan and is sent its result. Returns the last plan, and sentences on what it shows.

    A plan holds all the seeds so far, and follows from the earlier results alone. Unless `is_dry`, the folder
    is told first that these rows need the anytime-valid test.
    """
    by_group = {each.group: each for each in configurations}
    if not is_dry:
        trainings = (each.heading["training"] for each in configurations)
        record_sequential(configurations[0].placement.results, trainings)
    tables = {group: table_key(settings_of(each.heading)) for group, each in by_group.items()}
    rivals = Counter(tables.values())
    counts = {group: round_sizes(rivals[table], max_seeds)[0] for group, table in tables.items()}
    while True:
        plan = _plan(by_group, counts)
        boards = _boards((yield plan), counts)
        more = {
            group: n for board in boards for group, n in more_seeds(board.rows, counts, max_seeds).items()
        }
        if not more:
            names = labels(by_group)
            return plan, [line for board in boards for line in _findings(board, names, len(boards) > 1)]
        counts |= more


def round_sizes(rows: int, max_seeds: int) -> list[int]:
    """Returns the seeds of each round: from the fewest that can decide anything, in equal ratios."""
    if rows == 1:
        return [min(max_seeds, seeds_for_quantile(0.5))]
    first = seeds_to_decide(rows)
    if max_seeds <= first:
        return [max_seeds]
    later = min(MOST_ROUNDS - 1, math.ceil(math.log(max_seeds / first, GROWTH)))
    return [round(first * (max_seeds / first) ** (index / later)) for index in range(later + 1)]


def more_seeds(rows: list[Row], counts: Counts, max_seeds: int) -> Counts:
    """Returns the new counts of those rows of a ranked table that get more seeds.

    A row with missing seeds has no test, so more would decide nothing. A row that was left behind comes back
    if it is not behind a new leader.
    """
    undecided = [row for row in rows if row.verdict and row.verdict.p_value is not None and not row.is_behind]
    if not undecided:
        return {}
    racing = [row.label for row in (rows[0], *undecided)]
    reached = max(counts[label] for label in racing)
    size = next((size for size in round_sizes(len(rows), max_seeds) if size > reached), max_seeds)
    return {label: size for label in racing if counts[label] < size}


def _plan(configurations: dict[str, Configuration], counts: Counts) -> Plan:
    alike = partition(configurations.values(), lambda each: counts[each.group])
    runs = [run for count, same in alike.items() for run in make_plan(same, range(count)).runs]
    order = {group: position for position, group in enumerate(configurations)}
    return Plan(sorted(runs, key=lambda run: order[run.configuration.group]), range(max(alike)))


def _boards(outcome: SweepResult, counts: Counts) -> list[Board]:
    """Ranks the configurations as a report does, on exactly their seeds: a reused batch may hold more."""
    stored, groups = outcome.results, []
    columns = as_columns(stored.seeds)
    for group, rows in stored.seeds.groupby("group").indices.items():
        seeds = Seeds(columns, rows[columns["seed"][rows] < counts[group]])
        groups.append(Group(stored.groups[group], seeds, stored.declared.get(group, {}), is_sequential=True))
    return build_boards(groups, build(Options, {}), labels={group: group for group in counts})


def _findings(board: Board, names: dict[str, str], has_siblings: bool) -> Iterator[str]:
    leader, *others = board.rows

    def named(row: Row) -> str:
        return f"{names[row.label]} ({plural(len(row.seeds.done), 'seed')})"

    where = f"In {board.title}, " * has_siblings
    if not others:
        yield f"{where}{named(leader)} has no other row to be compared with."
    elif leader.chosen.missing:
        yield f"{where}{named(leader)} has seeds missing, so nothing is decided. The same command goes on."
    else:
        yield f"{where}{named(leader)} leads in median {board.metric.label}."
        if behind := [row for row in others if row.is_behind]:
            yield f"Decided, and behind it: {', '.join(map(named, behind[:MOST_CONFIGURATIONS]))}."
        for row in [row for row in others if not row.is_behind][:MOST_CONFIGURATIONS]:
            yield f"Undecided: {named(row)}. {_hidden_gap(board, row)}"


def _hidden_gap(board: Board, row: Row) -> str:
    if row.chosen.missing or not row.verdict:
        return "It has seeds missing, so any gap could hide. The same command goes on."
    interval = row.verdict.paired.difference_interval
    if not interval:
        return f"Any gap could hide. Give max_seeds={seeds_to_decide(len(board.rows))} or more."
    if interval == (0, 0):
        return "No gap could hide: on most seeds the two are equal."

    def show(gap: float) -> str:
        size = board.metric.show(abs(gap)) if math.isfinite(gap) else "any amount"
        return f"{size} {'behind' if gap > 0 else 'ahead'}"

    return f"The gap that could still hide is from {show(interval[0])} to {show(interval[1])}."
